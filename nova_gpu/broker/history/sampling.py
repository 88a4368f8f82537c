"""Add what the broker has counted since the last sample to the present half hour."""

from __future__ import annotations

import logging
from collections import Counter
from typing import Mapping

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.history_tables import HALF_HOUR_S, HOLDERS, LOGINS, PEAKS, SUMS, HalfHour
from nova_gpu.broker.db.tables import Event, Figure, Harvested, Lease, Server, Stage
from nova_gpu.broker.harvest import report
from nova_gpu.broker.history import refusals
from nova_gpu.broker.service import Broker
from nova_gpu.errors import CloudError
from nova_gpu.planner.jobs import Phase

LOG = logging.getLogger(__name__)

EVERY_S = 300
ROWS_KEPT = 400 * 48
# The figures that say how far the samples have come: in the events, in Nova, and in the logins.
_EVENT_ID, _SERVERS_AT, _LOGINS = "history_event_id", "history_servers_at", "history_logins"
# Nova's clock may be behind ours.
_OVERLAP_S = 60
# The longest wait of each kind of login.
_WAITS_S = dict(zip(LOGINS, (5, 60, float("inf"))))


def sample(broker: Broker) -> None:
    db, now = broker.db, broker.db.clock()
    with db.reading() as session:
        servers_at = figures.get(session, _SERVERS_AT) or now
    try:
        refused = refusals.find_servers(broker, min(servers_at, now) - _OVERLAP_S)
        servers_at = now
    except CloudError as error:
        LOG.warning("Cannot count the servers that Nova refused: %s", error)
        refused = []
    with db.transaction() as session:
        # With this lock, two leaders count nothing twice.
        counted = session.get(Figure, (_EVENT_ID, "", ""), with_for_update=True)
        refusals.record_servers(db, session, refused)
        last_id, logins = session.scalar(select(func.max(Event.id))) or 0, _new_logins(session)
        found = {**_use(session, now), **_waiting(session)}
        if counted is not None:  # What came before the first sample has no known time.
            found.update({**logins, **refusals.count(session, int(counted.value), last_id)})
        figures.put(session, _EVENT_ID, last_id)
        figures.put(session, _SERVERS_AT, servers_at)
        _add(session, int(now - now % HALF_HOUR_S), found)


def _use(session: Session, now: float) -> dict[str, float]:
    """Return the slots as the last plan counted them, or nothing if that is old."""
    planned_at = figures.get(session, figures.PLANNED_AT)
    if planned_at is None or abs(now - planned_at) > EVERY_S:
        return {}
    rule = report.rule(session)
    sums = {name: sum(kind[name] for kind in rule) for name in ("slots", *HOLDERS)}
    return {**sums, "readings": 1, "most_in_use": sum(sums[name] for name in HOLDERS)}


def _waiting(session: Session) -> dict[str, float]:
    lacks_gpu = Server.id.is_(None) | Server.stage.in_([Stage.SHELVING.value, Stage.SHELVED.value])
    queued = select(func.count(Lease.id)).outerjoin(Server).where(Lease.queued_at.is_not(None))
    in_line = select(func.count()).where(Harvested.in_line, Harvested.phase == Phase.QUEUED.value)
    return {
        "most_queued": session.scalar(queued.where(lacks_gpu)) or 0,
        "most_in_line": session.scalar(in_line) or 0,
    }


def _new_logins(session: Session) -> dict[str, float]:
    """Return what the pools' counts of logins have grown by."""
    before = figures.subjects(session, _LOGINS)
    after = {pool: _by_wait(own) for pool, own in figures.subjects(session, figures.LOGINS).items()}
    figures.replace(session, _LOGINS, after)
    grown: Counter[str] = Counter()
    for pool, counts in after.items():
        earlier = before.get(pool, {})
        if any(counts[name] < earlier[name] for name in earlier):
            earlier = {}  # The pool was removed, and another took its name.
        grown.update({name: value - earlier.get(name, 0) for name, value in counts.items()})
    return dict(grown)


def _by_wait(logins: Mapping[str, float]) -> dict[str, float]:
    found = {**dict.fromkeys(LOGINS, 0.0), "wait_s": logins.get(figures.WAIT_SUM, 0)}
    for bound in figures.WAIT_BOUNDS:
        kind = next(name for name, most_s in _WAITS_S.items() if float(bound) <= most_s)
        found[kind] += logins.get(bound, 0)
    return found


def _add(session: Session, start: int, found: Mapping[str, float]) -> None:
    row = session.get(HalfHour, start)
    if row is None:
        # Rows are counted, and not aged, so that a clock that jumps ahead purges nothing.
        newest_first = select(HalfHour.start).order_by(HalfHour.start.desc())
        surplus = session.scalar(newest_first.offset(ROWS_KEPT - 1).limit(1))
        if surplus is not None:
            session.execute(delete(HalfHour).where(HalfHour.start <= surplus))
        row = HalfHour(start=start, **dict.fromkeys((*SUMS, *PEAKS), 0))
        session.add(row)
    for name, value in found.items():
        before = getattr(row, name)
        setattr(row, name, max(before, value) if name in PEAKS else before + value)
