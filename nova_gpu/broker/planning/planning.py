"""One plan: look, survey, gather the claims, plan, and record the intents."""

from __future__ import annotations

import functools
from concurrent import futures
from typing import Any

from nova_gpu.broker.drains.claimant import DrainClaimant
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.executor.workers import Lane, Workers
from nova_gpu.broker.harvest.claimant import HarvestClaimant
from nova_gpu.broker.limits.claimant import LimitClaimant
from nova_gpu.broker.planning.inputs import Claimant, Pass, PlannerInputs
from nova_gpu.broker.pools.claimant import PoolClaimant
from nova_gpu.broker.reservations.claimant import ReservationClaimant
from nova_gpu.broker.service import Broker
from nova_gpu.broker.shapes.claimant import ShapeClaimant
from nova_gpu.broker.shapes.emptying import EmptyingClaimant
from nova_gpu.clients.cloud_state import CloudState
from nova_gpu.planner.claims import Plan
from nova_gpu.planner.cloud_inventory import CloudInventory
from nova_gpu.planner.plan import plan

# Each sees the claims of those before it, and records its part of the plan before they do.
CLAIMANTS: tuple[type[Claimant], ...] = (
    HarvestClaimant,
    ReservationClaimant,
    LimitClaimant,
    PoolClaimant,
    DrainClaimant,
    ShapeClaimant,
    EmptyingClaimant,
)

_NO_HOSTS = CloudState((), {}, (), (), ())
# A look that has lain unused for this long, as while another broker led, is made again.
_LOOK_LIFE_S = 30
_LONGEST_REST_S = 10


class Planning:
    """Makes one plan at a time, beside the loop. All that it keeps between plans is a cache."""

    def __init__(self, broker: Broker, workers: Workers) -> None:
        self._broker = broker
        self._workers = workers
        self._claimants = [kind(broker) for kind in CLAIMANTS]
        self._looks: dict[Claimant, futures.Future[Any]] = {}
        self._cloud: CloudInventory | None = None
        self._ended_at = self._took_s = 0.0

    def is_due(self, this: Pass) -> bool:
        # In a cloud so large that a plan is slow, Nova and Placement get as long a rest.
        if 0 <= self._broker.db.clock() - self._ended_at < min(self._took_s, _LONGEST_REST_S):
            return False
        has_news = any(look.done() for look in self._looks.values())
        return has_news or any(claimant.is_due(this) for claimant in self._claimants)

    def run(self, this: Pass, patience_s: float | None) -> list[Tracked]:
        """Return the servers to act on. A claimant whose look outlasts the patience is left out."""
        began_at = self._broker.db.clock()
        try:
            return self._plan(this, self._look(this, patience_s))
        finally:
            self._ended_at = self._broker.db.clock()
            self._took_s = self._ended_at - began_at

    def _look(self, this: Pass, patience_s: float | None) -> list[Claimant]:
        clock = self._broker.db.clock

        def look(claimant: Claimant) -> float:
            claimant.look(this)
            return clock()

        for each, late in list(self._looks.items()):
            if late.done() and abs(clock() - (late.result() or 0)) > _LOOK_LIFE_S:
                del self._looks[each]
        new = {
            each: self._workers.start(f"look {n}", Lane("look"), functools.partial(look, each))
            for n, each in enumerate(self._claimants)
            if each not in self._looks
        }
        self._looks.update(new)
        futures.wait(new.values(), patience_s)
        done = [each for each in self._claimants if self._looks[each].done()]
        return [each for each in done if self._looks.pop(each).result() is not None]

    def _plan(self, this: Pass, claimants: list[Claimant]) -> list[Tracked]:
        broker, guarded = self._broker, self._workers.guarded
        # Without Placement, only a boot can tell whether there is room.
        state = guarded(broker.supply.survey) or _NO_HOSTS
        is_whole = bool(state.nodes) and claimants == self._claimants
        inputs = PlannerInputs(broker, this, state, self._cloud, is_whole)
        self._cloud = inputs.cloud if state.nodes else self._cloud
        for claimant in list(claimants):
            claims = guarded(functools.partial(_claims, claimant, inputs))
            if claims is None:
                claimants.remove(claimant)
                inputs.is_whole = False
            inputs.claims += claims or ()
        decided = plan(inputs.inventory, inputs.claims, inputs.settings, inputs.now)
        recorded = (functools.partial(_record, each, inputs, decided) for each in claimants[::-1])
        return [tracked for record in recorded for tracked in guarded(record) or ()]


def _claims(claimant: Claimant, inputs: PlannerInputs) -> list[Any]:
    return list(claimant.claims(inputs))


def _record(claimant: Claimant, inputs: PlannerInputs, decided: Plan) -> list[Tracked]:
    return list(claimant.record(inputs, decided))
