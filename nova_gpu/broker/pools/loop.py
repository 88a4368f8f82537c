"""The loop that closes the difference between the database and Nova."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
import uuid
from concurrent import futures
from typing import Callable, Collection, Mapping

from sqlalchemy import delete, select

from nova_gpu.broker import own_servers, webhook
from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Event, Lease, Pool, Server, SignOut, Stage, Ticket
from nova_gpu.broker.openstack.nova import Sighting
from nova_gpu.broker.pools import expiry, observe, sizing
from nova_gpu.broker.pools.roster import Roster, locked
from nova_gpu.broker.pools.steps import PROBED, Steps
from nova_gpu.broker.service import Broker
from nova_gpu.errors import CloudError, NovaGpuError
from nova_gpu.model.pool import PoolSpec

LOG = logging.getLogger(__name__)

_THREADS = 16
_OUTAGE_S = 60
_MEND_S = 600
_ENDED_KEPT_S = 7 * 86400
_SHORTEST_PAUSE_S = 0.5

Room = Callable[[PoolSpec], "int | None"]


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
        self._mended_at: dict[str, float] = {}
        self._running: dict[str, futures.Future[None]] = {}
        self._trouble: str | None = None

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
        was_down = broker.db.leaderless_s() > _OUTAGE_S
        if not self._leads():
            return
        if was_down:
            expiry.start_over(broker.db)
        # What Nova shows of a server may be older than the step that is under way for it.
        self._running = {key: step for key, step in self._running.items() if not step.done()}
        busy = set(self._running)
        paused = broker.db.paused()
        # Nova first: a server's record is written before it is created, so it cannot be missed.
        listed = broker.nova.ours(broker.db.installation)
        with broker.db.transaction() as session:
            rows = list(session.scalars(select(Server)))
            pools = list(session.scalars(select(Pool)))
        sightings = self._match(listed, [row for row in rows if row.pool_id], busy, paused)
        room, taken = self._new_room(), dict.fromkeys((p.spec.flavor for p in pools), 0)
        for pool in pools:
            if self._leads():
                self._guarded(
                    functools.partial(self._tend, pool, sightings, busy, room, taken, paused)
                )
        for row in rows:
            if row.pool_id is None and own_servers.is_due(row, broker.db.clock()):
                self._start(
                    row.id, functools.partial(own_servers.follow, broker, row, paused), True
                )
        if self._harvest is not None:
            self._start("harvest", functools.partial(self._harvest, paused))
        self._tidy()

    def wait(self) -> None:
        futures.wait(self._running.values())

    def _leads(self) -> bool:
        return self._broker.db.lead(self._name, self._broker.conf.gpu_broker.leader_timeout)

    def _match(
        self, listed: list[Sighting], rows: list[Server], busy: Collection[str], paused: bool
    ) -> dict[str, Sighting | None]:
        """By our ID. None means that Nova has said that the server does not exist."""
        wanted = {row.id: row.nova_id for row in rows}
        found: dict[str, Sighting | None] = {}
        for each in listed:
            if each.row_id in wanted and wanted[each.row_id] in (None, each.id):
                wanted[each.row_id], found[each.row_id] = each.id, each
            elif each.id not in wanted.values() and each.task != "deleting" and not paused:
                self._start(each.id, functools.partial(self._delete_stray, each))
        for row in rows:
            # A list leaves out the servers of a cell that is down.
            if row.nova_id is not None and row.id not in found and row.id not in busy:
                with contextlib.suppress(CloudError):
                    found[row.id] = self._broker.nova.find(row.nova_id)
        return found

    def _tend(
        self,
        pool: Pool,
        sightings: Mapping[str, Sighting | None],
        busy: Collection[str],
        room: Room,
        taken: dict[str, int],
        paused: bool,
    ) -> None:
        broker, flavor = self._broker, pool.spec.flavor
        with locked(broker.db, pool.id) as roster:
            self._observe(roster, sightings, busy)
            roster.serve_queue()
            warnings = [] if paused else expiry.run(roster)
            if not paused:
                sizing.shrink(roster)
            if roster.pool.closing and not roster.servers:
                for lease in roster.leases:
                    lease.pool_id = None
                roster.record("remove-pool", pool.name, "it is closed and empty")
                figures.forget_pool(roster.session, pool.name)
                roster.session.flush()
                roster.session.delete(roster.pool)
                return
            short = sizing.shortfall(roster)
            taken[flavor] += sum(_unplaced(each, sightings.get(each.id)) for each in roster.servers)
        free = room(pool.spec) if short else None
        with locked(broker.db, pool.id) as roster:
            left = None if free is None else free - taken[flavor]
            taken[flavor] += sizing.grow(broker, roster, left, paused)
        steps = Steps(broker, roster.pool)
        for server in roster.servers:
            step = (
                None
                if server.id in busy
                else steps.next_for(server, sightings.get(server.id), paused)
            )
            if step is not None:
                self._start(server.id, step, probes=server.stage in PROBED)
        network = broker.networks.get(pool.spec.network)
        if network and not paused and roster.now - self._mended_at.get(pool.id, 0) >= _MEND_S:
            self._mended_at[pool.id] = roster.now
            mend = functools.partial(broker.neutron.display_group, pool.spec.project, network)
            self._start(pool.id, mend)
        for warning in warnings if broker.conf.gpu_broker.warning_webhook else ():
            self._start(warning["desktop"], functools.partial(webhook.send, broker, warning))

    def _observe(
        self, roster: Roster, sightings: Mapping[str, Sighting | None], busy: Collection[str]
    ) -> None:
        for server in [server for server in roster.servers if server.id not in busy]:
            sighting = sightings.get(server.id)
            if sighting is not None and server.nova_id in (None, sighting.id):
                observe.seen(roster, server, sighting, self._broker.conf.gpu_broker.boot_timeout)
            elif sighting is None and (
                server.id in sightings
                or (server.nova_id is None and server.stage == Stage.DELETING)
            ):
                observe.gone(roster, server)

    def _delete_stray(self, stray: Sighting) -> None:
        with self._broker.db.transaction() as session:
            reason = "this broker made it, but has no record of it"
            self._broker.db.record(session, None, "discard", stray.name, reason)
        self._broker.nova.act(stray.id, "delete")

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
            if str(error) != self._trouble:
                LOG.warning("Will retry: %s", error, exc_info=not isinstance(error, NovaGpuError))
            self._trouble = str(error)


def _unplaced(server: Server, sighting: Sighting | None) -> bool:
    """Whether it is about to take a GPU that Placement still shows as free."""
    if server.stage == Stage.BOOTING:
        return sighting is None or sighting.task in (None, "scheduling")
    unshelving = sighting is not None and sighting.status == "SHELVED_OFFLOADED"
    return (
        server.stage == Stage.WAKING
        and unshelving
        and getattr(sighting, "task", None) != "spawning"
    )
