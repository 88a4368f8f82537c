"""What users do with their desktops. None of it waits for Nova."""

from __future__ import annotations

import contextlib
import itertools
from typing import Iterator

from sqlalchemy import delete, func, select

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Deletion, Event, Lease, Pool, Server, Stage
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.pools import deletion
from nova_gpu.broker.pools.state import PoolState, lock_pool
from nova_gpu.errors import ApiError
from nova_gpu.model.times import zoned_seconds
from nova_gpu.planner.pool_spec import PERSONAL, PoolSpec

_ABANDONED_S = 600
_CAN_START = (Stage.SHELVING, Stage.SHELVED, Stage.STOPPED, Stage.BROKEN)


def not_found() -> ApiError:
    return ApiError(404, "no-such-desktop", "you have no such desktop")


def is_entitled(caller: Caller, spec: PoolSpec) -> bool:
    return spec.entitles(caller.project_id if caller.member else "", caller.roles)


def check_access(caller: Caller, lease: Lease, pool: Pool | None) -> None:
    """Having a desktop is not enough: the grounds on which it was given must still hold."""
    if pool is None or pool.recovered:
        allowed = caller.project_id == lease.project_id and caller.member
    else:
        allowed = is_entitled(caller, pool.spec)
    if caller.user_id != lease.user_id or not allowed:
        raise ApiError(403, "not-entitled", "your present project and roles give no access to it")


def request(
    db: Database, caller: Caller, pool_id: str, most_abandoned: int, held: int | None = None
) -> str:
    """Return a new lease's ID, or that of the user's latest, so that a second click does no harm.

    They get their latest at the pool's limit, and if they have more than the `held` they know of.
    """
    with lock_pool(db, pool_id) as state:
        if not is_entitled(caller, state.spec):
            raise ApiError(403, "not-entitled", f"{state.spec.name} is not open to you")
        if state.pool.closing:
            raise ApiError(409, "pool-closed", f"{state.spec.name} is closing")
        own = [lease for lease in state.leases if lease.user_id == caller.user_id]
        for lease in [lease for lease in own if lease.ended]:
            own.remove(lease)
            state.forget(lease)
        if len(own) >= state.spec.per_user or (held is not None and len(own) > held):
            lease = max(own, key=lambda each: each.created_at)
            _start(state, lease, caller)
            return lease.id
        _check_rate(state, caller, own, most_abandoned)
        lease = state.add_lease(caller.user_id, caller.user_name, caller.project_id)
        lease.title = _free_title(state.spec.name, own)
        state.enqueue(lease)
        state.record("request", lease.id, "", caller.user_name)
        state.serve_queue()
        return lease.id


def start(db: Database, caller: Caller, stale: Lease, restart: bool = False) -> None:
    with _current(db, stale) as (state, lease):
        check_access(caller, lease, state.pool)
        _start(state, lease, caller, restart)


def extend(db: Database, caller: Caller, stale: Lease, seen_end: str | None = None) -> None:
    """A loan that now ends after `seen_end` has been extended already, and is left as it is."""
    with _current(db, stale) as (state, lease):
        check_access(caller, lease, state.pool)
        if lease.ends_at is None or lease.ended:
            raise ApiError(409, "no-end-date", "this desktop has no end date")
        if seen_end is not None and lease.ends_at >= zoned_seconds(seen_end, "ends_at") + 1:
            return
        if lease.extensions >= state.spec.extensions:
            raise ApiError(409, "no-extension-left", "this loan cannot be extended again")
        lease.ends_at = max(lease.ends_at, state.now) + state.spec.extension_minutes * 60
        lease.extensions += 1
        lease.warned_at = lease.warned_of = None
        state.record("extend", lease.id, f"extension {lease.extensions}", caller.user_name)


def release(
    db: Database, caller: Caller, stale: Lease, is_operator: bool, destroy: bool = False
) -> None:
    """Give the GPU back. Without `destroy`, only a floating desktop that is up loses its disk.

    So leaving the queue loses nothing, even if it is asked for twice.
    """
    if stale.ended and stale.pool_id is None:
        with db.transaction() as session:
            session.execute(delete(Lease).where(Lease.id == stale.id))
        return
    with _current(db, stale) as (state, lease):
        if not (is_operator or lease.ended):
            check_access(caller, lease, state.pool)
        server, is_own = lease.server, caller.user_id == lease.user_id
        if server is None or server.stage == Stage.ASSIGNING:
            if server is not None:
                deletion.discard(state, server, f"{lease.user_name} no longer waits for it")
            if not lease.ended:
                state.record("release", lease.id, f"it was {lease.user_name}'s", caller.user_name)
        elif not destroy and (state.spec.kind == PERSONAL or not _is_up(lease, server)):
            why = f"it sleeps, and is still {lease.user_name}'s"
            state.record("release", state.label(server), why, caller.user_name)
            state.put_to_sleep(lease)
            return
        else:
            reason = Deletion.RELEASED if is_own and not destroy else Deletion.DESTROYED
            deletion.destroy(state, lease, reason, "on request", caller.user_name)
        state.end(lease, lease.ended or "revoked")
        if is_own:
            state.forget(lease)


def _free_title(name: str, own: list[Lease]) -> str:
    titles = itertools.chain([name], (f"{name} {number}" for number in itertools.count(2)))
    return next(title for title in titles if all(lease.title != title for lease in own))


def _check_rate(state: PoolState, caller: Caller, own: list[Lease], most: int) -> None:
    since = state.now - _ABANDONED_S
    whose = (
        Event.action == "request",
        Event.pool == state.pool.name,
        Event.actor == caller.user_name,
    )
    recent = select(func.count()).where(Event.at.between(since, state.now), *whose)
    kept = sum(lease.created_at >= since for lease in own)
    if (state.session.scalar(recent) or 0) - kept >= most:
        raise ApiError(
            429,
            "too-many-requests",
            f"you have given up {most} desktops of {state.pool.name} in ten minutes; ask later",
        )


def _is_up(lease: Lease, server: Server) -> bool:
    is_settled = server.stage in (Stage.READY, Stage.STOPPED, Stage.BROKEN)
    return is_settled and lease.queued_at is None and not server.sleeps_in_place


def bring_back(state: PoolState, lease: Lease, restart: bool = False) -> bool:
    """Count the desktop as in use. Return whether it now waits to be woken or rebooted."""
    lease.last_seen_at = max(lease.last_seen_at, state.now)
    if restart and lease.server and lease.server.stage in (Stage.READY, Stage.STARTING):
        lease.server.move_to(Stage.BROKEN, state.now)
    if lease.server is None or lease.server.stage not in _CAN_START or lease.queued_at is not None:
        return False
    state.enqueue(lease)
    lease.server.probed_at = 0
    lease.server.clear_date()
    return True


def _start(state: PoolState, lease: Lease, caller: Caller, restart: bool = False) -> None:
    if bring_back(state, lease, restart) and lease.server is not None:
        state.record("start", state.label(lease.server), lease.server.stage, caller.user_name)


@contextlib.contextmanager
def _current(db: Database, stale: Lease) -> Iterator[tuple[PoolState, Lease]]:
    if stale.pool_id is None:
        raise ApiError(409, "not-pooled", "you booted this server yourself; manage it through Nova")
    with lock_pool(db, stale.pool_id) as state:
        lease = next((lease for lease in state.leases if lease.id == stale.id), None)
        if lease is None:
            raise not_found()
        yield state, lease
