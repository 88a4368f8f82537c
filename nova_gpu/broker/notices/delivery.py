"""Take the stored notices to their users, each way in a lane of its own."""

from __future__ import annotations

import functools
import logging
import time
from typing import Callable, NamedTuple

from sqlalchemy import ColumnElement, and_, delete, or_, select
from sqlalchemy.orm import Session

from nova_gpu.broker import webhook
from nova_gpu.broker.db.research_tables import Notice
from nova_gpu.broker.executor.workers import Lane, Workers
from nova_gpu.broker.notices import mail
from nova_gpu.broker.notices.failures import NoAddress, Refused, Undelivered
from nova_gpu.broker.service import Broker
from nova_gpu.errors import CloudError

LOG = logging.getLogger(__name__)

_FIRST_RETRY_S = 30
_LONGEST_RETRY_S = 3600
_GIVE_UP_S = 86400
# A step is short, since a broker that stops waits for it and one that has lost the lead ends it.
_STEP_S = 5
_STEP_NOTICES = 200


class Way(NamedTuple):
    """A way of telling, with the column that says that it has finished with a notice."""

    name: str
    column: str
    send: Callable[[Broker, Notice], None]


MAIL = Way("mail", "is_mailed", mail.send)
WEBHOOK = Way("webhook", "is_posted", webhook.post_notice)


class Delivery:
    """A notice is sent at least once: a crash just after it has left repeats it."""

    def __init__(self, broker: Broker, workers: Workers) -> None:
        self._broker = broker
        self._workers = workers
        self._without_address: set[str] = set()

    def start_due(self, session: Session) -> None:
        """Start a step for each way that has work. That takes one query, or none without a way."""
        if ways := self._ways():
            waiting = (select(Notice.id).where(self._is_due(way)).exists() for way in ways)
            for way, has_work in zip(ways, session.execute(select(*waiting)).one()):
                if has_work:
                    step = functools.partial(self._deliver, way)
                    self._workers.start(f"notices by {way.name}", Lane("notices", way.name), step)

    def prune(self) -> None:
        """Delete the notices that wait only for a way that is not configured."""
        finished = (getattr(Notice, way.column) for way in self._ways())
        with self._broker.db.transaction() as session:
            session.connection().execute(delete(Notice).where(*finished))

    def _ways(self) -> list[Way]:
        conf = self._broker.conf
        known = (MAIL, conf.gpu_mail.host), (WEBHOOK, conf.gpu_broker.warning_webhook)
        return [way for way, is_on in known if is_on]

    def _is_due(self, way: Way) -> ColumnElement[bool]:
        now = self._broker.db.clock()
        # A time so far ahead is from before the clock was set back.
        has_waited = or_(Notice.retry_at <= now, Notice.retry_at > now + _LONGEST_RETRY_S)
        return and_(has_waited, ~getattr(Notice, way.column))

    def _deliver(self, way: Way) -> None:
        due = select(Notice).where(self._is_due(way)).order_by(Notice.retry_at, Notice.id)
        with self._broker.db.reading() as session:
            notices = session.scalars(due.limit(_STEP_NOTICES)).all()
        ends_at = time.monotonic() + _STEP_S
        for notice in notices:
            failure = self._try(way, notice)
            with self._broker.db.transaction() as session:
                row = session.get(Notice, notice.id, with_for_update=True)
                if row is not None and not getattr(row, way.column):
                    self._settle(session, way, row, failure)
            if time.monotonic() >= ends_at:
                return

    def _try(self, way: Way, notice: Notice) -> Undelivered | None:
        try:
            way.send(self._broker, notice)
        except Undelivered as failure:
            return failure
        except CloudError as error:
            return Undelivered(str(error))
        except Exception as error:  # Or this one notice would stay ahead of all the others.
            LOG.exception("Notice %d could not be sent by %s", notice.id, way.name)
            return Undelivered(f"it failed with {type(error).__name__}")
        return None

    def _settle(self, session: Session, way: Way, row: Notice, failure: Undelivered | None) -> None:
        now = self._broker.db.clock()
        if failure is None:
            if way is MAIL:
                self._without_address.discard(row.user_id)
        elif isinstance(failure, Refused) or now - row.at >= _GIVE_UP_S:
            self._give_up(session, way, row, failure)
        else:
            if not row.failures:
                LOG.warning("Will retry notice %d by %s: %s", row.id, way.name, failure)
            session.add(_for_retry(row, way, now))
        setattr(row, way.column, True)
        if all(getattr(row, each.column) for each in self._ways()):
            session.delete(row)

    def _give_up(self, session: Session, way: Way, row: Notice, failure: Undelivered) -> None:
        if isinstance(failure, NoAddress):
            if row.user_id in self._without_address:
                return
            self._without_address.add(row.user_id)
        reason = f"{row.title!r} was not sent by {way.name}: {failure}"
        self._broker.db.record(session, None, "notice", row.user_id, reason)


def _for_retry(row: Notice, way: Way, now: float) -> Notice:
    """Return a copy for this way alone, so that its pauses do not delay the other."""
    kept = ("at", "user_id", "project_id", "kind", "title", "text", "facts")
    return Notice(
        **{name: getattr(row, name) for name in kept},
        **{each.column: each is not way for each in (MAIL, WEBHOOK)},
        failures=row.failures + 1,
        retry_at=now + min(_FIRST_RETRY_S * 2 ** min(row.failures, 16), _LONGEST_RETRY_S),
    )
