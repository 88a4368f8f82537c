"""Delete the rows that have served their purpose."""

from __future__ import annotations

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Event, Lease, SignOut, Ticket, Usage
from nova_gpu.broker.usage import ageing

_ENDED_KEPT_S = 7 * 86400
_EVENTS_BEFORE_TRUST = 1000
_USAGE_DAYS_KEPT = 3 * 366
_SERVER_DAYS_KEPT = 92


def run(db: Database, event_days: int) -> None:
    now = db.clock()
    with db.transaction() as session:
        session.execute(delete(Ticket).where(Ticket.expires_at < now))
        session.execute(delete(SignOut).where(SignOut.at < now - _ENDED_KEPT_S))
        # Age is counted from an earlier event, so that a clock that jumps ahead purges nothing.
        newest_first = select(Event.at).order_by(Event.id.desc())
        earlier = session.scalar(newest_first.offset(_EVENTS_BEFORE_TRUST).limit(1))
        if earlier is not None:
            session.execute(delete(Event).where(Event.at < min(earlier, now) - event_days * 86400))
        forgotten = Lease.ended.is_not(None) & (Lease.last_seen_at < now - _ENDED_KEPT_S)
        for lease_id in session.scalars(select(Lease.id).where(forgotten)).all():
            session.execute(delete(Lease).where(Lease.id == lease_id))
        _add_up_old_usage(session)
        ageing.add_up(session, _oldest_of(session, _SERVER_DAYS_KEPT), usage_by_day_from(session))


def usage_by_day_from(session: Session) -> str:
    """Return the first day of usage that is kept by day. Only whole years are kept before it."""
    return f"{_oldest_of(session, _USAGE_DAYS_KEPT)[:4]}-01-01"


def _oldest_of(session: Session, latest_days: int) -> str:
    # Recorded days are counted, so that a clock that jumps ahead merges nothing.
    days = select(Usage.day).distinct().order_by(Usage.day.desc())
    return session.scalar(days.offset(latest_days - 1).limit(1)) or "0001-01-01"


def _add_up_old_usage(session: Session) -> None:
    """Replace the days of each old year with their sum, dated 1 January, so no total is lost."""
    old = (Usage.day < usage_by_day_from(session)) & ~Usage.day.endswith("-01-01")
    key = func.substr(Usage.day, 1, 4).label("year"), Usage.project_id, Usage.priority
    sums = select(*key, func.sum(Usage.gpu_seconds), func.sum(Usage.slot_seconds))
    for year, project_id, priority, gpu_s, slot_s in session.execute(
        sums.where(old).group_by(*key)
    ).all():
        first = {"day": f"{year}-01-01", "project_id": project_id, "priority": priority}
        row = session.get(Usage, first) or Usage(**first, gpu_seconds=0, slot_seconds=0)
        row.gpu_seconds += gpu_s
        row.slot_seconds += slot_s
        session.add(row)
    session.execute(delete(Usage).where(old))
