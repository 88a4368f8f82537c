"""Change the broker's key while desktops are in use.

A new key seals only once every running broker can open with it, and an old one is removed only
once nothing needs it. The file is replaced whole, so each step can be cut short and repeated.
"""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import os
import tempfile
import time
from pathlib import Path
from typing import Callable, Iterator

import sqlalchemy as sa
from cryptography.fernet import Fernet, InvalidToken

from nova_gpu.broker import key_watch, keys, marks
from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Base, Server, Stage
from nova_gpu.broker.openstack.nova import Nova
from nova_gpu.broker.vault import Keys, Vault
from nova_gpu.errors import ConfigError, NovaGpuError

_POLL_S = 0.5
_NAMED = 5


class Unfinished(NovaGpuError):
    """A rotation waits for something. Until it goes on, all works as before."""

    code = "rotation-unfinished"


def rotate(db: Database, key_file: Path, wait_s: float) -> str:
    """Have a new key seal from now on. Return what the operator should be told."""
    with _locked(db, key_file) as held:
        new = held.next or Fernet.generate_key().decode()
        _write(key_file, dataclasses.replace(held, next=new).text(), key_file)
        wanted = key_watch.fingerprint(new)
        if behind := _wait(lambda: _hosts(db, lambda has: wanted not in has), wait_s):
            raise Unfinished(
                f"the new key is in {key_file}, but the brokers on {behind} lack it; copy the file "
                "to them, and run this again"
            )
        rotated = Keys(new, (held.current, *held.old))
        _write(key_file, rotated.text(), key_file)
        _reseal(db, rotated)
        _record(db, "rotate-key", new)
    return (
        f"The new key is in use. Back up {key_file}, and copy it to any other broker. The old keys "
        "still open what they sealed, until you run this with --retire."
    )


def retire(db: Database, key_file: Path, nova: Nova, wait_s: float) -> str:
    """Have only the current key open anything. Return what the operator should be told."""
    with _locked(db, key_file) as held:
        if held.next is not None:
            raise Unfinished("a rotation is under way; run this without --retire to finish it")
        if not held.old:
            return f"{key_file} holds no old key."
        wanted = key_watch.fingerprint(held.current)
        if behind := _wait(lambda: _hosts(db, lambda has: has[0] != wanted), wait_s):
            raise Unfinished(
                f"the brokers on {behind} still seal with another key; copy {key_file} to them, "
                "and run this again"
            )
        if stale := _wait(lambda: _stale_marks(db, held, nova), wait_s):
            raise Unfinished(
                f"Nova does not show that {stale} are marked with the new key; a running broker "
                "marks them once Nova can reach them, so run this again later"
            )
        _reseal(db, held)
        archive = keys.archive_of(key_file)
        earlier = archive.read_text().split() if archive.exists() else []
        _write(archive, "".join(f"{k}\n" for k in dict.fromkeys([*held.old, *earlier])), key_file)
        _write(key_file, Keys(held.current).text(), key_file)
        _record(db, "retire-keys", held.current)
    return (
        f"Only the new key is left. Copy {key_file} to any other broker. The old keys are in "
        f"{archive}; keep that with the backups of the database that they open."
    )


@contextlib.contextmanager
def _locked(db: Database, key_file: Path) -> Iterator[Keys]:
    """Yield the keys, which open the database and which no other run here changes meanwhile."""
    db.check_schema()
    Keys.read(key_file)
    try:
        folder = os.open(key_file.resolve().parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            keys.check(db, key_file)
            yield Keys.read(key_file)
        finally:
            os.close(folder)
    except BlockingIOError:
        raise Unfinished(f"another run is changing {key_file}; wait for it") from None
    except OSError as error:
        raise ConfigError(
            f"cannot replace {key_file}: {error.strerror}; run this as the owner of its folder"
        ) from error


def _write(path: Path, text: str, like: Path) -> None:
    """Replace a file for good, with the owner and the mode of another."""
    path, facts = path.resolve(), like.stat()
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as private:
        draft = Path(private, path.name)
        with draft.open("w") as stream:
            stream.write(text)
            stream.flush()
            os.fchown(stream.fileno(), facts.st_uid, facts.st_gid)
            os.fchmod(stream.fileno(), facts.st_mode & 0o777)
            os.fsync(stream.fileno())
        draft.replace(path)
    # Nothing may be sealed with a key that a power cut could take back.
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def _wait(find: Callable[[], list[str]], wait_s: float) -> str:
    """Wait until nothing is found. Return the names of what still is."""
    deadline = time.monotonic() + wait_s
    while (found := find()) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    more = f" and {len(found) - _NAMED} more" if len(found) > _NAMED else ""
    return ", ".join(found[:_NAMED]) + more


def _hosts(db: Database, is_behind: Callable[[list[str]], bool]) -> list[str]:
    return sorted({host for host, has in key_watch.running_brokers(db) if is_behind(has)})


def _stale_marks(db: Database, held: Keys, nova: Nova) -> list[str]:
    """Return the users' desktops that the current key alone might not find again in Nova."""
    users = Server.user_id.is_not(None), Server.stage != Stage.DELETING
    with db.reading() as session:
        unseen = set(session.scalars(sa.select(Server.nova_id).where(*users)))
    every, newest, stale = Vault(held), Vault(Keys(held.current)), set()
    for server in nova.ours():
        mark, new_mark = marks.read(every, server), marks.read(newest, server)
        if server.is_going or (new_mark and new_mark.password is not None):
            unseen.discard(server.id)
        elif mark and mark.password is not None:
            stale.add(server.id)
    return sorted(map(str, stale | unseen))


def _reseal(db: Database, held: Keys) -> None:
    """Seal each column `sealed_*` anew. A value that a broker changes meanwhile is left to it."""
    for table in Base.metadata.sorted_tables:
        for column in (each for each in table.columns if each.name.startswith("sealed_")):
            (key,) = table.primary_key
            with db.reading() as session:
                rows = session.execute(sa.select(key, column).where(column != "")).all()
            for row_id, sealed in rows:
                with contextlib.suppress(InvalidToken), db.transaction() as session:
                    anew = {column.name: held.fernet.rotate(sealed).decode()}
                    session.execute(table.update().where(key == row_id, column == sealed), anew)
    keys.remember(db, Vault(held))


def _record(db: Database, action: str, key: str) -> None:
    with db.transaction() as session:
        db.record(session, None, action, "the broker's key", f"it is {key_watch.fingerprint(key)}")
