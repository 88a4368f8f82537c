"""Take up a changed key file while a broker runs, and record which keys each broker has."""

from __future__ import annotations

import hashlib
import logging
import secrets
import socket
import threading
from pathlib import Path

from sqlalchemy import delete, select

from nova_gpu.broker import keys
from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Setting
from nova_gpu.broker.vault import Keys, Vault
from nova_gpu.errors import ConfigError

LOG = logging.getLogger(__name__)

# A broker that has not reported for this long counts as stopped.
SILENCE_S = 40
_REPORT_S = 10
_LOOK_S = 1
_PREFIX = "keys of "


def fingerprint(key: str) -> str:
    return hashlib.sha256(f"fingerprint {key}".encode()).hexdigest()[:16]


def running_brokers(db: Database) -> list[tuple[str, list[str]]]:
    """Return each one's host, with the fingerprints of its current key and of any next one."""
    live = select(Setting).where(Setting.name.startswith(_PREFIX), Setting.expires_at > db.clock())
    with db.reading() as session:
        return [(row.name.split()[-1], row.value.split()) for row in session.scalars(live)]


class KeyWatch:
    def __init__(self, db: Database, vault: Vault, key_file: Path, host: str | None = None) -> None:
        self._db, self._vault, self._key_file = db, vault, key_file
        self._name = f"{_PREFIX}{secrets.token_hex(4)} {host or socket.gethostname()}"[:64]
        self._reported: Keys | None = None
        self._reported_at = 0.0
        self._read: Keys | None = None
        self._trouble = ""

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self.once()
            except Exception as error:
                self._warn(f"Cannot report this broker's keys: {error}")
            stop.wait(_LOOK_S)
        with self._db.transaction() as session:
            session.execute(delete(Setting).where(Setting.name == self._name))

    def once(self) -> None:
        is_due = not 0 <= self._db.clock() - self._reported_at < _REPORT_S
        try:
            self._reload(is_due)
        except ConfigError as error:
            self._warn(f"Keeping the keys that are in use: {error}")
        if is_due or self._vault.keys != self._reported:
            self._report()

    def _reload(self, is_due: bool) -> None:
        """A file that is half copied, or is another cloud's, changes nothing."""
        found = Keys.read(self._key_file)
        if found == self._read and not is_due:
            return
        self._read, wanted = found, keys.in_force(self._db, found)
        if wanted != self._vault.keys:
            keys.check(self._db, self._key_file, wanted)
            self._vault.keys, self._trouble = wanted, ""
            LOG.info("Took up the changed %s", self._key_file)

    def _report(self) -> None:
        held, now = self._vault.keys, self._db.clock()
        value = " ".join(fingerprint(key) for key in (held.current, held.next) if key)
        gone = select(Setting.name).where(
            Setting.name.startswith(_PREFIX), Setting.expires_at < now - SILENCE_S
        )
        with self._db.transaction() as session:
            for name in session.scalars(gone).all() if self._reported is None else ():
                session.execute(delete(Setting).where(Setting.name == name))
            session.merge(Setting(name=self._name, value=value, expires_at=now + SILENCE_S))
        self._reported, self._reported_at = held, now

    def _warn(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            LOG.warning("%s", trouble)
