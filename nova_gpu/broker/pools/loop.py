"""The loop that closes the difference between the database and Nova."""

from __future__ import annotations

import functools
import logging
import threading
import uuid
from collections import Counter, deque
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any, Callable, Collection

from sqlalchemy import delete, select

from nova_gpu.broker import marks, own_servers, stuck, webhook
from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Event, Lease, Pool, Server, SignOut, Stage, Ticket
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import (
    clocks,
    deletion,
    expiry,
    handover,
    matching,
    observe,
    recovery,
    sizing,
)
from nova_gpu.broker.pools.checks import Checks
from nova_gpu.broker.pools.locking import LockedPool, lock_pool
from nova_gpu.broker.pools.matching import MatchedServers
from nova_gpu.broker.pools.steps import PROBED, Steps
from nova_gpu.broker.service import Broker
from nova_gpu.errors import NovaGpuError
from nova_gpu.planner.pool_spec import PoolSpec

LOG = logging.getLogger(__name__)

_THREADS = 16
_OWN_SERVERS_S = 600
_ENDED_KEPT_S = 7 * 86400
_SHORTEST_PAUSE_S = 0.5

Room = Callable[[PoolSpec], "int | None"]


@dataclass(frozen=True)
class _Pass:
    """A step is under way for each of the `busy`. `taken` counts GPUs spoken for, by flavor."""

    found: MatchedServers
    busy: Collection[str]
    paused: bool
    room: Room
    taken: Counter[str] = field(default_factory=Counter)

    @property
    def halted_by(self) -> str | None:
        """Why the broker does nothing of its own accord."""
        return "paused" if self.paused else "cloud-outage" if self.found.is_outage else None


