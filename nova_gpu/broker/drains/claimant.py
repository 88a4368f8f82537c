"""Emptying a host, and moving servers to make room."""

from __future__ import annotations

from nova_gpu.broker.planning.inputs import Claimant, PlannerInputs
from nova_gpu.planner.claims import Claim


class DrainClaimant(Claimant):
    def claims(self, inputs: PlannerInputs) -> list[Claim]:
        return []
