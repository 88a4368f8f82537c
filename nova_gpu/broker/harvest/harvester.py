"""One pass of harvesting: look, plan, publish the holds, record the intents, and only then call."""

from __future__ import annotations

import dataclasses
from concurrent import futures
from typing import Any, Callable, Mapping, Sequence

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Batch, Harvested
from nova_gpu.broker.harvest import accounts, calls, follow, submissions
from nova_gpu.broker.harvest.inputs import PlannerInputs, is_stopped
from nova_gpu.broker.harvest.records import HarvestRecords, opened
from nova_gpu.broker.harvest.server_cache import ServerCache
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.openstack.supply import Supply
from nova_gpu.broker.service import Broker
from nova_gpu.errors import NovaGpuError
from nova_gpu.placement import holds
from nova_gpu.planner import harvest
from nova_gpu.planner.jobs import Amounts, HarvestPlan, Job, Phase, Reason

_THREADS = 8
# With no harvest server there is only usage to count, and this many intervals pass between.
_IDLE_INTERVALS = 6
_ALLOCATIONS_KEPT_S = 600


class Harvester:
    """All that it keeps between passes is a cache."""

    def __init__(self, broker: Broker, supply: Supply) -> None:
        self._broker = broker
        self._supply = supply
        self._servers_seen = ServerCache(broker.nova, broker.db.clock)
        self._inputs: PlannerInputs | None = None
        self._allocations: dict[str, tuple[object, Mapping[str, Any]]] = {}
        self._doubted: set[str] = set()
        self._foretold: set[tuple[str, str]] = set()
        self._ended_at = self._rest_s = 0.0

    def when_due(self, paused: bool) -> None:
        db, interval_s = self._broker.db, self._broker.conf.gpu_harvest.interval
        began = db.clock()
        waited_s = abs(began - self._ended_at)  # The clock may have been set back.
        if waited_s < max(interval_s, self._rest_s):
            return
        with db.reading() as session:
            rows = HarvestRecords(db, session).rows()
        if not rows and waited_s < interval_s * _IDLE_INTERVALS:
            return
        try:
            self._once(rows, paused)
        finally:
            # In a cloud so large that a pass is slow, Nova and Placement get as long a rest.
            self._ended_at, self._rest_s = began, 2 * (db.clock() - began)

    def _once(self, known: Sequence[Harvested], paused: bool) -> None:
        broker, conf = self._broker, self._broker.conf.gpu_harvest
        rows, seen = self._look(known)
        batches = submissions.tidy(broker)
        surveyed = self._supply.survey()
        self._inputs = inputs = PlannerInputs(broker, seen, surveyed, self._inputs)
        jobs = self._jobs(inputs, rows, batches)
        with broker.db.reading() as session:
            kinds = {job.footprint.kind for job in jobs}
            needs, readiness = inputs.needs(session, kinds) if jobs else ([], {})
        inventory = inputs.inventory
        plan = harvest.plan(inventory.free, inventory.slots, needs, jobs, inputs.terms, inputs.now)
        if not conf.dry_run:
            # Before anything is parked, so that the slot is never free without its hold.
            self._publish(inputs, surveyed.holds, plan.holds)
        with opened(broker.db) as records:
            accounts.update(records, inputs, plan.holds, conf.interval * _IDLE_INTERVALS)
            ready = {} if conf.dry_run else {k: dataclasses.asdict(v) for k, v in readiness.items()}
            figures.replace(records.session, figures.READINESS, ready)
            present = records.rows()  # So that each is not fetched by itself.
            current = [row for row in map(records.unchanged, rows) if present and row is not None]
            if conf.dry_run:
                self._foretell(records, current, plan)
            if paused or conf.dry_run:
                return
            due = self._decide(records, current, plan, seen, batches)
        self._call(due)

    def _look(self, known: Sequence[Harvested]) -> tuple[list[Harvested], Mapping[str, NovaServer]]:
        broker, began = self._broker, self._broker.db.clock()
        seen = self._servers_seen.read({row.nova_id for row in known if row.nova_id}, self._doubted)
        self._doubted = set()
        ours = {}
        for server_id in follow.newly_shelved(known, seen):
            try:
                ours[server_id] = broker.nova.we_shelved(server_id)
            except NovaGpuError:
                self._doubted.add(server_id)
        with opened(broker.db) as records:
            finish_s = broker.conf.gpu_harvest.finish_minutes * 60
            return follow.run(records, seen, began, ours, finish_s), seen

    def _jobs(
        self, inputs: PlannerInputs, rows: Sequence[Harvested], batches: Mapping[str, Batch]
    ) -> list[Job]:
        kept, self._allocations = self._allocations, {}

        def allocations(row: Harvested, server: NovaServer) -> Mapping[str, Any]:
            state = server.node, server.status, row.since, inputs.now // _ALLOCATIONS_KEPT_S
            known = kept.get(server.id)
            # One that is being parked may have lost its slot at any moment.
            if known is None or known[0] != state or not known[1] or server.task is not None:
                known = state, self._supply.allocations(server.id)
            self._allocations[server.id] = known
            return known[1]

        # What Nova refused of one queued job, such as for quota, it would refuse of the next.
        refused: dict[str, float] = {}
        for row in (row for row in rows if row.phase == Phase.QUEUED and row.failures):
            refused[row.project_id] = max(refused.get(row.project_id, 0), row.retry_at)
        jobs = []
        for row in rows:
            server = inputs.seen.get(row.nova_id or "")
            if server is not None:
                held = allocations(row, server) if inputs.host_of(server) else {}
                jobs.append(inputs.job(row, server, held))
            elif row.phase in (Phase.QUEUED, Phase.STARTING):
                jobs.append(
                    inputs.queued(row, batches.get(row.batch_id or ""), refused.get(row.project_id))
                )
        return [job for job in jobs if job is not None]

    def _publish(
        self,
        inputs: PlannerInputs,
        present: Mapping[str, holds.Hold],
        wanted: Mapping[str, Amounts],
    ) -> None:
        for host in present.keys() | wanted.keys():
            amounts = inputs.inventory.by_class(host, wanted.get(host, {}))
            if not holds.is_current(present.get(host), amounts, inputs.now):
                self._supply.hold(inputs.inventory.hosts[host], amounts, inputs.now)

    def _foretell(
        self, records: HarvestRecords, rows: Sequence[Harvested], plan: HarvestPlan
    ) -> None:
        """Each is recorded once, for as long as it stays in the plan."""
        before, self._foretold = self._foretold, set()
        for action, reasons in (("would-park", plan.park), ("would-start", plan.start)):
            for row in (row for row in rows if row.id in reasons):
                self._foretold.add((action, row.id))
                if (action, row.id) not in before:
                    records.record(action, row.label, reasons[row.id])

    def _decide(
        self,
        records: HarvestRecords,
        rows: Sequence[Harvested],
        plan: HarvestPlan,
        seen: Mapping[str, NovaServer],
        batches: Mapping[str, Batch],
    ) -> list[Callable[[], None]]:
        due = []
        for row in rows:
            server = seen.get(row.nova_id or "")
            _intend(records, row, server, plan)
            call = calls.next_for(
                self._broker, records, row, server, batches.get(row.batch_id or "")
            )
            if call is not None:
                due.append(call)
                self._doubted.update(filter(None, [row.nova_id]))
        return due

    def _call(self, due: Sequence[Callable[[], None]]) -> None:
        """The next pass must not read a server before its call has returned."""
        with futures.ThreadPoolExecutor(_THREADS, thread_name_prefix="harvest") as threads:
            outcomes = [threads.submit(call) for call in due]
        for outcome in outcomes:
            outcome.result()


def _intend(
    records: HarvestRecords, row: Harvested, server: NovaServer | None, plan: HarvestPlan
) -> None:
    if row.id in plan.start:
        if row.phase == Phase.QUEUED:
            records.act("start-job", row, Phase.STARTING, plan.start[row.id])
        else:
            records.act("unpark", row, Phase.RESUMING, plan.start[row.id])
    elif row.id in plan.park and server is not None:
        row.was_stopped = is_stopped(row, server)
        if row.was_stopped or (row.park_at is not None and row.park_at <= records.now):
            row.maybe_off = not row.was_stopped
            records.act("park", row, Phase.PARKING, plan.park[row.id])
        elif row.phase == Phase.RUNNING:
            records.act("give-notice", row, Phase.NOTICED, plan.park[row.id])
    elif row.phase == Phase.NOTICED:
        reason = Reason("not-needed", "its slot is no longer needed, or cannot be had now")
        records.act("let-off", row, Phase.RUNNING, reason)
