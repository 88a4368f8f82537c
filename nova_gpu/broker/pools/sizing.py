"""Decide which servers a pool gives up, wakes and boots. The loop then asks Nova for it."""

from __future__ import annotations

import functools

import zoneinfo

from nova_gpu.broker.db.tables import Server, Stage, new_id
from nova_gpu.broker.pools import deletion
from nova_gpu.broker.pools.state import PoolState, boot_settings_hash
from nova_gpu.broker.service import Broker
from nova_gpu.broker.vault import PASSWORD
from nova_gpu.display import guest
from nova_gpu.model.protocols import Protocol
from nova_gpu.planner import lookahead, pool_rules, timetable
from nova_gpu.planner.pool_spec import PoolSpec

_SOUND = (Stage.BOOTING, Stage.STARTING, Stage.READY)
# The least finished go first.
_EXPENDABLE = {Stage.BOOTING.value: 0, Stage.STARTING.value: 1, Stage.READY.value: 2}


def timetable_of(spec: PoolSpec) -> lookahead.Timetable:
    zone = zoneinfo.ZoneInfo(spec.time_zone)
    return functools.partial(timetable.demand, spec.timetable, zone, spec.spares)


def spares_wanted(state: PoolState) -> int:
    if state.pool.closing or state.pool.has_users:
        return 0
    spec = state.spec
    demand = lookahead.demand(spec, timetable_of(spec), state.readiness, state.now)
    return pool_rules.spares_wanted(spec, demand, state.counts())


def shortfall(state: PoolState) -> int:
    """How many more GPUs the pool would use now."""
    counts = state.counts()
    return max(spares_wanted(state) - counts.spares, 0) + counts.waking


def shrink(state: PoolState) -> None:
    current = boot_settings_hash(state.spec)
    for server in state.spares():
        if server.stage not in _SOUND:
            deletion.discard(state, server, f"it is {server.stage}")
        elif server.boot_settings_hash != current:
            deletion.discard(state, server, "the pool's image or other settings have changed")
    wanted = spares_wanted(state)
    spares = sorted(state.spares(), key=lambda server: -_EXPENDABLE[server.stage])
    for server in spares[wanted:]:
        deletion.discard(state, server, f"only {wanted} spare(s) are wanted")


def grow(broker: Broker, state: PoolState, room: int | None, halted_by: str | None) -> int:
    """Return how many GPUs were taken of the `room` that the cloud has, if that is known.

    `halted_by` says why no spare may be booted or given up.
    """
    pool, paused = state.pool, halted_by is not None
    under_maximum = state.spec.maximum - state.holding()
    free = under_maximum if room is None else min(room, under_maximum)
    woken = _wake(state, free, may_discard=not paused)
    missing = spares_wanted(state) - len(state.spares())
    booting = sum(server.stage == Stage.BOOTING for server in state.present())
    # After a failure, one boot shows whether the trouble is over.
    at_once = 1 if pool.failures else broker.conf.gpu_broker.parallel_boots
    unproven = len(state.coming_spares()) if pool.failures else booting
    held_off = paused or pool.retry_at > state.now
    count = 0 if held_off else max(min(missing, free - woken, at_once - unproven), 0)
    wanting = missing > 0 or state.counts().waking > 0
    if pool.has_users:
        pool.waiting_for = "project-has-users"
    elif paused:
        pool.waiting_for = halted_by if missing > 0 else None
    elif wanting and room is not None and room <= woken:
        pool.waiting_for = "no-gpu"
    elif not (pool.failures and (wanting or unproven)):  # Else the last failure names the reason.
        unserved = len(state.queue()) > len(state.spares()) + max(missing, 0)
        pool.waiting_for = "maximum" if unserved and under_maximum <= woken + count else None
    for _ in range(count):
        _boot(broker, state)
    return woken + count


def _wake(state: PoolState, free: int, may_discard: bool) -> int:
    for lease in state.leases:
        stage = lease.server.stage if lease.server else None
        if lease.server and lease.queued_at is not None and stage in (Stage.STOPPED, Stage.BROKEN):
            lease.server.move_to(Stage.WAKING, state.now)  # It still has its GPU.
    woken = ahead = 0
    coming = len(state.coming_spares())
    for lease in state.queue():
        server = lease.server
        if server is None:
            ahead += 1
        elif server.stage != Stage.SHELVED or server.probed_at > state.now:
            continue
        elif free - woken > max(ahead - coming, 0):
            server.move_to(Stage.WAKING, state.now)
            woken += 1
        elif may_discard and not any(s.stage == Stage.DELETING for s in state.present()):
            for spare in state.spares()[ahead : ahead + 1]:
                deletion.discard(state, spare, f"{lease.user_name}'s own desktop needs its GPU")
    return woken


def _boot(broker: Broker, state: PoolState) -> None:
    spec = state.spec
    server = Server(
        id=new_id(),
        pool_id=state.pool.id,
        project_id=spec.project,
        network_id=spec.network,
        protocol=spec.protocol,
        boot_settings_hash=boot_settings_hash(spec),
        sealed_password=broker.vault.seal(PASSWORD, guest.new_password(Protocol(spec.protocol))),
        created_at=state.now,
        used=False,
    )
    server.move_to(Stage.BOOTING, state.now)
    queued = state.counts().queued
    reason = f"{queued} waiting" if queued > len(state.spares()) else "a spare is wanted"
    state.session.add(server)
    state.servers.append(server)
    state.record("boot", state.label(server), reason)
