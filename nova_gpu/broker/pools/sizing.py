"""Decide which servers a pool gives up, wakes and boots. The loop then asks Nova for it."""

from __future__ import annotations

import functools

import zoneinfo

from nova_gpu.broker.db.tables import Server, Stage, new_id
from nova_gpu.broker.pools import deletion
from nova_gpu.broker.pools.roster import Roster, recipe
from nova_gpu.broker.service import Broker
from nova_gpu.broker.vault import PASSWORD
from nova_gpu.display import guest
from nova_gpu.display.metadata import Protocol
from nova_gpu.model.pool import PoolSpec
from nova_gpu.policy import lookahead, timetable
from nova_gpu.policy import pools as policy

_SOUND = (Stage.BOOTING, Stage.STARTING, Stage.READY)
# The least finished go first.
_EXPENDABLE = {Stage.BOOTING.value: 0, Stage.STARTING.value: 1, Stage.READY.value: 2}


def timetable_of(spec: PoolSpec) -> lookahead.Timetable:
    zone = zoneinfo.ZoneInfo(spec.time_zone)
    return functools.partial(timetable.demand, spec.timetable, zone, spec.spares)


def spares_wanted(roster: Roster) -> int:
    if roster.pool.closing or roster.pool.has_users:
        return 0
    spec = roster.spec
    demand = lookahead.demand(spec, timetable_of(spec), roster.readiness, roster.now)
    return policy.spares_wanted(spec, demand, roster.census())


def shortfall(roster: Roster) -> int:
    """How many more GPUs the pool would use now."""
    census = roster.census()
    return max(spares_wanted(roster) - census.spares, 0) + census.waking


def shrink(roster: Roster) -> None:
    current = recipe(roster.spec)
    for server in roster.spares():
        if server.stage not in _SOUND:
            deletion.discard(roster, server, f"it is {server.stage}")
        elif server.recipe != current:
            deletion.discard(roster, server, "the pool's image or other settings have changed")
    wanted = spares_wanted(roster)
    spares = sorted(roster.spares(), key=lambda server: -_EXPENDABLE[server.stage])
    for server in spares[wanted:]:
        deletion.discard(roster, server, f"only {wanted} spare(s) are wanted")


def grow(broker: Broker, roster: Roster, room: int | None, halted_by: str | None) -> int:
    """Return how many GPUs were taken of the `room` that the cloud has, if that is known.

    `halted_by` says why no spare may be booted or given up.
    """
    pool, paused = roster.pool, halted_by is not None
    under_maximum = roster.spec.maximum - roster.holding()
    free = under_maximum if room is None else min(room, under_maximum)
    woken = _wake(roster, free, may_discard=not paused)
    missing = spares_wanted(roster) - len(roster.spares())
    booting = sum(server.stage == Stage.BOOTING for server in roster.present())
    # After a failure, one boot shows whether the trouble is over.
    at_once = 1 if pool.failures else broker.conf.gpu_broker.parallel_boots
    unproven = len(roster.coming_spares()) if pool.failures else booting
    held_off = paused or pool.retry_at > roster.now
    count = 0 if held_off else max(min(missing, free - woken, at_once - unproven), 0)
    wanting = missing > 0 or roster.census().waking > 0
    if pool.has_users:
        pool.waiting_for = "project-has-users"
    elif paused:
        pool.waiting_for = halted_by if missing > 0 else None
    elif wanting and room is not None and room <= woken:
        pool.waiting_for = "no-gpu"
    elif not (pool.failures and (wanting or unproven)):  # Else the last failure names the reason.
        unserved = len(roster.queue()) > len(roster.spares()) + max(missing, 0)
        pool.waiting_for = "maximum" if unserved and under_maximum <= woken + count else None
    for _ in range(count):
        _boot(broker, roster)
    return woken + count


def _wake(roster: Roster, free: int, may_discard: bool) -> int:
    for lease in roster.leases:
        stage = lease.server.stage if lease.server else None
        if lease.server and lease.queued_at is not None and stage in (Stage.STOPPED, Stage.BROKEN):
            lease.server.move_to(Stage.WAKING, roster.now)  # It still has its GPU.
    woken = ahead = 0
    coming = len(roster.coming_spares())
    for lease in roster.queue():
        server = lease.server
        if server is None:
            ahead += 1
        elif server.stage != Stage.SHELVED or server.probed_at > roster.now:
            continue
        elif free - woken > max(ahead - coming, 0):
            server.move_to(Stage.WAKING, roster.now)
            woken += 1
        elif may_discard and not any(s.stage == Stage.DELETING for s in roster.present()):
            for spare in roster.spares()[ahead : ahead + 1]:
                deletion.discard(roster, spare, f"{lease.user_name}'s own desktop needs its GPU")
    return woken


def _boot(broker: Broker, roster: Roster) -> None:
    spec = roster.spec
    server = Server(
        id=new_id(),
        pool_id=roster.pool.id,
        project_id=spec.project,
        network_id=spec.network,
        protocol=spec.protocol,
        recipe=recipe(spec),
        sealed_password=broker.vault.seal(PASSWORD, guest.new_password(Protocol(spec.protocol))),
        created_at=roster.now,
        used=False,
    )
    server.move_to(Stage.BOOTING, roster.now)
    queued = roster.census().queued
    reason = f"{queued} waiting" if queued > len(roster.spares()) else "a spare is wanted"
    roster.session.add(server)
    roster.servers.append(server)
    roster.record("boot", roster.label(server), reason)
