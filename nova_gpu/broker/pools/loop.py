"""The loop that closes the difference between the database and Nova."""

from __future__ import annotations

import functools
import threading
import uuid
from typing import Callable

from sqlalchemy import update

from nova_gpu.broker import marks, own_servers, stuck, webhook
from nova_gpu.broker.db import pruning
from nova_gpu.broker.db.tables import Pool, Server
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import deletion, handover, recovery, tending
from nova_gpu.broker.pools.checks import Checks
from nova_gpu.broker.pools.matching import MatchedServers, Matcher
from nova_gpu.broker.pools.state import PoolState, read_all
from nova_gpu.broker.pools.steps import PROBED, Steps
from nova_gpu.broker.pools.tending import FreeSlots, Pass, Tended
from nova_gpu.broker.service import Broker
from nova_gpu.broker.workers import Lane, Workers

_OWN_SERVERS_S = 600
_PRUNE_S = 600
_SHORTEST_PAUSE_S = 0.5


class Loop:
    """Goes round all pools. Only the broker that leads acts, but nothing is lost if two do.

    `new_free_slots` gives, for one pass, how many more desktops of a pool the cloud can start.
    `harvest` is started at each pass unless it is still under way, and is told whether to halt.
    """

    def __init__(
        self,
        broker: Broker,
        new_free_slots: Callable[[], FreeSlots],
        harvest: Callable[[bool], None] | None = None,
    ) -> None:
        self._harvest = harvest
        self._broker = broker
        self._new_free_slots = new_free_slots
        self._name = uuid.uuid4().hex
        self._workers = Workers()
        self._matcher = Matcher(broker, self._workers)
        self._checks = Checks(broker)
        self._told: set[tuple[str, str]] = set()

    def run(self, stop: threading.Event) -> None:
        interval_s = self._broker.conf.gpu_broker.interval
        while not stop.is_set():
            self._broker.nudge.clear()
            self._workers.guarded(self.once)
            stop.wait(min(_SHORTEST_PAUSE_S, interval_s))
            self._broker.nudge.wait(max(interval_s - _SHORTEST_PAUSE_S, 0))
        self._workers.stop()
        self._workers.guarded(lambda: self._broker.db.lead(self._name, 0))

    def once(self) -> None:
        """Start the steps that are due, without waiting for them."""
        broker, start = self._broker, self._workers.start
        if not self._leads():
            return
        # What Nova shows of a server may be older than the step that is under way for it.
        busy = self._workers.busy()
        # Nova first: a server's record is written before it is created, so it cannot be missed.
        listed = broker.nova.ours()
        stored = read_all(broker.db)
        found = self._matcher.match(listed, stored.servers, busy)
        can_connect = self._checks.users_can_connect
        this = Pass(found, busy, stored.paused, self._new_free_slots(), can_connect)
        halted = this.halted_by is not None
        if self._recover(found, halted):
            stored = read_all(broker.db)
        for key, check in self._checks.of_spares(stored.servers, found.nova_servers):
            start(key, Lane("check", key), check)
        self._tend_all(stored.pools, this)
        self._follow_own_servers(stored.servers, halted)
        if self._harvest is not None:
            start("harvest", Lane("harvest"), functools.partial(self._harvest, halted))
        if self._checks.is_due("prune", _PRUNE_S):
            self._checks.forget_old()
            pruning.run(broker.db, broker.conf.gpu_broker.event_days)

    def wait(self) -> None:
        self._workers.wait()

    def _leads(self) -> bool:
        return self._broker.db.lead(self._name, self._broker.conf.gpu_broker.leader_timeout)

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

    def _tend_all(self, pools: list[PoolState], this: Pass) -> None:
        broker, idle = self._broker, []

        def tend(state: PoolState) -> None:
            tended = tending.unchanged(broker, state, this)
            if tended is not None:
                idle.append(state.pool.id)
            elif self._leads():
                tended = tending.under_lock(broker, state.pool.id, this)
            else:
                return
            this.taken[state.spec.flavor] += tended.taken
            self._start_steps(tended, this)

        for state in pools:
            self._workers.guarded(functools.partial(tend, state))
        if idle:
            with broker.db.transaction() as session:
                counted = update(Pool).where(Pool.id.in_(idle)).values(counted_at=pools[0].now)
                session.connection().execute(counted)

    def _start_steps(self, tended: Tended, this: Pass) -> None:
        broker, state, start = self._broker, tended.state, self._workers.start
        halted, steps = this.halted_by is not None, Steps(broker, state.pool, self._checks.is_due)
        calls, probes = Lane("nova", state.pool.id), Lane("probe", state.pool.id)
        leases = {lease.server.id: lease for lease in state.leases if lease.server}
        for server in state.servers:
            nova_server, lease = this.found.nova_servers.get(server.id), leases.get(server.id)
            is_handed_over = lease is not None and server.user_id == lease.user_id
            if lease and is_handed_over and nova_server and nova_server.status != "UNKNOWN":
                wanted = handover.description(broker, state.spec, lease)
                if nova_server.description != wanted:
                    mark = functools.partial(broker.nova.describe, nova_server.id, wanted)
                    start(f"mark {server.id}", Lane("mark"), mark)
                if stuck.is_stuck(nova_server, state.now) and not stuck.can_reset(nova_server):
                    why = f"Nova has left it in the task {nova_server.task}"
                    self._tell_once(state.pool.name, nova_server, why)
            if server.id not in this.busy:
                step = steps.next_for(server, lease, nova_server, halted)
                if step is not None:
                    start(server.id, probes if server.stage in PROBED else calls, step)
        for warning in tended.warnings if broker.conf.gpu_broker.warning_webhook else ():
            key = f"{warning['action']} {warning['desktop']}"
            start(key, Lane("webhook"), functools.partial(webhook.send, broker, warning))
        for key, check in self._checks.of_pool(state.pool, halted):
            start(key, Lane("check", state.spec.network), check)

    def _follow_own_servers(self, servers: list[Server], halted: bool) -> None:
        broker, start = self._broker, self._workers.start
        for row in servers:
            if row.pool_id is None and own_servers.is_due(row, broker.db.clock()):
                follow = functools.partial(own_servers.follow, broker, row, halted)
                start(row.id, Lane("probe"), follow)
        if broker.conf.gpu_broker.vendordata_user_id and self._checks.is_due("own", _OWN_SERVERS_S):
            start("own", Lane("check"), functools.partial(own_servers.recover, broker))

    def _tell_once(self, pool: str | None, server: NovaServer, trouble: str) -> None:
        if (server.id, trouble) not in self._told:
            self._told.add((server.id, trouble))
            with self._broker.db.transaction() as session:
                reason = f"{trouble}; it is left for an operator"
                self._broker.db.record(session, pool, "notice", server.name, reason)
