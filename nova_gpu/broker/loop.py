"""The broker's one loop: it follows Nova, has a plan made, and starts the steps that are due."""

from __future__ import annotations

import functools
import gc
import threading
import uuid
from concurrent import futures
from typing import Any

from sqlalchemy import update

from nova_gpu.broker import delegation, marks, own_servers, webhook
from nova_gpu.broker.db import pruning
from nova_gpu.broker.db.tables import Lease, Pool, Server, Stage
from nova_gpu.broker.executor import steps, stuck
from nova_gpu.broker.executor.workers import Lane, Workers
from nova_gpu.broker.history import sampling
from nova_gpu.broker.notices.delivery import Delivery
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.planning.inputs import Pass
from nova_gpu.broker.planning.planning import Planning
from nova_gpu.broker.pools import deletion, handover, probes, recovery, tending
from nova_gpu.broker.pools.checks import Checks
from nova_gpu.broker.pools.matching import MatchedServers, Matcher
from nova_gpu.broker.pools.state import PoolState, Stored, read_all, read_in
from nova_gpu.broker.pools.tending import Findings, Tended
from nova_gpu.broker.pools.tracked import TrackedDesktop
from nova_gpu.broker.service import Broker
from nova_gpu.errors import CloudError

_OWN_SERVERS_S = 600
_PRUNE_S = 600
_SNAPSHOTS_S = 60
_SHORTEST_PAUSE_S = 0.5
# The longest that a pass waits for its plan, and a plan for the servers of one kind of claim.
_PATIENCE_S = 1
# A pass reads every row anew. At Python's default, collecting garbage is a quarter of its time.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class Loop:
    """Only the broker that leads acts, but nothing is lost if two do."""

    def __init__(self, broker: Broker) -> None:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        self._broker = broker
        self._name = uuid.uuid4().hex
        self._workers = Workers()
        self._matcher = Matcher(broker, self._workers)
        self._planning = Planning(broker, self._workers)
        self._plan: futures.Future[Any] | None = None
        self._checks = Checks(broker)
        self._delivery = Delivery(broker, self._workers)
        self._told: set[tuple[str, str]] = set()

    def run(self, stop: threading.Event) -> None:
        interval_s = self._broker.conf.gpu_broker.interval
        while not stop.is_set():
            self._broker.nudge.clear()
            self._workers.guarded(functools.partial(self.once, _PATIENCE_S))
            stop.wait(min(_SHORTEST_PAUSE_S, interval_s))
            self._broker.nudge.wait(max(interval_s - _SHORTEST_PAUSE_S, 0))
        self._workers.stop()
        self._workers.guarded(lambda: self._broker.db.lead(self._name, 0))

    def once(self, patience_s: float | None = None) -> None:
        """Make one pass. It waits for no step, and a plan that is late is acted on by the next."""
        broker, start = self._broker, self._workers.start
        if not self._leads():
            return
        self._act_on_plan(0)
        may_plan = self._plan is None
        # What Nova shows of a server may be older than the step that is under way for it.
        busy = self._workers.busy()
        listed, stored = self._read()
        found = self._matcher.match(listed, stored.servers, busy)
        this = Findings(found, busy, stored.paused, self._checks.users_can_connect)
        halted = this.halted_by is not None
        if self._recover(found, halted):
            stored = read_all(broker.db)
        for key, check in self._checks.of_spares(stored.servers, found.nova_servers):
            start(key, Lane("check", key), check)
        tended = self._tend_all(stored.pools, this)
        # A pool that could not be tended still has its claims, or its slots would be lent.
        pools = {each.pool.id: each for each in (*stored.pools, *(each.state for each in tended))}
        read = Pass(found.nova_servers, busy, this.halted_by, list(pools.values()))
        if may_plan and self._workers.guarded(lambda: self._planning.is_due(read)):
            run = functools.partial(self._planning.run, read, patience_s)
            self._plan = start("plan", Lane("plan"), run)
            self._act_on_plan(patience_s)
            if self._plan is not None:
                self._plan.add_done_callback(self._nudge_for)
        for each in tended:
            self._workers.guarded(functools.partial(self._start_steps, each, this))
        self._follow_own_servers(stored.servers, halted)
        is_passive = halted or broker.conf.gpu_harvest.dry_run
        if not is_passive and self._checks.is_due("snapshots", _SNAPSHOTS_S):
            start("snapshots", Lane("check"), broker.nova.hand_over_snapshots)
        if self._checks.is_due("history", sampling.EVERY_S):
            start("history", Lane("check", "history"), functools.partial(sampling.sample, broker))
        if self._checks.is_due("prune", _PRUNE_S):
            self._checks.forget_old()
            start("delegations", Lane("check"), functools.partial(delegation.clear_away, broker))
            start("tokens", Lane("check"), functools.partial(delegation.forget_revoked, broker))
            pruning.run(broker.db, broker.conf.gpu_broker.event_days)
            self._delivery.prune()

    def wait(self) -> None:
        self._workers.wait()

    def _leads(self) -> bool:
        return self._broker.db.lead(self._name, self._broker.conf.gpu_broker.leader_timeout)

    def _read(self) -> tuple[list[NovaServer], Stored]:
        """Return our servers and their records. The notices that are due leave meanwhile."""
        db = self._broker.db
        try:
            # Nova first: a server's record is written before it is created, so it cannot be missed.
            listed = self._broker.nova.ours()
        except CloudError:
            with db.reading() as session:
                self._delivery.start_due(session)
            raise
        with db.reading() as session:
            self._delivery.start_due(session)
            return listed, read_in(db, session)

    def _act_on_plan(self, patience_s: float | None) -> None:
        if self._plan is not None and futures.wait([self._plan], patience_s).done:
            plan, self._plan = self._plan, None
            for tracked in plan.result() or ():
                steps.start(self._workers, tracked)

    def _nudge_for(self, plan: futures.Future[Any]) -> None:
        if not plan.cancelled() and plan.exception() is None and plan.result():
            self._broker.nudge.set()

    def _recover(self, found: MatchedServers, halted: bool) -> bool:
        """Give back the servers that Nova names a user of, and clear away forgotten spares.

        Return whether there were any of the first.
        """
        broker = self._broker
        due: list[tuple[Server | None, NovaServer]] = []
        for row in found.rows:
            nova_server = found.nova_servers.get(row.id)
            if nova_server is not None and recovery.is_due(broker, row, nova_server):
                # Nothing is done to it until that has worked.
                due.append((row, found.nova_servers.pop(row.id)))
        for each in (each for each in found.unknown if not each.is_going):
            if recovery.is_due(broker, None, each):
                due.append((None, each))
            elif marks.is_our_spare(broker.vault, each):
                if not halted:
                    delete = functools.partial(deletion.delete_stray, broker, each)
                    self._workers.start(each.id, Lane("nova"), delete)
            elif each.installation == broker.db.installation or not each.description:
                self._tell_once(None, each, "neither the database nor Nova says whose it is")

        def give_back(row: Server | None, nova_server: NovaServer) -> None:
            if self._leads():
                found.nova_servers[recovery.run(broker, row, nova_server)] = nova_server

        for arguments in due:
            self._workers.guarded(functools.partial(give_back, *arguments))
        return bool(due)

    def _tend_all(self, pools: list[PoolState], this: Findings) -> list[Tended]:
        broker, idle = self._broker, []

        def tend(state: PoolState) -> Tended | None:
            tended = tending.unchanged(broker, state, this)
            if tended is not None:
                idle.append(state.pool.id)
                return tended
            return tending.under_lock(broker, state.pool.id, this) if self._leads() else None

        found = [self._workers.guarded(functools.partial(tend, state)) for state in pools]
        if idle:
            with broker.db.transaction() as session:
                counted = update(Pool).where(Pool.id.in_(idle)).values(counted_at=pools[0].now)
                session.connection().execute(counted)
        return [each for each in found if each is not None]

    def _start_steps(self, tended: Tended, this: Findings) -> None:
        broker, state, start = self._broker, tended.state, self._workers.start
        halted = this.halted_by is not None
        leases = {lease.server.id: lease for lease in state.leases if lease.server}
        for row in state.servers:
            server, lease = this.found.nova_servers.get(row.id), leases.get(row.id)
            if lease and row.user_id == lease.user_id and server and server.status != "UNKNOWN":
                self._keep_marked(state, lease, server)
            if row.id not in this.busy:
                self._start_step(state, row, lease, server, halted)
        for warning in tended.warnings if broker.conf.gpu_broker.warning_webhook else ():
            key = f"{warning['action']} {warning['desktop']}"
            start(key, Lane("webhook"), functools.partial(webhook.send, broker, warning))
        for key, check in self._checks.of_pool(state.pool, halted):
            start(key, Lane("check", state.spec.network), check)

    def _start_step(
        self,
        state: PoolState,
        row: Server,
        lease: Lease | None,
        server: NovaServer | None,
        halted: bool,
    ) -> None:
        broker, start = self._broker, self._workers.start
        if server is None and (row.nova_id is not None or halted):
            return
        if server and lease and row.stage == Stage.ASSIGNING:
            hand_over = functools.partial(handover.run, broker, state.pool, lease)
            start(row.id, Lane("nova", state.pool.id), hand_over)
        elif server and self._checks.wants_probe(row, server, state.now):
            start(row.id, Lane("probe", state.pool.id), functools.partial(probes.run, broker, row))
        elif row.stage not in (Stage.READY, Stage.SHELVED) or (server and server.task):
            steps.start(self._workers, TrackedDesktop(broker, state, row, server, halted))

    def _keep_marked(self, state: PoolState, lease: Lease, server: NovaServer) -> None:
        wanted = handover.description(self._broker, state.spec, lease)
        if server.description != wanted:
            mark = functools.partial(self._broker.nova.describe, server.id, wanted)
            self._workers.start(f"mark {server.id}", Lane("mark"), mark)
        if stuck.is_stuck(server, state.now) and not stuck.can_reset(server):
            self._tell_once(state.pool.name, server, f"Nova has left it in the task {server.task}")

    def _follow_own_servers(self, servers: list[Server], halted: bool) -> None:
        broker, start = self._broker, self._workers.start
        for row in (each for each in servers if each.pool_id is None):
            if own_servers.is_due(row, broker.db.clock()):
                follow = functools.partial(own_servers.follow, broker, row, halted)
                start(row.id, Lane("probe"), follow)
            groups = self._checks.of_display_group(row.project_id, row.network_id)
            for key, check in () if halted else groups:
                start(key, Lane("check", "own servers"), check)
        if broker.conf.gpu_broker.vendordata_user_id and self._checks.is_due("own", _OWN_SERVERS_S):
            start("own", Lane("check"), functools.partial(own_servers.recover, broker))

    def _tell_once(self, pool: str | None, server: NovaServer, trouble: str) -> None:
        if (server.id, trouble) not in self._told:
            self._told.add((server.id, trouble))
            with self._broker.db.transaction() as session:
                reason = f"{trouble}; it is left for an operator"
                self._broker.db.record(session, pool, "notice", server.name, reason)
