"""Why a user waits for a desktop, and for how long they may."""

from __future__ import annotations

import math
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Lease, Server
from nova_gpu.broker.pools.state import NOT_IN_USE, PoolState
from nova_gpu.planner.inventory import MeasuredDurations


class Wait(NamedTuple):
    """One who has a GPU already has no `place`. `minutes` is None if nothing tells."""

    place: int | None = None
    reason: str | None = None
    minutes: int | None = None


def of(session: Session, state: PoolState) -> dict[str, Wait]:
    """Return the wait of each lease that waits, by its ID. `state` need hold no other lease."""
    boot_s = figures.get(session, figures.BOOT_S, state.spec.name) or MeasuredDurations.boot_s
    found = {e.id: Wait(minutes=_minutes(boot_s)) for e in state.leases if e.queued_at is not None}
    queue, reason = state.queue(), state.pool.waiting_for
    # Spares and desktops on their way out count against the maximum, but are nobody's seat.
    ends = _ends_of_loans(session, state) if queue else []
    for place, lease in enumerate(queue, 1):
        must_leave = len(ends) + place - state.spec.maximum
        if reason not in (None, "maximum"):
            found[lease.id] = Wait(place, reason)
        elif must_leave <= 0:
            found[lease.id] = Wait(place, None, _minutes(boot_s))
        else:
            free_at = ends[must_leave - 1] if must_leave <= len(ends) else math.inf
            found[lease.id] = Wait(place, "maximum", _minutes(max(free_at - state.now, 0) + boot_s))
    return found


def _ends_of_loans(session: Session, state: PoolState) -> list[float]:
    """Return when each seat that is in use is due back, the earliest first."""
    in_use = Server.stage.not_in([stage.value for stage in NOT_IN_USE])
    seats = select(Lease.ends_at).join(Lease.server)
    ends = session.scalars(
        seats.where(Lease.pool_id == state.pool.id, in_use, Server.missing_since.is_(None))
    )
    return sorted(math.inf if at is None else at for at in ends)


def _minutes(seconds: float) -> int | None:
    return max(math.ceil(seconds / 60), 1) if math.isfinite(seconds) else None
