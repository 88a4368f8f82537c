"""A server that has reached its end, as the executor sees it. It is only ever shelved."""

from __future__ import annotations

from sqlalchemy.orm import Session

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.research_tables import LimitedServer
from nova_gpu.broker.executor.machine import Call, Goal, Intent
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.limits import records
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError, NovaGpuError
from nova_gpu.planner.pool_rules import server_retry_after_s


def intent_of(row: LimitedServer) -> Intent:
    return Intent(Goal.SHELVE, row.changed_at, row.asked_at, must_yield=True)


def fail(db: Database, session: Session, row: LimitedServer, text: str) -> None:
    """It is tried again after a time that doubles with each failure."""
    row.failures, row.asked_at = row.failures + 1, None
    row.changed_at = row.retry_at = db.clock() + server_retry_after_s(row.failures)
    if row.failures == 1:
        db.record(session, None, "notice", records.label(row), f"cannot shelve it: {text}")


class TrackedServer(Tracked):
    def __init__(self, broker: Broker, row: LimitedServer, server: NovaServer) -> None:
        super().__init__(broker, row.id, "limits", intent_of(row), server)
        self._row = row

    def begin(self, call: Call) -> bool:
        with self.broker.db.transaction() as session:
            row = self._unchanged(session)
            if row is None or row.asked_at != self._row.asked_at:
                return False
            if not call.clears_way:
                row.asked_at = self.broker.db.clock()
            return True

    def create(self) -> None:
        raise AssertionError("a user's own server is never created")

    def delete(self) -> None:
        raise AssertionError("a user's own server is never deleted")

    def ended(self, action: str, error: NovaGpuError | None) -> None:
        if isinstance(error, ApiError):
            with self.broker.db.transaction() as session:
                if (row := self._unchanged(session)) is not None:
                    fail(self.broker.db, session, row, str(error))
        elif error is not None:
            raise error

    def _unchanged(self, session: Session) -> LimitedServer | None:
        records.lock(session)
        row, read = session.get(LimitedServer, self.key), self._row
        return row if row and (row.phase, row.changed_at) == (read.phase, read.changed_at) else None
