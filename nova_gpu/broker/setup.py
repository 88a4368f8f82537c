"""Prepare a broker's key and database."""

from __future__ import annotations

import contextlib
from pathlib import Path

import sqlalchemy as sa
from oslo_config import cfg

from nova_gpu.broker import config, keys, vault
from nova_gpu.broker.db.database import Database, revisions
from nova_gpu.broker.openstack.nova import Nova
from nova_gpu.broker.openstack.sessions import Sessions
from nova_gpu.errors import ConfigError


def initialise(conf: cfg.ConfigOpts, replace_lost_key: bool = False) -> list[str]:
    """Return what the operator should be told."""
    if conf.database.connection == config.DEFAULT_DATABASE:
        with contextlib.suppress(OSError):
            config.STATE_FOLDER.mkdir(mode=0o700, exist_ok=True)
    database, key_file = Database(**conf.database), Path(conf.gpu_broker.key_file)
    pending, notes = _pending(database), []
    if not replace_lost_key:
        keys.check(database, key_file)
    if pending:
        database.migrate()
    if vault.create_key(key_file):
        notes.append(f"Created {key_file}. Back it up, and give it to every broker.")
    opened = vault.Vault(keys.in_force(database, vault.Keys.read(key_file)))
    if replace_lost_key:
        given_up = keys.replace_lost(database, opened, Nova(Sessions(conf)))
        notes += [f"Lost with the key: {each}." for each in given_up]
    keys.remember(database, opened)
    return notes


def pending_revisions(conf: cfg.ConfigOpts) -> list[str]:
    """Check the key, and return the revisions that `initialise` would apply, oldest first."""
    try:
        url = sa.make_url(conf.database.connection)
    except sa.exc.ArgumentError:
        raise ConfigError("[database] connection is not a database URL") from None
    # Connecting would create the file.
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
        return revisions()
    database = Database(**{**conf.database, "max_retries": 0})
    pending = _pending(database)
    keys.check(database, Path(conf.gpu_broker.key_file))
    return pending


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