class Loop:
    """Only the broker that leads acts, but nothing is lost if two do for a while.

    `new_room` gives, for one pass, how many more desktops of a pool the cloud can start. `harvest`
    is started at each pass unless it is still under way, and is told whether all is paused.
    """

    def __init__(
        self,
        broker: Broker,
        new_room: Callable[[], Room],
        harvest: Callable[[bool], None] | None = None,
    ) -> None:
        self._harvest = harvest
        self._broker = broker
        self._new_room = new_room
        self._name = uuid.uuid4().hex
        self._threads = futures.ThreadPoolExecutor(_THREADS, thread_name_prefix="step")
        # A silent display takes long to try, and must not hold up a boot.
        self._probes = futures.ThreadPoolExecutor(_THREADS, thread_name_prefix="probe")
        self._checks = Checks(broker)
        self._told: set[tuple[str, str]] = set()
        self._running: dict[str, futures.Future[None]] = {}
        self._troubles: deque[str] = deque(maxlen=_THREADS)

    def run(self, stop: threading.Event) -> None:
        interval_s = self._broker.conf.gpu_broker.interval
        while not stop.is_set():
            self._broker.nudge.clear()
            self._guarded(self.once)
            stop.wait(min(_SHORTEST_PAUSE_S, interval_s))
            self._broker.nudge.wait(max(interval_s - _SHORTEST_PAUSE_S, 0))
        for threads in (self._probes, self._threads):
            threads.shutdown(cancel_futures=True)
        self._guarded(lambda: self._broker.db.lead(self._name, 0))

    def once(self) -> None:
        """Start the steps that are due, without waiting for them."""
        broker = self._broker
        if not self._leads():
            return
        # What Nova shows of a server may be older than the step that is under way for it.
        self._running = {key: step for key, step in self._running.items() if not step.done()}
        busy, paused = set(self._running), broker.db.paused()
        this = _Pass(matching.take(broker, busy), busy, paused, self._new_room())
        halted = this.halted_by is not None
        self._recover(this.found, halted)
        with broker.db.transaction() as session:
            pools = list(session.scalars(select(Pool)))
        for pool in pools:
            if self._leads():
                self._guarded(functools.partial(self._tend, pool, this))
        for key, check in self._checks.of_spares(this.found.rows, this.found.nova_servers):
            self._start(key, check)
        self._follow_own_servers(this.found, halted)
        if self._harvest is not None:
            self._start("harvest", functools.partial(self._harvest, halted))
        self._tidy()

    def wait(self) -> None:
        futures.wait(self._running.values())

    def _leads(self) -> bool:
        return self._broker.db.lead(self._name, self._broker.conf.gpu_broker.leader_timeout)

    def _recover(self, found: MatchedServers, halted: bool) -> None:
        """Give back the servers that Nova names a user of, and clear away forgotten spares."""
        broker = self._broker

        def give_back(row: Server | None, nova_server: NovaServer) -> None:
            if self._leads():
                found.nova_servers[recovery.run(broker, row, nova_server)] = nova_server

        for row in found.rows:
            nova_server = found.nova_servers.get(row.id)
            if nova_server is not None and recovery.is_due(broker, row, nova_server):
                del found.nova_servers[row.id]  # Nothing is done to it until that has worked.
                self._guarded(functools.partial(give_back, row, nova_server))
        for each in (each for each in found.unknown if not each.is_going):
            if recovery.is_due(broker, None, each):
                self._guarded(functools.partial(give_back, None, each))
            elif marks.is_our_spare(broker.vault, each):
                if not halted:
                    self._start(each.id, functools.partial(deletion.delete_stray, broker, each))
            elif each.installation == broker.db.installation or not each.description:
                self._tell_once(None, each, "neither the database nor Nova says whose it is")

    def _tend(self, pool: Pool, this: _Pass) -> None:
        broker, flavor, nova_servers = self._broker, pool.spec.flavor, this.found.nova_servers
        halted = this.halted_by is not None
        with lock_pool(broker.db, pool.id) as locked_pool:
            self._observe(locked_pool, this)
            locked_pool.serve_queue()
            warnings = self._keep_time(locked_pool, this)
            if not halted:
                sizing.shrink(locked_pool)
            if (locked_pool.pool.closing or locked_pool.pool.recovered) and not locked_pool.servers:
                _remove(locked_pool)
                return
            short = sizing.shortfall(locked_pool)
            this.taken[flavor] += sum(
                _unplaced(s, nova_servers.get(s.id)) for s in locked_pool.present()
            )
        for warning in warnings if broker.conf.gpu_broker.warning_webhook else ():
            self._start(warning["desktop"], functools.partial(webhook.send, broker, warning))
        free = this.room(pool.spec) if short else None
        with lock_pool(broker.db, pool.id) as locked_pool:
            left = None if free is None else free - this.taken[flavor]
            this.taken[flavor] += sizing.grow(broker, locked_pool, left, this.halted_by)
        self._start_steps(locked_pool, this)
        for key, check in self._checks.of_pool(locked_pool.pool, halted):
            self._start(key, check)

    def _observe(self, locked_pool: LockedPool, this: _Pass) -> None:
        for server in [server for server in locked_pool.servers if server.id not in this.busy]:
            nova_server = this.found.nova_servers.get(server.id)
            if nova_server is not None and server.nova_id in (None, nova_server.id):
                observe.seen(
                    locked_pool, server, nova_server, self._broker.conf.gpu_broker.boot_timeout
                )
            elif server.id in this.found.missing:
                observe.missing(locked_pool, server, this.paused)
            elif server.nova_id is None and server.stage == Stage.DELETING:
                observe.gone(locked_pool, server)

    def _keep_time(self, locked_pool: LockedPool, this: _Pass) -> list[dict[str, Any]]:
        """Run the clocks of the users who could act. Return the warnings that they were given."""
        is_open = this.halted_by is None and self._checks.users_can_connect(locked_pool.pool)
        running, marked = [], set()
        for lease in locked_pool.leases:
            nova_server = this.found.nova_servers.get(lease.server.id) if lease.server else None
            if is_open and (
                lease.server is None or (nova_server and not nova_server.is_out_of_reach)
            ):
                running.append(lease)
            if lease.server is None or nova_server is None or nova_server.status == "UNKNOWN":
                continue
            if nova_server.description == handover.description(
                self._broker, locked_pool.pool, lease
            ):
                marked.add(lease)
            elif lease.server.delete_at is not None:
                lease.server.clear_date()
        stopped = set(locked_pool.leases).difference(running)
        clocks.advance(locked_pool, self._broker.conf.gpu_broker.interval, stopped)
        return expiry.run(locked_pool, running, this.found.nova_servers, marked)

    def _start_steps(self, locked_pool: LockedPool, this: _Pass) -> None:
        broker, steps = self._broker, Steps(self._broker, locked_pool.pool)
        leases = {lease.server.id: lease for lease in locked_pool.leases if lease.server}
        for server in locked_pool.servers:
            nova_server, lease = this.found.nova_servers.get(server.id), leases.get(server.id)
            if lease and server.user_id and nova_server and nova_server.status != "UNKNOWN":
                wanted = handover.description(broker, locked_pool.pool, lease)
                if nova_server.description != wanted:
                    mark = functools.partial(broker.nova.describe, nova_server.id, wanted)
                    self._start(f"mark {server.id}", mark)
                if stuck.is_stuck(nova_server, locked_pool.now) and not stuck.can_reset(
                    nova_server
                ):
                    why = f"Nova has left it in the task {nova_server.task}"
                    self._tell_once(locked_pool.pool.name, nova_server, why)
            if server.id not in this.busy:
                step = steps.next_for(server, lease, nova_server, this.halted_by is not None)
                if step is not None:
                    self._start(server.id, step, probes=server.stage in PROBED)

    def _follow_own_servers(self, found: MatchedServers, halted: bool) -> None:
        broker = self._broker
        for row in found.rows:
            if row.pool_id is None and own_servers.is_due(row, broker.db.clock()):
                follow = functools.partial(own_servers.follow, broker, row, halted)
                self._start(row.id, follow, probes=True)
        if broker.conf.gpu_broker.vendordata_user_id and self._checks.is_due("own", _OWN_SERVERS_S):
            self._start("own", functools.partial(own_servers.recover, broker))

    def _tell_once(self, pool: str | None, server: NovaServer, trouble: str) -> None:
        if (server.id, trouble) not in self._told:
            self._told.add((server.id, trouble))
            with self._broker.db.transaction() as session:
                reason = f"{trouble}; it is left for an operator"
                self._broker.db.record(session, pool, "notice", server.name, reason)

    def _tidy(self) -> None:
        now = self._broker.db.clock()
        oldest = now - self._broker.conf.gpu_broker.event_days * 86400
        with self._broker.db.transaction() as session:
            session.execute(delete(Ticket).where(Ticket.expires_at < now))
            session.execute(delete(Event).where(Event.at < oldest))
            session.execute(delete(SignOut).where(SignOut.at < now - _ENDED_KEPT_S))
            forgotten = Lease.ended.is_not(None) & (Lease.last_seen_at < now - _ENDED_KEPT_S)
            for lease_id in session.scalars(select(Lease.id).where(forgotten)).all():
                session.execute(delete(Lease).where(Lease.id == lease_id))

    def _start(self, key: str, step: Callable[[], object], probes: bool = False) -> None:
        if key not in self._running:
            threads = self._probes if probes else self._threads
            self._running[key] = threads.submit(self._guarded, step)

    def _guarded(self, work: Callable[[], object]) -> None:
        """Trouble that lasts is logged once."""
        try:
            work()
        except Exception as error:
            if str(error) not in list(self._troubles):
                self._troubles.append(str(error))
                LOG.warning("Will retry: %s", error, exc_info=not isinstance(error, NovaGpuError))


def _remove(locked_pool: LockedPool) -> None:
    for lease in locked_pool.leases:
        lease.pool_id = None
    locked_pool.record("remove-pool", locked_pool.pool.name, "it is closed and empty")
    figures.forget_pool(locked_pool.session, locked_pool.pool.name)
    locked_pool.session.flush()
    locked_pool.session.delete(locked_pool.pool)


def _unplaced(server: Server, nova_server: NovaServer | None) -> bool:
    """Whether it is about to take a GPU that Placement still shows as free."""
    if server.stage == Stage.BOOTING:
        return nova_server is None or nova_server.task in (None, "scheduling")
    unshelving = nova_server is not None and nova_server.status == "SHELVED_OFFLOADED"
    return (
        server.stage == Stage.WAKING
        and unshelving
        and getattr(nova_server, "task", None) != "spawning"
    )
