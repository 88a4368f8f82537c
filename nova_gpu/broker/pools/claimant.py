"""The pools' part in a plan: their claims, and the boots, wakes and deletions that follow."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections import defaultdict
from typing import Iterable, Iterator, Sequence

from oslo_db.exception import DBError

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Server, Stage
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.planning.inputs import Claimant, Pass, PlannerInputs
from nova_gpu.broker.pools import sizing
from nova_gpu.broker.pools.state import PoolState, lock_pool
from nova_gpu.broker.pools.tracked import TrackedDesktop
from nova_gpu.broker.pools.traffic import Traffic
from nova_gpu.broker.service import Broker
from nova_gpu.planner import desktops, lookahead
from nova_gpu.planner.claims import Action, Claim, Plan, State
from nova_gpu.planner.desktops import PoolFacts, PoolServer, QueuedUser
from nova_gpu.planner.lookahead import Readiness
from nova_gpu.planner.timetable import DesktopsWanted

LOG = logging.getLogger(__name__)

# After this, the slot of a server that is being deleted is no longer counted on.
_DELETE_PATIENCE_S = 60
_MOST_FINISHED_FIRST = {Stage.READY.value: 0, Stage.STARTING.value: 1, Stage.BOOTING.value: 2}


class PoolClaimant(Claimant):
    def __init__(self, broker: Broker) -> None:
        super().__init__(broker)
        self._claims: set[int] = set()
        self._readiness: dict[str, dict[str, float]] = {}
        self._traffic: Traffic | None = None
        self._of_each_park_s: Sequence[float] = ()

    def is_due(self, this: Pass) -> bool:
        return any(state.needs_plan for state in this.pools)

    def claims(self, inputs: PlannerInputs) -> list[Claim]:
        lent = inputs.lent_kinds
        self._traffic = traffic = Traffic(self.broker.db, inputs.now, self._traffic)
        self._readiness, pools = {}, []
        self._of_each_park_s = lookahead.of_each_park_s(inputs.claims)
        for state in inputs.this.pools:
            try:
                pools.append(self._facts(inputs, state, lent, traffic))
            except DBError:
                raise  # It is no fault of this pool's, whose slots must not be lent for it.
            except Exception:
                LOG.exception("Leaving pool %s out of the plan", state.pool.name)
        claims = list(desktops.claims(pools, inputs.inventory, inputs.settings, inputs.now))
        self._claims = set(map(id, claims))
        return claims

    def record(self, inputs: PlannerInputs, plan: Plan) -> Iterator[Tracked]:
        this, actions = inputs.this, defaultdict(list)
        stored = {s.pool.name: s.readiness_figures for s in this.pools if s.readiness_figures}
        if inputs.is_whole and stored != self._readiness:
            with self.broker.db.transaction() as session:
                figures.replace(session, figures.READINESS, self._readiness)
        for action in plan.actions:
            if id(action.claim) in self._claims:
                actions[action.claim.owner].append(action)
        short = {claim.owner for claim in plan.short if id(claim) in self._claims}
        for state in this.pools:
            name, was_short = state.pool.name, state.pool.waiting_for == "no-gpu"
            is_news = (name in short) != was_short and state.pool.retry_at <= inputs.now
            if actions[name] or is_news:
                try:
                    yield from self._carry_out(this, state.pool.id, actions[name], name in short)
                except Exception as error:
                    LOG.warning("Will retry pool %s: %s", name, error)

    def _carry_out(
        self, this: Pass, pool_id: str, actions: Sequence[Action], is_short: bool
    ) -> list[Tracked]:
        with lock_pool(self.broker.db, pool_id) as state:
            changed = sizing.carry_out(self.broker, state, actions, this.halted_by is not None)
            sizing.note_wait(state, this.halted_by, is_short)
        return [
            TrackedDesktop(self.broker, state, row, this.nova_servers.get(row.id), halted=False)
            for row in changed
            if row.id not in this.busy and (row.id in this.nova_servers or row.nova_id is None)
        ]

    def _facts(
        self, inputs: PlannerInputs, state: PoolState, lent: set[str], traffic: Traffic
    ) -> PoolFacts:
        spec, pool, now = state.spec, state.pool, inputs.now
        footprint = inputs.footprint(spec.flavor, bool(spec.boot_volume_gb))
        durations, timetable = inputs.durations_of(spec.name), sizing.timetable_of(spec)
        ready = in_force = Readiness() if inputs.is_whole else state.readiness
        # A pool gets ready sooner only if its kind of slot is lent, or may have to be made.
        is_lent = footprint.kind in lent or footprint.may_change
        if inputs.is_whole and is_lent and not pool.closing:
            ready = lookahead.readiness(
                timetable,
                functools.partial(traffic.logins, spec.name),
                functools.partial(traffic.logouts, spec.name),
                dataclasses.replace(durations, of_each_park_s=self._of_each_park_s),
                inputs.settings,
                now,
            )
            if not self.broker.conf.gpu_harvest.dry_run:
                in_force, self._readiness[spec.name] = ready, dataclasses.asdict(ready)

        def wanted(ahead_s: float) -> DesktopsWanted:
            return lookahead.demand(spec, timetable, ready if ahead_s else in_force, now, ahead_s)

        spares = sorted(state.spares(), key=lambda row: _MOST_FINISHED_FIRST.get(row.stage, 3))
        return PoolFacts(
            spec=spec,
            footprint=footprint,
            boot_s=durations.boot_s,
            wanted=wanted if sizing.wants_spares(state) else None,
            in_use=state.counts().in_use,
            spares=[_placed(inputs, row) for row in spares],
            queue=list(_queue(state)),
            may_start=sizing.may_start(state),
            may_boot=0 if inputs.this.halted_by else sizing.may_boot(self.broker, state),
            moving=list(_moving(inputs, state.present())),
            retry_at=pool.retry_at if pool.failures else None,
            unlent=ready.unlent,
        )


def _queue(state: PoolState) -> Iterator[QueuedUser]:
    for lease in state.queue():
        since, own = lease.queued_at or 0, lease.server
        if own is None:
            yield QueuedUser(since)
        else:
            # One that is still being shelved has its GPU, which is only kept for it.
            start = own.probed_at if own.stage == Stage.SHELVED else float("inf")
            yield QueuedUser(since, own.id, start)


def _placed(inputs: PlannerInputs, row: Server) -> PoolServer:
    server = inputs.this.nova_servers.get(row.id)
    if _is_unplaced(row, server):
        return PoolServer(row.id, State.COMING)
    return PoolServer(row.id, State.RUNNING, inputs.host_of(server))


def _moving(inputs: PlannerInputs, rows: Iterable[Server]) -> Iterator[PoolServer]:
    for row in rows:
        stage = row.stage
        if stage == Stage.WAKING:
            yield _placed(inputs, row)
        elif stage == Stage.DELETING and inputs.now - row.changed_at < _DELETE_PATIENCE_S:
            host = inputs.host_of(inputs.this.nova_servers.get(row.id))
            yield PoolServer(row.id, State.LEAVING, host)


def _is_unplaced(row: Server, server: NovaServer | None) -> bool:
    """Return whether it is about to take a GPU that Placement still shows as free."""
    if row.stage == Stage.BOOTING:
        return server is None or server.task in (None, "scheduling")
    if row.stage != Stage.WAKING or server is None:
        return False
    return server.status == "SHELVED_OFFLOADED" and server.task != "spawning"
