"""The records of the harvest servers, under their lock."""

from __future__ import annotations

import contextlib
from typing import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Harvested, Setting
from nova_gpu.broker.notices import outbox
from nova_gpu.planner.claims import Reason
from nova_gpu.planner.jobs import Phase
from nova_gpu.planner.pool_rules import server_retry_after_s

ACTIONS = (
    "submit",
    "cancel",
    "start-job",
    "give-notice",
    "let-off",
    "park",
    "unpark",
    "leave-shelved",
    "harvest-failed",
    "would-park",
    "would-start",
)


class HarvestRecords:
    def __init__(self, db: Database, session: Session) -> None:
        self.session = session
        self.now = db.clock()
        self._db = db

    def rows(self) -> list[Harvested]:
        return list(self.session.scalars(select(Harvested).order_by(Harvested.since)))

    def unchanged(self, stale: Harvested) -> Harvested | None:
        """The row, unless its user or another broker has changed it since it was read."""
        row = self.session.get(Harvested, stale.id)
        same = row is not None and (row.phase, row.changed_at) == (stale.phase, stale.changed_at)
        return row if same else None

    def move(self, row: Harvested, phase: Phase, reason: str | None = None) -> None:
        row.phase, row.changed_at, row.asked_at, row.park_at = phase.value, self.now, None, None
        row.reason = row.reason if reason is None else reason[:2000]

    def record(self, action: str, subject: str, reason: Reason, actor: str | None = None) -> None:
        self._db.record(self.session, None, action, subject, reason.text, actor)
        figures.add(self.session, figures.ACTIONS, 1, action, reason.code)

    def act(self, action: str, row: Harvested, phase: Phase, reason: Reason) -> None:
        self.move(row, phase, reason.text)
        self.record(action, row.label, reason)

    def fail(self, row: Harvested, phase: Phase, reason: Reason) -> None:
        """It is left alone for a time that doubles with each failure."""
        row.failures += 1
        row.retry_at = self.now + server_retry_after_s(row.failures)
        self.act("harvest-failed", row, phase, reason)
        row.host = None
        if row.in_line and phase is Phase.FAILED:
            title, text = f"{row.name} has left the waiting line", f"It failed: {reason.text}."
            outbox.tell(self.session, self.now, row, "turn-failed", title, text, turn=row.id)


@contextlib.contextmanager
def opened(db: Database) -> Iterator[HarvestRecords]:
    with db.transaction() as session:
        session.get_one(Setting, "harvest", with_for_update=True)
        yield HarvestRecords(db, session)
