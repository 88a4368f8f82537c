"""Keep a pool's records in step with what a drain does to its servers."""

from __future__ import annotations

import contextlib
from typing import Iterator, NamedTuple

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Lease, Server, Stage
from nova_gpu.broker.pools import deletion, sizing
from nova_gpu.broker.pools.state import PoolState, lock_pool

# A desktop that sleeps for this gets no date of deletion, since it will be woken again.
MAINTENANCE = "maintenance"


class Pooled(NamedTuple):
    """A pool's server as it was read."""

    state: PoolState
    row: Server
    lease: Lease | None

    @property
    def is_spare(self) -> bool:
        """Nobody's disk is on it, or it is being deleted already."""
        return not self.row.used or self.row.stage == Stage.DELETING

    @property
    def is_wanted_back(self) -> bool:
        lease, state = self.lease, self.state
        if lease is None or state.pool.closing:
            return False
        return not (state.spec.destroy_at_end and (lease.ends_at or float("inf")) <= state.now)

    @property
    def may_wake(self) -> bool:
        """One whose user has asked for it is woken by its pool."""
        is_asleep = self.row.stage == Stage.SHELVED and self.lease and not self.lease.queued_at
        return bool(is_asleep) and sizing.may_start(self.state) > 0


def discard(db: Database, spare: Pooled, why: str) -> None:
    with _current(db, spare) as now:
        if now and now.row in now.state.spares():
            deletion.discard(now.state, now.row, why)


def was_restarted(db: Database, desktop: Pooled) -> None:
    """Its user is let in again once its display answers."""
    with _current(db, desktop) as now:
        if now and now.row.stage == Stage.READY:
            now.row.move_to(Stage.STARTING, now.state.now)


def is_being_shelved(db: Database, desktop: Pooled, was_off: bool) -> None:
    with _current(db, desktop) as now:
        if now and now.lease and now.row.stage not in (Stage.DELETING, Stage.ASSIGNING):
            now.state.put_to_sleep(now.lease)
            now.row.asked_at = now.state.now
            now.lease.slept_for = None if was_off else MAINTENANCE


def begin_wake(db: Database, desktop: Pooled) -> bool:
    """Note that it is about to be unshelved, or return False if it may not be."""
    with _current(db, desktop) as now:
        if not (now and now.may_wake):
            return False
        now.row.move_to(Stage.WAKING, now.state.now)
        now.row.asked_at = now.state.now
        return True


@contextlib.contextmanager
def _current(db: Database, stale: Pooled) -> Iterator[Pooled | None]:
    with lock_pool(db, stale.state.pool.id) as state:
        row = state.server(stale.row.id)
        yield Pooled(state, row, state.lease_of(row)) if row else None
