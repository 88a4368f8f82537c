"""How many spares a pool wants and may boot, and the records of what the plan gave it."""

from __future__ import annotations

from typing import Sequence

import zoneinfo

from nova_gpu.broker.db.tables import Server, Stage, new_id
from nova_gpu.broker.pools import deletion
from nova_gpu.broker.pools.state import PoolState, boot_settings_hash
from nova_gpu.broker.service import Broker
from nova_gpu.broker.vault import PASSWORD
from nova_gpu.display import guest
from nova_gpu.model.protocols import Protocol
from nova_gpu.planner import lookahead, pool_rules, timetable
from nova_gpu.planner.claims import Action, Rank, Verb
from nova_gpu.planner.pool_spec import PoolSpec

_SOUND = (Stage.BOOTING, Stage.STARTING, Stage.READY)


def timetable_of(spec: PoolSpec) -> lookahead.Timetable:
    zone = zoneinfo.ZoneInfo(spec.time_zone)
    return timetable.of(tuple(spec.timetable), zone, spec.spares, spec.booked)


def wants_spares(state: PoolState) -> bool:
    return not (state.pool.closing or state.pool.has_users)


def demand(state: PoolState) -> timetable.DesktopsWanted:
    return lookahead.demand(state.spec, timetable_of(state.spec), state.readiness, state.now)


def spares_wanted(state: PoolState) -> int:
    wanted = pool_rules.spares_wanted(state.spec, demand(state), state.counts())
    return wanted if wants_spares(state) else 0


def may_start(state: PoolState) -> int:
    return state.spec.maximum - state.holding()


def may_boot(broker: Broker, state: PoolState) -> int:
    booting = sum(server.stage == Stage.BOOTING for server in state.present())
    unready, has_failed = len(state.coming_spares()), bool(state.pool.failures)
    parallel = broker.conf.gpu_broker.parallel_boots
    return pool_rules.boots_allowed(parallel, booting, unready, has_failed)


def discard_unfit(state: PoolState) -> None:
    """Give up the spares that no user should get."""
    spares = state.spares()
    current = boot_settings_hash(state.spec) if spares else ""
    for server in spares:
        if server.stage not in _SOUND:
            deletion.discard(state, server, f"it is {server.stage}")
        elif server.boot_settings_hash != current:
            deletion.discard(state, server, "the pool's image or other settings have changed")


def restart_in_place(state: PoolState) -> None:
    """Wake the desktops that were asked for and still have their GPU, which needs no plan."""
    for lease in state.leases:
        stage = lease.server.stage if lease.server else None
        if lease.server and lease.queued_at is not None and stage in (Stage.STOPPED, Stage.BROKEN):
            lease.server.move_to(Stage.WAKING, state.now)


def carry_out(
    broker: Broker, state: PoolState, actions: Sequence[Action], halted: bool
) -> list[Server]:
    """Record those of the plan's actions that still hold, and return their servers."""
    changed = []
    for action in actions:
        server = state.server(action.claim.id)
        if action.verb is Verb.DELETE:
            is_surplus = len(state.spares()) > spares_wanted(state)
            is_given_up = is_surplus or (action.reason != action.claim.reason and state.queue())
            if server is not None and server in state.spares() and is_given_up and not halted:
                deletion.discard(state, server, action.reason.text)
                changed.append(server)
        elif server is None:
            missing = spares_wanted(state) - len(state.spares())
            count = min(action.count, missing, may_start(state), may_boot(broker, state))
            for _ in range(count if state.pool.retry_at <= state.now else 0):
                changed.append(_boot(broker, state, action.claim.rank is Rank.USER))
        elif server.stage == Stage.SHELVED and state.lease_of(server) in state.queue():
            server.move_to(Stage.WAKING, state.now)
            changed.append(server)
    return changed


def note_wait(state: PoolState, halted_by: str | None, lacks_gpus: bool) -> None:
    """Record what the pool waits for, and whether it has more or fewer servers than it wants."""
    pool, spares, queue = state.pool, len(state.spares()), state.queue()
    missing = spares_wanted(state) - spares
    wanting = missing > 0 or any(lease.server for lease in queue)
    if pool.has_users:
        pool.waiting_for = "project-has-users"
    elif halted_by is not None:
        pool.waiting_for = halted_by if missing > 0 else None
    elif wanting and lacks_gpus:
        pool.waiting_for = "no-gpu"
    elif not (pool.failures and (wanting or state.coming_spares())):  # Else the failure names it.
        is_unserved = len(queue) > spares + max(missing, 0)
        is_full = may_start(state) <= 0 and state.counts().in_use + len(queue) > state.spec.maximum
        pool.waiting_for = "maximum" if is_unserved and is_full else None
    state.needs_plan = wanting or missing < 0


def _boot(broker: Broker, state: PoolState, for_user: bool) -> Server:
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
        sleeps_in_place=False,
    )
    server.move_to(Stage.BOOTING, state.now)
    reason = f"{state.counts().queued} waiting" if for_user else "a spare is wanted"
    state.session.add(server)
    state.servers.append(server)
    state.record("boot", state.label(server), reason)
    return server
