"""Keep the time in which users could not act from counting against them."""

from __future__ import annotations

from typing import Collection

from nova_gpu.broker.db.tables import Lease
from nova_gpu.broker.pools.state import PoolState

# A pass may come this much later than its interval, and all the time still counts.
_LATE_S = 60
# After a break of this length a user gets the whole warning again.
_LONG_BREAK_S = 300


def advance(state: PoolState, interval_s: float, stopped: Collection[Lease]) -> None:
    """Put every deadline off by the time that does not count since the last pass.

    For the `stopped` leases that is all of it. For the others it is the time in which no pass
    ran: the broker or Nova was down, the clock jumped, or the database is from a backup.
    """
    last = state.pool.counted_at
    if state.is_locked:  # The loop notes this for all idle pools at once.
        state.pool.counted_at = state.now
    if last is not None and last - state.now > _LATE_S:
        _set_back(state, last - state.now)
    passed_s = 0.0 if last is None else max(state.now - last, 0)
    missed_s = max(passed_s - interval_s - _LATE_S, 0)
    for lease in state.leases:
        if lease in stopped or missed_s >= _LONG_BREAK_S:
            lease.warned_at = lease.warned_of = None
        lost_s = passed_s if lease in stopped else missed_s
        if lost_s and not lease.ended:
            _put_off(lease, lost_s, state.now)


def _set_back(state: PoolState, seconds: float) -> None:
    """Move the broker's own timers back with the clock. Users keep the time that they gain."""
    state.record("notice", state.pool.name, f"the clock has gone back by {seconds:.0f} s")
    state.pool.retry_at = max(state.pool.retry_at - seconds, 0)
    for server in state.servers:
        for name in ("changed_at", "asked_at", "probed_at", "missing_since"):
            if (getattr(server, name) or 0) > state.now:
                setattr(server, name, getattr(server, name) - seconds)


def _put_off(lease: Lease, seconds: float, now: float) -> None:
    lease.last_seen_at = min(lease.last_seen_at + seconds, max(lease.last_seen_at, now))
    if lease.ends_at is not None:
        lease.ends_at += seconds
    if lease.warned_at is not None:
        lease.warned_at += seconds
    if lease.server is not None and lease.server.delete_at is not None:
        lease.server.delete_at += seconds
