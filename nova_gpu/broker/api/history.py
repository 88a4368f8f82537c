"""/v1/history"""

from __future__ import annotations

from typing import Any, Mapping

from sqlalchemy import func, literal_column, select

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.history_tables import (
    HALF_HOUR_S,
    HOLDERS,
    LOGINS,
    PEAKS,
    REFUSALS,
    SUMS,
    HalfHour,
)
from nova_gpu.errors import UsageError
from nova_gpu.model.times import timestamp, zoned_seconds

# Each period's step in seconds, and how many steps it has.
PERIODS = {"day": (HALF_HOUR_S, 48), "week": (3 * 3600, 56), "term": (86400, 18 * 7)}
MEANS = ("slots", *HOLDERS)
COUNTS = (*LOGINS, *REFUSALS, "most_queued", "most_in_line")


def index(call: Call) -> Any:
    """Give use, waits and refusals, oldest first. What was not recorded is null."""
    period = call.query.get("period", "day")
    if period not in PERIODS:
        raise UsageError(f"period must be one of {', '.join(PERIODS)}")
    step_s, steps = PERIODS[period]
    until = call.query.get("until")
    last = int(call.broker.db.clock() if until is None else zoned_seconds(until, "until"))
    starts = [(last // step_s - back) * step_s for back in reversed(range(steps))]
    query = select(
        (HalfHour.start - HalfHour.start % step_s).label("step"),
        *(func.sum(getattr(HalfHour, name)).label(name) for name in SUMS),
        *(func.max(getattr(HalfHour, name)).label(name) for name in PEAKS),
    )
    query = query.where(HalfHour.start >= starts[0], HalfHour.start < starts[-1] + step_s)
    with call.broker.db.reading() as session:
        rows = session.execute(query.group_by(literal_column("step")))
        found = {row.step: row._asdict() for row in rows}
    return {
        "period": period,
        "step_seconds": step_s,
        "history": [{"start": timestamp(at), **_view(found.get(at, {}))} for at in starts],
    }


def _view(row: Mapping[str, Any]) -> dict[str, Any]:
    readings, logins = row.get("readings"), sum(row.get(name, 0) for name in LOGINS)
    return {
        **{name: round(row[name] / readings, 1) if readings else None for name in MEANS},
        "most_in_use": int(row["most_in_use"]) if readings else None,
        **{name: int(row[name]) if row else None for name in COUNTS},
        "mean_wait_seconds": round(row["wait_s"] / logins, 1) if logins else None,
    }
