"""Each pool's counts, as every open home page asks for them every few seconds."""

from __future__ import annotations

import threading
from typing import Any, Callable, Hashable, Mapping, NamedTuple

from sqlalchemy import func, select

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Server
from nova_gpu.broker.pools.state import NOT_IN_USE, read_in
from nova_gpu.planner.pool_spec import PoolSpec

_KEPT_S = 1
_OF_SPEC = ("name", "description", "kind", "protocol", "maximum", "discard_ephemeral")
_OF_ROW = ("id", "closing", "recovered", "waiting_for")


class Summary(NamedTuple):
    """A pool's settings, and the `facts` that all who can see it are shown."""

    spec: PoolSpec
    facts: Mapping[str, Any]


def read(db: Database, pool_id: str | None = None) -> list[Summary]:
    """Return that of every pool, or of one."""
    is_in_use = Server.used & Server.missing_since.is_(None)
    in_use = select(Server.pool_id, func.count()).group_by(Server.pool_id)
    in_use = in_use.where(is_in_use, Server.stage.not_in([stage.value for stage in NOT_IN_USE]))
    with db.reading() as session:
        states = read_in(db, session, only_waiting=True, ids=[pool_id] if pool_id else None).pools
        counts = {row[0]: row[1] for row in session.execute(in_use)}
    return [
        Summary(
            state.spec,
            {
                **{name: getattr(state.pool, name) for name in _OF_ROW},
                **{name: getattr(state.spec, name) for name in _OF_SPEC},
                "ready": len(state.ready_spares()),
                "starting": len(state.coming_spares()),
                "in_use": counts.get(state.pool.id, 0),
                "queued": len(state.queue()),
            },
        )
        for state in states
    ]


class Shared:
    """One reading for all who ask within a second, and one answer for those who see the same."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._lock = threading.Lock()
        self._kept: tuple[float, list[Summary], dict[Hashable, bytes]] | None = None

    def answer(self, access: Hashable, encode: Callable[[list[Summary]], bytes]) -> bytes:
        """`access` must hold everything about the caller on which `encode` depends."""
        with self._lock:
            now = self._db.clock()
            if self._kept is None or not 0 <= now - self._kept[0] < _KEPT_S:
                self._kept = now, read(self._db), {}
            _, found, answers = self._kept
            if access not in answers:
                answers[access] = encode(found)
            return answers[access]

    def forget(self) -> None:
        with self._lock:
            self._kept = None
