"""Harvesting's part in a plan: its claims, and the holds, notices, parks and starts that follow."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Iterator, Mapping

from sqlalchemy import select

from nova_gpu.broker.db.research_tables import LimitedServer
from nova_gpu.broker.db.tables import Batch, Harvested
from nova_gpu.broker.executor import machine
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.harvest import accounts, follow, submissions
from nova_gpu.broker.harvest.jobs import JobClaims, waiting
from nova_gpu.broker.harvest.records import HarvestRecords, opened
from nova_gpu.broker.harvest.server_cache import ServerCache
from nova_gpu.broker.harvest.tracked import TrackedJob, intent_of
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.planning.inputs import Claimant, Pass, PlannerInputs
from nova_gpu.broker.service import Broker
from nova_gpu.errors import NovaGpuError
from nova_gpu.placement import holds
from nova_gpu.planner.claims import NOT_NEEDED, Action, Claim, Plan, Verb
from nova_gpu.planner.jobs import Phase

# With no harvest server there is only usage to count, and this many intervals pass between.
_IDLE_INTERVALS = 6
_FORETOLD = {Verb.START: "would-start", Verb.NOTICE: "would-park", Verb.SHELVE: "would-park"}


class HarvestClaimant(Claimant):
    def __init__(self, broker: Broker) -> None:
        super().__init__(broker)
        self._servers = ServerCache(broker.nova, broker.db.clock)
        self._jobs = JobClaims(broker)
        self._looked_at = 0.0
        self._rows: list[Harvested] = []
        self._seen: Mapping[str, NovaServer] = {}
        self._batches: Mapping[str, Batch] = {}
        self._claimed: set[str] = set()
        self._busy: set[str] = set()
        self._doubted: set[str] = set()
        self._foretold: set[tuple[str, str]] = set()

    def is_due(self, this: Pass) -> bool:
        db, interval_s = self.broker.db, float(self.broker.conf.gpu_harvest.interval)
        waited_s = abs(db.clock() - self._looked_at)  # The clock may have been set back.
        if waited_s < interval_s:
            return False
        if self._rows or waited_s >= interval_s * _IDLE_INTERVALS:
            return True
        with db.reading() as session:
            return session.scalar(select(Harvested.id).limit(1)) is not None

    def look(self, this: Pass) -> None:
        broker, self._busy = self.broker, set(this.busy)
        self._looked_at = began = broker.db.clock()
        with broker.db.reading() as session:
            known = session.execute(select(Harvested.nova_id, Harvested.id, Harvested.phase)).all()
            limited = session.scalars(select(LimitedServer.id)).all()
        phases = {row.nova_id: row.phase for row in known if row.nova_id}
        self._seen = seen = self._servers.read({*phases, *limited}, self._doubted)
        self._doubted = {row.nova_id for row in known if row.nova_id and row.id in this.busy}
        ours = {}
        for server_id in follow.newly_shelved(phases, seen):
            with contextlib.suppress(NovaGpuError):
                ours[server_id] = broker.nova.we_shelved(server_id)
        finish_s = broker.conf.gpu_harvest.finish_minutes * 60
        with opened(broker.db) as records:
            self._rows = follow.run(records, seen, began, this.busy, ours, finish_s)
        self._jobs.read_allocations(self._rows, seen)
        self._batches = submissions.tidy(broker)

    def claims(self, inputs: PlannerInputs) -> list[Claim]:
        claims = list(self._jobs.of(inputs, self._rows, self._seen, self._batches))
        inputs.servers = self._seen
        inputs.line = list(waiting(inputs, self._rows, self._seen, self._batches))
        # The waiting line's claims are made later, and its servers are booted as these are.
        self._claimed = {claim.id for claim in claims} | {each.row.id for each in inputs.line}
        return claims

    def record(self, inputs: PlannerInputs, plan: Plan) -> list[Tracked]:
        if not inputs.is_whole:
            return []
        conf = self.broker.conf.gpu_harvest
        if not inputs.lent_kinds:
            plan = dataclasses.replace(plan, holds={})
        if not conf.dry_run:
            # Before anything is parked, so that the slot is never free without its hold.
            self._publish(inputs, plan)
        actions = {each.claim.id: each for each in plan.actions if each.claim.id in self._claimed}
        activities = accounts.read_activity(self.broker, self._seen)
        with opened(self.broker.db) as records:
            every_s = conf.interval * _IDLE_INTERVALS
            accounts.update(records, inputs, self._seen, plan.holds, every_s, activities)
            if conf.dry_run:
                self._foretell(records, actions)
            if conf.dry_run or inputs.this.halted_by:
                return []
            rows = [row for stale in self._rows if (row := self._intend(records, stale, actions))]
        return list(self._tracked(rows))

    def _publish(self, inputs: PlannerInputs, plan: Plan) -> None:
        published = inputs.published_holds
        for host in published.keys() | plan.holds.keys():
            amounts = inputs.cloud.by_class(host, plan.holds.get(host, {}))
            if not holds.is_current(published.get(host), amounts, inputs.now):
                self.broker.supply.hold(inputs.cloud.hosts[host], amounts, inputs.now)

    def _intend(
        self, records: HarvestRecords, stale: Harvested, actions: Mapping[str, Action]
    ) -> Harvested | None:
        """Return the row with the plan's action recorded, or None if it has changed meanwhile."""
        action = actions.get(stale.id)
        if action is None and (stale.phase != Phase.NOTICED or stale.id in self._claimed):
            return stale
        row = records.unchanged(stale)
        if row is None:
            return None
        if action is None or action.verb is Verb.LET_OFF:
            records.act("let-off", row, Phase.RUNNING, NOT_NEEDED)
        elif action.verb is Verb.NOTICE:
            records.act("give-notice", row, Phase.NOTICED, action.reason)
        elif action.verb is Verb.SHELVE:
            row.was_stopped, row.maybe_off = action.claim.stopped, not action.claim.stopped
            records.act("park", row, Phase.PARKING, action.reason)
        elif row.phase == Phase.QUEUED:
            records.act("start-job", row, Phase.STARTING, action.reason)
        else:
            records.act("unpark", row, Phase.RESUMING, action.reason)
        return row

    def _tracked(self, rows: list[Harvested]) -> Iterator[Tracked]:
        now = self.broker.db.clock()
        for row in (row for row in rows if row.id not in self._busy):
            server, batch = self._seen.get(row.nova_id or ""), self._batches.get(row.batch_id or "")
            can_act = server is not None or (row.nova_id is None and batch is not None)
            if can_act and machine.next_call(intent_of(row, server, now), server, now):
                # A list of changes may not show what a call did.
                self._doubted.update(filter(None, [row.nova_id]))
                yield TrackedJob(self.broker, row, server, batch)

    def _foretell(self, records: HarvestRecords, actions: Mapping[str, Action]) -> None:
        """Record what would be done, once for as long as it stays in the plan."""
        before, self._foretold = self._foretold, set()
        for row in self._rows:
            action = actions.get(row.id)
            if action is not None and action.verb in _FORETOLD:
                self._foretold.add(told := (_FORETOLD[action.verb], row.id))
                if told not in before:
                    records.record(told[0], row.label, action.reason)
