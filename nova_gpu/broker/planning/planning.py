"""One plan: look, survey, gather the claims, plan, publish the holds, and record the intents."""

from __future__ import annotations

import dataclasses
import functools
from concurrent import futures
from typing import Any, Mapping

from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.executor.workers import Lane, Workers
from nova_gpu.broker.harvest.claimant import HarvestClaimant
from nova_gpu.broker.planning.inputs import Claimant, Pass, PlannerInputs
from nova_gpu.broker.pools.claimant import PoolClaimant
from nova_gpu.broker.service import Broker
from nova_gpu.clients.cloud_state import CloudState
from nova_gpu.placement import holds
from nova_gpu.planner.claims import Plan
from nova_gpu.planner.cloud_inventory import CloudInventory
from nova_gpu.planner.plan import plan

# Each sees the claims of those before it.
CLAIMANTS: tuple[type[Claimant], ...] = (HarvestClaimant, PoolClaimant)

_NO_HOSTS = CloudState((), {}, (), (), ())


class Planning:
    """Makes one plan at a time, beside the loop. All that it keeps between plans is a cache."""

    def __init__(self, broker: Broker, workers: Workers) -> None:
        self._broker = broker
        self._workers = workers
        self._claimants = [kind(broker) for kind in CLAIMANTS]
        self._looks: dict[Claimant, futures.Future[Any]] = {}
        self._cloud: CloudInventory | None = None
        self._began_at = self._took_s = 0.0

    def is_due(self, this: Pass) -> bool:
        # In a cloud so large that a plan is slow, Nova and Placement get as long a rest.
        if 0 <= self._broker.db.clock() - self._began_at < 2 * self._took_s:
            return False
        has_news = any(look.done() for look in self._looks.values())
        return has_news or any(claimant.is_due(this) for claimant in self._claimants)

    def run(self, this: Pass, patience_s: float | None) -> list[Tracked]:
        """Return the servers to act on. A claimant whose look outlasts the patience is left out."""
        began_at = self._broker.db.clock()
        try:
            return self._plan(this, self._look(this, patience_s))
        finally:
            self._began_at, self._took_s = began_at, self._broker.db.clock() - began_at

    def _look(self, this: Pass, patience_s: float | None) -> list[Claimant]:
        def look(claimant: Claimant) -> bool:
            claimant.look(this)
            return True

        new = {
            each: self._workers.start(f"look {n}", Lane("look"), functools.partial(look, each))
            for n, each in enumerate(self._claimants)
            if each not in self._looks
        }
        self._looks.update(new)
        futures.wait(new.values(), patience_s)
        done = [each for each in self._claimants if self._looks[each].done()]
        return [each for each in done if self._looks.pop(each).result()]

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
        if not inputs.lent_kinds:
            decided = dataclasses.replace(decided, holds={})
        if inputs.is_whole and not broker.conf.gpu_harvest.dry_run:
            # Before anything is parked, so that the slot is never free without its hold.
            publish = functools.partial(self._publish, inputs, state.holds, decided)
            inputs.is_whole = bool(guarded(publish))
        recorded = (functools.partial(_record, each, inputs, decided) for each in claimants)
        return [tracked for record in recorded for tracked in guarded(record) or ()]

    def _publish(
        self, inputs: PlannerInputs, present: Mapping[str, holds.Hold], decided: Plan
    ) -> bool:
        for host in present.keys() | decided.holds.keys():
            amounts = inputs.cloud.by_class(host, decided.holds.get(host, {}))
            if not holds.is_current(present.get(host), amounts, inputs.now):
                self._broker.supply.hold(inputs.cloud.hosts[host], amounts, inputs.now)
        return True


def _claims(claimant: Claimant, inputs: PlannerInputs) -> list[Any]:
    return list(claimant.claims(inputs))


def _record(claimant: Claimant, inputs: PlannerInputs, decided: Plan) -> list[Tracked]:
    return list(claimant.record(inputs, decided))
