"""Sum the hours of servers over a range of days."""

from __future__ import annotations

import calendar
from typing import Any, Sequence

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.usage_tables import DAY, MONTH, YEAR, ServerUsage
from nova_gpu.broker.usage.charges import Charge
from nova_gpu.errors import UsageError

KEY = ("project_id", "user_id", "server_id", "model")

_DAY_LENGTH = len("2027-01-31")


def between(
    session: Session, keys: Sequence[str], since: str, until: str, project_id: str | None = None
) -> list[Charge]:
    """Return the sums by these keys, of one project or of all. Both days are included."""
    for span in (YEAR, MONTH):
        for end, day in enumerate((since, until)):
            bounds = bounds_of(span, day)
            kept = select(ServerUsage.day).filter_by(span=span, day=bounds[0]).limit(1)
            if day != bounds[end] and session.scalar(kept):
                raise UsageError(
                    f"usage from {bounds[0]} to {bounds[1]} is kept as one sum; "
                    f"ask for the whole {span}"
                )
    # Naming the spans lets the primary key serve the range.
    spans = ServerUsage.span.in_((DAY, MONTH, YEAR))
    where: list[ColumnElement[bool]] = [spans, ServerUsage.day.between(since, until)]
    if project_id is not None:
        where.append(ServerUsage.project_id == project_id)
    return sums(session, keys, *where)


def sums(session: Session, keys: Sequence[str], *where: ColumnElement[bool]) -> list[Charge]:
    """Return one sum for each value of the keys, with the latest names. Other keys are empty."""
    grouped = [getattr(ServerUsage, key) for key in keys]
    names = [key.replace("_id", "_name") for key in keys if key in ("user_id", "server_id")]
    latest = [_latest(getattr(ServerUsage, name)).label(name) for name in names]
    seconds = [func.sum(getattr(ServerUsage, name)).label(name) for name in Charge._fields[-3:]]
    query = select(*grouped, *latest, *seconds).where(*where).group_by(*grouped).order_by(*grouped)
    empty: dict[str, Any] = dict.fromkeys(Charge._fields, "")
    return [Charge(**{**empty, **row._asdict()}) for row in session.execute(query)]


def bounds_of(span: str, day: str) -> tuple[str, str]:
    """Return the first and the last day of the month or the year that has this day."""
    if span == YEAR:
        return f"{day[:4]}-01-01", f"{day[:4]}-12-31"
    return f"{day[:7]}-01", f"{day[:7]}-{calendar.monthrange(int(day[:4]), int(day[5:7]))[1]}"


def _latest(name: Any) -> ColumnElement[str]:
    """Return the name in the latest row that has one."""
    dated = func.nullif(ServerUsage.day + name, ServerUsage.day)
    return func.coalesce(func.substr(func.max(dated), _DAY_LENGTH + 1), "")
