"""Check that the key opens what is stored, and carry on after it is lost for good."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterator

import sqlalchemy as sa

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Batch, Delegation, Lease, Server, Setting, Stage
from nova_gpu.broker.openstack.nova import Nova
from nova_gpu.broker.vault import ORDER, PASSWORD, TOKEN, Keys, Vault
from nova_gpu.display import guest
from nova_gpu.errors import ConfigError

_CHECK = "key_check"


def archive_of(key_file: Path) -> Path:
    """Return the file that keeps the retired keys. No broker reads it."""
    return key_file.with_name(f"{key_file.name}.retired")


def check(db: Database, key_file: Path, read: Keys | None = None) -> None:
    """Refuse a key that does not open all that the database holds, at whichever revision."""
    vault = Vault(read or key_file) if read or os.path.lexists(key_file) else None
    for purpose, sealed in _stored(db):
        if vault is None:
            trouble = "is missing, and the database was written with it"
        elif (vault.open_short if purpose == _CHECK else vault.open)(purpose, sealed) is None:
            trouble = "is not the key that the database was written with"
        else:
            continue
        if vault is not None and os.path.exists(archive := archive_of(key_file)):
            trouble += f" (for a backup from before a rotation, append {archive} to it)"
        raise ConfigError(
            f"{key_file} {trouble}; restore it from its backup or another broker, or if it is lost "
            "for good run `nova-gpu broker init --replace-lost-key`"
        )


def in_force(db: Database, held: Keys) -> Keys:
    """Return a file's keys as they are used: its next one seals once the database shows that.

    So a broker whose file is one step behind never seals with a key that the others have retired.
    """
    if held.next is None or not is_current(db, Vault(Keys(held.next))):
        return held
    return Keys(held.next, (held.current, *held.old))


def is_current(db: Database, vault: Vault) -> bool:
    """Return whether the vault has the key that the database was last written with."""
    with db.reading() as session:
        return vault.open_short(_CHECK, session.get_one(Setting, _CHECK).value) is not None


def remember(db: Database, vault: Vault) -> None:
    """Store something sealed, so that another key is refused even while there is no desktop."""
    with db.transaction() as session:
        session.get_one(Setting, _CHECK).value = vault.seal_short(_CHECK, _CHECK)


def replace_lost(db: Database, vault: Vault, nova: Nova) -> list[str]:
    """Seal the pools' passwords anew, from their servers' user data. Return what is given up.

    One that Nova does not give is stored empty, and asked for again at the next run.
    """
    with db.transaction() as session:
        servers = session.scalars(sa.select(Server)).all()
    lost = [each for each in servers if not vault.open(PASSWORD, each.sealed_password)]
    found = {
        each.id: guest.password_in(nova.user_data(each.nova_id))
        for each in lost
        if each.nova_id and each.pool_id
    }
    given_up = []
    with db.transaction() as session:
        for server in lost:
            current = session.get_one(Server, server.id)
            if server.pool_id is None:
                given_up.append(f"the password of {server.nova_id}, which its owner booted")
                session.execute(sa.delete(Lease).where(Lease.server_id == server.id))
                session.delete(current)
                continue
            password = found.get(server.id) or ""
            current.sealed_password = vault.seal(PASSWORD, password)
            if not password and server.used:
                given_up.append(f"the password of {server.nova_id}; try again once Nova shows it")
            elif not password and server.stage != Stage.DELETING:
                current.move_to(Stage.BROKEN, db.clock())  # The spare is then replaced.
        for batch in session.scalars(sa.select(Batch)):
            if vault.open(ORDER, batch.sealed_order) is None:
                batch.sealed_order, batch.expires_at = vault.seal(ORDER, "{}"), 0
                given_up.append("a batch of queued harvest servers, which must be submitted again")
        for delegation in session.scalars(sa.select(Delegation)):
            if vault.open(TOKEN, delegation.sealed_token or "") is None:
                delegation.sealed_token = None
    return given_up


def _stored(db: Database) -> Iterator[tuple[str, str]]:
    queries = {
        PASSWORD: (Server, sa.select(Server.sealed_password)),
        ORDER: (Batch, sa.select(Batch.sealed_order)),
        TOKEN: (Delegation, sa.select(Delegation.sealed_token)),
        _CHECK: (Setting, sa.select(Setting.value).where(Setting.name == _CHECK)),
    }
    tables = sa.inspect(db.engine).get_table_names()
    for purpose, (table, query) in queries.items():
        if table.__tablename__ in tables:
            with db.transaction() as session:
                found = session.scalars(query).all()
            yield from ((purpose, sealed) for sealed in found if sealed)
