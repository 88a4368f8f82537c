"""What users do with their desktops. None of it waits for Nova."""

from __future__ import annotations

import contextlib
from typing import Iterator

from sqlalchemy import delete

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Deletion, Lease, Pool, Server, Stage
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.pools import deletion
from nova_gpu.broker.pools.locking import LockedPool, lock_pool
from nova_gpu.errors import ApiError
from nova_gpu.planner.pool_spec import PERSONAL, PoolSpec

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


def request(db: Database, caller: Caller, pool_id: str) -> str:
    """At the limit this gives the user's latest desktop again, so a second click does no harm."""
    with lock_pool(db, pool_id) as locked_pool:
        if not is_entitled(caller, locked_pool.spec):
            raise ApiError(403, "not-entitled", f"{locked_pool.spec.name} is not open to you")
        if locked_pool.pool.closing:
            raise ApiError(409, "pool-closed", f"{locked_pool.spec.name} is closing")
        own = [lease for lease in locked_pool.leases if lease.user_id == caller.user_id]
        for lease in [lease for lease in own if lease.ended]:
            own.remove(lease)
            locked_pool.forget(lease)
        if len(own) >= locked_pool.spec.per_user:
            lease = max(own, key=lambda each: each.created_at)
            _start(locked_pool, lease, caller)
            return lease.id
        lease = locked_pool.add_lease(caller.user_id, caller.user_name, caller.project_id)
        locked_pool.enqueue(lease)
        locked_pool.record("request", lease.id, "", caller.user_name)
        locked_pool.serve_queue()
        return lease.id


def start(db: Database, caller: Caller, stale: Lease, restart: bool = False) -> None:
    with _current(db, stale) as (locked_pool, lease):
        check_access(caller, lease, locked_pool.pool)
        if restart and lease.server and lease.server.stage in (Stage.READY, Stage.STARTING):
            lease.server.move_to(Stage.BROKEN, locked_pool.now)
        _start(locked_pool, lease, caller)


def extend(db: Database, caller: Caller, stale: Lease) -> None:
    with _current(db, stale) as (locked_pool, lease):
        check_access(caller, lease, locked_pool.pool)
        if lease.ends_at is None or lease.ended:
            raise ApiError(409, "no-end-date", "this desktop has no end date")
        if lease.extensions >= locked_pool.spec.extensions:
            raise ApiError(409, "no-extension-left", "this loan cannot be extended again")
        lease.ends_at = (
            max(lease.ends_at, locked_pool.now) + locked_pool.spec.extension_minutes * 60
        )
        lease.extensions += 1
        lease.warned_at = lease.warned_of = None
        locked_pool.record("extend", lease.id, f"extension {lease.extensions}", caller.user_name)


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
    with _current(db, stale) as (locked_pool, lease):
        if not (is_operator or lease.ended):
            check_access(caller, lease, locked_pool.pool)
        server, is_own = lease.server, caller.user_id == lease.user_id
        if server is None or server.stage == Stage.ASSIGNING:
            if server is not None:
                deletion.discard(locked_pool, server, f"{lease.user_name} no longer waits for it")
            if not lease.ended:
                locked_pool.record(
                    "release", lease.id, f"it was {lease.user_name}'s", caller.user_name
                )
        elif not destroy and (locked_pool.spec.kind == PERSONAL or not _is_up(lease, server)):
            why = f"it sleeps, and is still {lease.user_name}'s"
            locked_pool.record("release", locked_pool.label(server), why, caller.user_name)
            locked_pool.put_to_sleep(lease)
            return
        else:
            reason = Deletion.RELEASED if is_own and not destroy else Deletion.DESTROYED
            deletion.destroy(locked_pool, lease, reason, "on request", caller.user_name)
        locked_pool.end(lease, lease.ended or "revoked")
        if is_own:
            locked_pool.forget(lease)


def _is_up(lease: Lease, server: Server) -> bool:
    is_settled = server.stage in (Stage.READY, Stage.STOPPED, Stage.BROKEN)
    return is_settled and lease.queued_at is None and not server.sleeps_in_place


def _start(locked_pool: LockedPool, lease: Lease, caller: Caller) -> None:
    lease.last_seen_at = max(lease.last_seen_at, locked_pool.now)
    if lease.server is not None and lease.server.stage in _CAN_START and lease.queued_at is None:
        locked_pool.enqueue(lease)
        lease.server.probed_at = 0
        lease.server.clear_date()
        locked_pool.record(
            "start", locked_pool.label(lease.server), lease.server.stage, caller.user_name
        )


@contextlib.contextmanager
def _current(db: Database, stale: Lease) -> Iterator[tuple[LockedPool, Lease]]:
    if stale.pool_id is None:
        raise ApiError(409, "not-pooled", "you booted this server yourself; manage it through Nova")
    with lock_pool(db, stale.pool_id) as locked_pool:
        lease = next((lease for lease in locked_pool.leases if lease.id == stale.id), None)
        if lease is None:
            raise not_found()
        yield locked_pool, lease
