"""Warn users, put their desktops to sleep, and delete those that have slept past their date."""

from __future__ import annotations

from typing import Any, Collection, Mapping

from nova_gpu.broker import marks
from nova_gpu.broker.db.tables import Deletion, Lease, Pool, Server, Stage
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import deletion
from nova_gpu.broker.pools.state import PoolState
from nova_gpu.planner import pool_rules
from nova_gpu.planner.pool_rules import Deadline
from nova_gpu.planner.pool_spec import FLOATING, PoolSpec

# Or each who gave up would be given a GPU, ahead of those who still wait.
QUEUE_PATIENCE_S = 15 * 60

_AT_REST = (Stage.SHELVING, Stage.SHELVED)


def notice(pool: Pool, lease: Lease) -> dict[str, Any] | None:
    """Return what the lease's user has been told will happen, and when."""
    if lease.server is not None and lease.server.delete_at is not None:
        return {"reason": _why_dated(pool), "action": "destroy", "at": lease.server.delete_at}
    due = _deadline(pool, pool.spec, lease)
    if due is None or lease.warned_at is None or lease.warned_of != due.warning:
        return None
    at = pool_rules.earliest_action(pool.spec, due, lease.warned_at)
    return {"reason": due.reason, "action": "shelve", "at": at}


def run(
    state: PoolState,
    leases: Collection[Lease],
    nova_servers: Mapping[str, NovaServer],
    marked: Collection[Lease],
) -> list[dict[str, Any]]:
    """Return the warnings that were given just now.

    `leases` are those whose clocks run. For the `marked`, Nova's mark agrees with our record.
    """
    for lease in state.queue():
        if lease in leases and state.now - lease.last_seen_at > QUEUE_PATIENCE_S:
            state.record("unqueue", lease.user_name, "nobody is watching this place in the queue")
            lease.queued_at = None
            if lease.server is None:
                state.end(lease, "left-queue")
    warned = []
    for lease in leases:
        server = lease.server
        if server is None:
            continue
        if _is_asleep(server, nova_servers[server.id]):
            is_new = _keep_date(state, lease, server, lease in marked)
        else:
            server.clear_date()
            if lease.slept_for and server.stage == Stage.READY:
                lease.slept_for = None
            is_new = _keep_deadline(state, lease, server, nova_servers[server.id])
        if is_new:
            whose = {"desktop": lease.id, "user_id": lease.user_id, "user_name": lease.user_name}
            warned.append({**whose, "pool": state.spec.name, **(notice(state.pool, lease) or {})})
    return warned


def _deadline(pool: Pool, spec: PoolSpec, lease: Lease) -> Deadline | None:
    if lease.server is None or lease.server.stage in _AT_REST or lease.queued_at is not None:
        return None
    if pool.closing:
        return Deadline(lease.ends_at or 0, "pool-closed")
    return pool_rules.deadline(spec, lease.ends_at, lease.last_seen_at)


def _keep_deadline(state: PoolState, lease: Lease, server: Server, nova_server: NovaServer) -> bool:
    """Return whether its user was warned just now."""
    due = (
        _deadline(state.pool, state.spec, lease)
        if nova_server.is_running or nova_server.is_off
        else None
    )
    if due is None or state.now < due.at - state.spec.warning_minutes * 60:
        lease.warned_at = lease.warned_of = None
    elif lease.warned_at is None or lease.warned_of != due.warning:
        lease.warned_at, lease.warned_of = state.now, due.warning
        state.record("warn", lease.user_name, due.warning)
        return True
    elif state.now >= pool_rules.earliest_action(state.spec, due, lease.warned_at):
        state.record("shelve", state.label(server), f"{due.reason}; it is {lease.user_name}'s")
        state.put_to_sleep(lease)
        lease.slept_for = due.reason
    return False


def _is_asleep(server: Server, nova_server: NovaServer) -> bool:
    if nova_server.task is not None or nova_server.is_running:
        return False
    in_place = server.stage == Stage.STOPPED and server.sleeps_in_place
    return in_place or server.stage == Stage.SHELVED


def _keep_date(state: PoolState, lease: Lease, server: Server, is_marked: bool) -> bool:
    """Return whether it was given its date just now.

    A date holds only while Nova's mark names the same sleep. So a date from a backup cannot
    delete a desktop that has been used since.
    """
    if lease.queued_at is not None or not _is_dated(state, lease):
        server.clear_date()
    elif server.sleep_id is None:
        server.sleep_id = marks.new_sleep_id()
    elif not is_marked:
        pass
    elif server.delete_at is None:
        server.delete_at = state.now + state.spec.keep_days * 86400
        state.record("warn", lease.user_name, f"destroy: {_why_dated(state.pool)}")
        return True
    elif state.now >= server.delete_at:
        reason = _why_dated(state.pool)
        deletion.destroy(state, lease, Deletion.EXPIRED, f"it slept past its date ({reason})")
        state.end(lease, reason)
    return False


def _is_dated(state: PoolState, lease: Lease) -> bool:
    if state.pool.closing:
        return True
    if state.spec.kind == FLOATING:
        # One that a drain has shelved is woken again when its host returns.
        return not state.pool.recovered and lease.slept_for != "maintenance"
    has_ended = lease.ends_at is not None and lease.ends_at <= state.now
    return state.spec.destroy_at_end and has_ended


def _why_dated(pool: Pool) -> str:
    if pool.closing:
        return "pool-closed"
    return "idle" if pool.spec.kind == FLOATING else "loan-ended"
