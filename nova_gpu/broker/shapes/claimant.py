"""Cards that change their shape with demand."""

from __future__ import annotations

from nova_gpu.broker.planning.inputs import Claimant, PlannerInputs
from nova_gpu.planner.claims import Claim


class ShapeClaimant(Claimant):
    def claims(self, inputs: PlannerInputs) -> list[Claim]:
        return []
