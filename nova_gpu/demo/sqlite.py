"""Make SQLite do for services that were written for a database server."""

from __future__ import annotations

from typing import Any

from oslo_db.sqlalchemy import engines
from sqlalchemy import Engine, NullPool, QueuePool, event

from nova_gpu.broker.db.database import begin_immediate


def tune() -> None:
    """Keep connections open, and have writers queue.

    A transaction that starts as a reader and then writes fails at once with "database is
    locked" if another has written meanwhile, whatever the busy timeout.
    """
    keep_connections()

    @event.listens_for(Engine, "connect")
    def on_connect(connection: Any, _record: Any) -> None:
        connection.execute("PRAGMA busy_timeout = 60000")
        connection.execute("PRAGMA journal_mode = WAL")

    event.listen(Engine, "before_cursor_execute", begin_immediate, retval=True)


def keep_connections() -> None:
    """oslo.db opens the file anew for each transaction, and then sleeps for eventlet's sake."""
    choose = engines._init_connection_args

    def choose_a_pool(url: Any, arguments: dict[str, Any], options: Any) -> None:
        choose(url, arguments, options)
        if arguments.get("poolclass") is NullPool:
            arguments.update(poolclass=QueuePool, max_overflow=-1)

    engines._init_connection_args = choose_a_pool
    engines._thread_yield = lambda *_: None
