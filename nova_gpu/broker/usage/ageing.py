"""Replace old days of servers' hours with months, and old months with years."""

from __future__ import annotations

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.usage_tables import DAY, MONTH, YEAR, ServerUsage
from nova_gpu.broker.usage import charges, totals


def add_up(session: Session, days_from: str, months_from: str) -> None:
    """Add up the oldest month, and the oldest year, that ended before these days."""
    _add_up(session, DAY, MONTH, days_from, totals.KEY)
    # Servers come and go without end, so a year keeps only whose they were.
    _add_up(session, MONTH, YEAR, months_from, ("project_id", "user_id", "model"))


def _add_up(session: Session, part: str, span: str, kept_from: str, keys: tuple[str, ...]) -> None:
    oldest = session.scalar(select(func.min(ServerUsage.day)).where(ServerUsage.span == part))
    if oldest is None:
        return
    first, last = totals.bounds_of(span, oldest)
    if last < kept_from:
        parts = ServerUsage.span == part, ServerUsage.day.between(first, last)
        charges.add(session, span, first, totals.sums(session, keys, *parts))
        session.connection().execute(delete(ServerUsage).where(*parts))
