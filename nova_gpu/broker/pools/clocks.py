"""Keep the time in which users could not act from counting against them."""

from __future__ import annotations

from typing import Collection

from nova_gpu.broker.db.tables import Lease
from nova_gpu.broker.pools.locking import LockedPool

# A pass may come this much later than its interval, and all the time still counts.
_LATE_S = 60
# After a break of this length a user gets the whole warning again.
_LONG_BREAK_S = 300


def advance(locked_pool: LockedPool, interval_s: float, stopped: Collection[Lease]) -> None:
    """Put every deadline off by the time that does not count since the last pass.

    For the `stopped` leases that is all of it. For the others it is the time in which no pass
    ran: the broker or Nova was down, the clock jumped, or the database is from a backup.
    """
    last, locked_pool.pool.counted_at = locked_pool.pool.counted_at, locked_pool.now
    passed_s = 0.0 if last is None else max(locked_pool.now - last, 0)
    missed_s = max(passed_s - interval_s - _LATE_S, 0)
    for lease in locked_pool.leases:
        if lease in stopped or missed_s >= _LONG_BREAK_S:
            lease.warned_at = lease.warned_of = None
        lost_s = passed_s if lease in stopped else missed_s
        if lost_s and not lease.ended:
            _put_off(lease, lost_s, locked_pool.now)


def _put_off(lease: Lease, seconds: float, now: float) -> None:
    lease.last_seen_at = min(lease.last_seen_at + seconds, max(lease.last_seen_at, now))
    if lease.ends_at is not None:
        lease.ends_at += seconds
    if lease.warned_at is not None:
        lease.warned_at += seconds
    if lease.server is not None and lease.server.delete_at is not None:
        lease.server.delete_at += seconds
