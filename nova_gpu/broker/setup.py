"""Prepare a broker's key and database."""

from __future__ import annotations

import contextlib
from pathlib import Path

import sqlalchemy as sa
from oslo_config import cfg

from nova_gpu.broker import config, vault
from nova_gpu.broker.db.database import Database, revisions
from nova_gpu.errors import ConfigError


def initialise(conf: cfg.ConfigOpts) -> bool:
    """Return whether the key is new."""
    if conf.database.connection == config.DEFAULT_DATABASE:
        with contextlib.suppress(OSError):
            config.STATE_FOLDER.mkdir(mode=0o700, exist_ok=True)
    database = Database(**conf.database)
    if _pending(database):
        database.migrate()
    return vault.create_key(Path(conf.gpu_broker.key_file))


def pending_revisions(conf: cfg.ConfigOpts) -> list[str]:
    """Those that `initialise` would apply, oldest first. This changes nothing."""
    try:
        url = sa.make_url(conf.database.connection)
    except sa.exc.ArgumentError:
        raise ConfigError("[database] connection is not a database URL") from None
    # Connecting would create the file.
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
        return revisions()
    return _pending(Database(**{**conf.database, "max_retries": 0}))


def _pending(database: Database) -> list[str]:
    found = database.revision()
    known = revisions()
    if found is None:
        return known
    if found not in known:
        raise ConfigError(
            f"the database is at revision {found}, which a newer release wrote; install that "
            "release, or restore a backup from before it"
        )
    return known[known.index(found) + 1 :]
