"""Acts on another user's desktop. The caller's right to them has been checked."""

from __future__ import annotations

import contextlib
from typing import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Lease, Pool, Stage
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.pools import leases
from nova_gpu.broker.pools.state import PoolState, lock_pool
from nova_gpu.errors import ApiError


def not_found() -> ApiError:
    return ApiError(
        404, "no-such-desktop", "there is no such desktop; its user may have released it"
    )


def restart(db: Database, caller: Caller, stale: Lease) -> None:
    with _with_server(db, caller, stale, "restart") as (state, lease):
        leases.bring_back(state, lease, restart=True)


def wake(db: Database, caller: Caller, stale: Lease) -> None:
    """Bring it back if it is asleep, off or broken. In any case its idle time starts anew."""
    with _with_server(db, caller, stale, "wake") as (state, lease):
        leases.bring_back(state, lease)


def extend(db: Database, caller: Caller, stale: Lease, minutes: int | None = None) -> None:
    """Lengthen the loan. That neither needs nor uses up one of its user's own extensions."""
    if stale.user_id == caller.user_id:
        raise ApiError(
            403,
            "own-desktop",
            "this is your own desktop; extend it from your list of desktops, or ask a colleague",
        )
    with _in_its_pool(db, stale) as (state, lease):
        if state.pool.closing:
            raise ApiError(409, "pool-closed", f"{state.spec.name} is closing; ask an operator")
        if lease.ends_at is None or lease.ended:
            raise ApiError(409, "no-end-date", "this desktop has no end date")
        minutes = minutes or state.spec.extension_minutes
        if not minutes:
            raise ApiError(409, "no-extension", "its pool has no extensions; give the minutes")
        lease.ends_at = max(lease.ends_at, state.now) + minutes * 60
        lease.warned_at = lease.warned_of = None
        why = f"by {minutes} minutes; it is {lease.user_name}'s"
        state.record("extend", lease.id, why, caller.user_name)


def disconnect(db: Database, caller: Caller, stale: Lease) -> None:
    """Have every broker end the connections that it has to the desktop now."""
    with locked(db, stale) as (session, lease):
        _check_has_server(lease)
        lease.disconnects = (lease.disconnects or 0) + 1
        record(db, session, caller, lease, "disconnect", f"it is {lease.user_name}'s")


@contextlib.contextmanager
def locked(db: Database, stale: Lease) -> Iterator[tuple[Session, Lease]]:
    """Lock one lease but not its pool, for a change that the loop has no part in."""
    with db.transaction() as session:
        lease = session.get(Lease, stale.id, with_for_update=True)
        if lease is None:
            raise not_found()
        yield session, lease


def record(
    db: Database, session: Session, caller: Caller, lease: Lease, action: str, reason: str
) -> None:
    pool = session.scalar(select(Pool.name).where(Pool.id == lease.pool_id))
    db.record(session, pool, action, lease.id, reason, caller.user_name)


@contextlib.contextmanager
def _with_server(
    db: Database, caller: Caller, stale: Lease, action: str
) -> Iterator[tuple[PoolState, Lease]]:
    with _in_its_pool(db, stale) as (state, lease):
        _check_has_server(lease)
        assert lease.server is not None
        why = f"it is {lease.user_name}'s, and was {lease.server.stage}"
        state.record(action, lease.id, why, caller.user_name)
        yield state, lease


def _check_has_server(lease: Lease) -> None:
    if lease.ended:
        raise ApiError(409, "ended", "this desktop is gone; its user can ask for a new one")
    if lease.server is None or lease.server.stage == Stage.ASSIGNING:
        raise ApiError(409, "not-ready", "its user is still in the queue, and has no server yet")


@contextlib.contextmanager
def _in_its_pool(db: Database, stale: Lease) -> Iterator[tuple[PoolState, Lease]]:
    if stale.pool_id is None:
        raise ApiError(
            409, "not-pooled", "its user booted this server, and manages it through Nova"
        )
    with lock_pool(db, stale.pool_id) as state:
        lease = next((lease for lease in state.leases if lease.id == stale.id), None)
        if lease is None:
            raise not_found()
        yield state, lease
