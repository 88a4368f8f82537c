"""What users do with their desktops. None of it waits for Nova."""

from __future__ import annotations

import contextlib
from typing import Iterator

from sqlalchemy import delete

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Deletion, Lease, Pool, Server, Stage
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.pools import deletion
from nova_gpu.broker.pools.roster import Roster, locked
from nova_gpu.errors import Refusal
from nova_gpu.model.pool import PERSONAL, PoolSpec

_CAN_START = (Stage.SHELVING, Stage.SHELVED, Stage.STOPPED, Stage.BROKEN)


def not_found() -> Refusal:
    return Refusal(404, "no-such-desktop", "you have no such desktop")


def is_entitled(caller: Caller, spec: PoolSpec) -> bool:
    return spec.entitles(caller.project_id if caller.member else "", caller.roles)


def check_access(caller: Caller, lease: Lease, pool: Pool | None) -> None:
    """Having a desktop is not enough: the grounds on which it was given must still hold."""
    if pool is None or pool.recovered:
        allowed = caller.project_id == lease.project_id and caller.member
    else:
        allowed = is_entitled(caller, pool.spec)
    if caller.user_id != lease.user_id or not allowed:
        raise Refusal(403, "not-entitled", "your present project and roles give no access to it")


def request(db: Database, caller: Caller, pool_id: str) -> str:
    """At the limit this gives the user's latest desktop again, so a second click does no harm."""
    with locked(db, pool_id) as roster:
        if not is_entitled(caller, roster.spec):
            raise Refusal(403, "not-entitled", f"{roster.spec.name} is not open to you")
        if roster.pool.closing:
            raise Refusal(409, "pool-closed", f"{roster.spec.name} is closing")
        own = [lease for lease in roster.leases if lease.user_id == caller.user_id]
        for lease in [lease for lease in own if lease.ended]:
            own.remove(lease)
            roster.forget(lease)
        if len(own) >= roster.spec.per_user:
            lease = max(own, key=lambda each: each.created_at)
            _start(roster, lease, caller)
            return lease.id
        lease = roster.add_lease(caller.user_id, caller.user_name, caller.project_id)
        roster.enqueue(lease)
        roster.record("request", lease.id, "", caller.user_name)
        roster.serve_queue()
        return lease.id


def start(db: Database, caller: Caller, stale: Lease, restart: bool = False) -> None:
    with _current(db, stale) as (roster, lease):
        check_access(caller, lease, roster.pool)
        if restart and lease.server and lease.server.stage in (Stage.READY, Stage.STARTING):
            lease.server.move_to(Stage.BROKEN, roster.now)
        _start(roster, lease, caller)


def extend(db: Database, caller: Caller, stale: Lease) -> None:
    with _current(db, stale) as (roster, lease):
        check_access(caller, lease, roster.pool)
        if lease.ends_at is None or lease.ended:
            raise Refusal(409, "no-end-date", "this desktop has no end date")
        if lease.extensions >= roster.spec.extensions:
            raise Refusal(409, "no-extension-left", "this loan cannot be extended again")
        lease.ends_at = max(lease.ends_at, roster.now) + roster.spec.extension_minutes * 60
        lease.extensions += 1
        lease.warned_at = lease.warned_of = None
        roster.record("extend", lease.id, f"extension {lease.extensions}", caller.user_name)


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
    with _current(db, stale) as (roster, lease):
        if not (is_operator or lease.ended):
            check_access(caller, lease, roster.pool)
        server, is_own = lease.server, caller.user_id == lease.user_id
        if server is None or server.stage == Stage.ASSIGNING:
            if server is not None:
                deletion.discard(roster, server, f"{lease.user_name} no longer waits for it")
            if not lease.ended:
                roster.record("release", lease.id, f"it was {lease.user_name}'s", caller.user_name)
        elif not destroy and (roster.spec.kind == PERSONAL or not _is_up(lease, server)):
            why = f"it sleeps, and is still {lease.user_name}'s"
            roster.record("release", roster.label(server), why, caller.user_name)
            roster.put_to_sleep(lease)
            return
        else:
            reason = Deletion.RELEASED if is_own and not destroy else Deletion.DESTROYED
            deletion.destroy(roster, lease, reason, "on request", caller.user_name)
        roster.end(lease, lease.ended or "revoked")
        if is_own:
            roster.forget(lease)


def _is_up(lease: Lease, server: Server) -> bool:
    is_settled = server.stage in (Stage.READY, Stage.STOPPED, Stage.BROKEN)
    return is_settled and lease.queued_at is None and not server.sleeps_in_place


def _start(roster: Roster, lease: Lease, caller: Caller) -> None:
    lease.last_seen_at = max(lease.last_seen_at, roster.now)
    if lease.server is not None and lease.server.stage in _CAN_START and lease.queued_at is None:
        roster.enqueue(lease)
        lease.server.probed_at = 0
        lease.server.clear_date()
        roster.record("start", roster.label(lease.server), lease.server.stage, caller.user_name)


@contextlib.contextmanager
def _current(db: Database, stale: Lease) -> Iterator[tuple[Roster, Lease]]:
    if stale.pool_id is None:
        raise Refusal(409, "not-pooled", "you booted this server yourself; manage it through Nova")
    with locked(db, stale.pool_id) as roster:
        lease = next((lease for lease in roster.leases if lease.id == stale.id), None)
        if lease is None:
            raise not_found()
        yield roster, lease
