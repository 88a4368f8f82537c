"""Transactions, migrations, and the few rows that belong to the whole service."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
import time
from pathlib import Path
from typing import Any, Callable, Iterator

import sqlalchemy as sa
from alembic import command, config, migration, script
from oslo_db import exception as db_errors
from oslo_db.sqlalchemy import enginefacade
from sqlalchemy.orm import Session

from nova_gpu.broker.db.tables import Event, Lease, Setting
from nova_gpu.errors import ConfigError

LOG = logging.getLogger(__name__)

_SEEN_EVERY_S = 15
_MIGRATIONS = Path(__file__).with_name("migrations")


class Database:
    """`options` are oslo.db's."""

    def __init__(self, clock: Callable[[], float] = time.time, **options: Any) -> None:
        self.clock = clock
        facade = enginefacade.transaction_context()
        facade.configure(**options, sqlite_fk=True)
        try:
            self.engine: sa.Engine = facade.writer.get_engine()
        except (db_errors.DBError, sa.exc.SQLAlchemyError, ImportError) as error:
            raise ConfigError(f"[database] connection: {str(error).splitlines()[0]}") from error
        self._turn: Any = contextlib.nullcontext()
        if self.engine.name == "sqlite":
            # SQLite has no row locks, and its own waiting is a poll.
            self._turn = threading.RLock()
            sa.event.listen(self.engine, "before_cursor_execute", begin_immediate, retval=True)
        else:
            # What is read after a lock is taken must be what its last holder wrote.
            self.engine = self.engine.execution_options(isolation_level="READ COMMITTED")
        self._reader = self.engine.execution_options(only_reads=True)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Session]:
        """Rows stay readable after it. Never call the cloud inside one."""
        with self._turn, _session(self.engine) as session, session.begin():
            yield session

    @contextlib.contextmanager
    def reading(self) -> Iterator[Session]:
        """A transaction that writes nothing. In SQLite it does not wait for one that does."""
        with _session(self._reader) as session, session.begin():
            yield session

    def migrate(self) -> None:
        with self.engine.begin() as connection:
            command.upgrade(_alembic(connection), "head")

    def revision(self) -> str | None:
        try:
            with self.engine.connect() as connection:
                return migration.MigrationContext.configure(connection).get_current_revision()
        except (db_errors.DBError, sa.exc.SQLAlchemyError) as error:
            raise ConfigError(f"[database] connection: {str(error).splitlines()[0]}") from error

    def check_schema(self) -> None:
        found, wanted = self.revision(), revisions()[-1]
        if found != wanted:
            raise ConfigError(
                f"the database is at revision {found} and this release needs {wanted}; "
                "run `nova-gpu broker init` of the newest release in use"
            )

    @functools.cached_property
    def installation(self) -> str:
        """Tells our servers from those of another broker's database in the same cloud."""
        with self.transaction() as session:
            return session.get_one(Setting, "installation").value

    def paused(self) -> bool:
        with self.reading() as session:
            return bool(session.get_one(Setting, "paused").value)

    def lead(self, broker: str, seconds: float) -> bool:
        """Take or keep the right to run the pools."""
        now = self.clock()
        # A claim that ends so far ahead is from before the clock was set back.
        is_ahead = Setting.expires_at > now + 2 * seconds if seconds else sa.false()
        free = (Setting.value == broker) | (Setting.expires_at <= now) | is_ahead
        claim = sa.update(Setting).where(Setting.name == "leader", free)
        with self.transaction() as session:
            done = session.connection().execute(
                claim.values(value=broker, expires_at=now + seconds)
            )
            return bool(done.rowcount)

    def note_seen(self, lease: Lease, at: float) -> None:
        """It takes no pool's lock, so it changes one row and holds nothing else meanwhile."""
        if at - lease.last_seen_at >= _SEEN_EVERY_S:
            row = sa.update(Lease).where(Lease.id == lease.id, Lease.last_seen_at < at)
            with self.transaction() as session:
                session.execute(row.values(last_seen_at=at))

    def leaderless_s(self) -> float:
        with self.reading() as session:
            return self.clock() - session.get_one(Setting, "leader").expires_at

    def record(
        self,
        session: Session,
        pool: str | None,
        action: str,
        subject: str,
        reason: str,
        actor: str | None = None,
    ) -> None:
        LOG.info("%s %r in pool %s by %r: %r", action, subject, pool, actor or "the broker", reason)
        facts = {"action": action, "subject": subject[:255], "reason": reason[:2000]}
        session.add(Event(at=self.clock(), pool=pool, actor=actor, **facts))


def revisions() -> list[str]:
    """Oldest first."""
    scripts = script.ScriptDirectory(str(_MIGRATIONS))
    return [each.revision for each in scripts.walk_revisions()][::-1]


def _session(engine: sa.Engine) -> Session:
    # One that was used after its block would begin a transaction that nothing ends.
    return Session(engine, expire_on_commit=False, autobegin=False)


def begin_immediate(connection: sa.Connection, *arguments: Any) -> tuple[str, Any]:
    statement, parameters = arguments[1:3]
    locks = statement == "BEGIN" and not connection.get_execution_options().get("only_reads")
    return "BEGIN IMMEDIATE" if locks else statement, parameters


def _alembic(connection: sa.Connection) -> config.Config:
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    return settings
