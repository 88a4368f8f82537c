"""Serve a WSGI application that keeps its state in SQLite."""

from __future__ import annotations

import logging
from typing import Any

from werkzeug.serving import make_server

from nova_gpu.demo.site import Site


def serve(site: Site, name: str, application: Any, fd: str) -> None:
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server("127.0.0.1", site.ports[name], application, threaded=True, fd=int(fd))
    (site.folder / f"{name}.ready").touch()
    server.serve_forever()


def make_sqlite_wait() -> None:
    """Have writers queue.

    A transaction that starts as a reader and then writes fails at once with "database is
    locked" if another has written meanwhile, whatever the busy timeout.
    """
    from sqlalchemy import Engine, event

    from nova_gpu.broker.db.database import begin_immediate

    @event.listens_for(Engine, "connect")
    def on_connect(connection: Any, _record: Any) -> None:
        connection.execute("PRAGMA busy_timeout = 60000")
        connection.execute("PRAGMA journal_mode = WAL")

    event.listen(Engine, "before_cursor_execute", begin_immediate, retval=True)
