"""The records of drains and their moves."""

from __future__ import annotations

import contextlib
from typing import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.drain_tables import Drain, DrainStage, Move, MovePhase
from nova_gpu.broker.limits.records import lock
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.planner.drains import Kind, Step, Way

# The figure that counts moves: a way is the subject, and `done` or `failed` the detail.
MOVES = "moves"
IS_IN_FORCE = Drain.stage != DrainStage.OVER.value


class Records:
    """One transaction on the drains, with their lock."""

    def __init__(self, db: Database, session: Session) -> None:
        self.db, self.session, self.now = db, session, db.clock()

    def event(self, action: str, subject: str, reason: str, actor: str | None = None) -> None:
        self.db.record(self.session, None, action, subject, reason, actor)

    def count(self, way: str, result: str) -> None:
        figures.add(self.session, MOVES, 1, way, result)

    def end(self, move: Move, reason: str = "") -> None:
        move.enter(MovePhase.DONE, self.now)
        move.reason, move.due_at = reason, None

    def fail(self, move: Move, text: str) -> None:
        """Give up the way by which it was leaving. The next plan chooses another."""
        ways = [move.way]
        # A vTPM that its image asked for shows only in a refusal, and rules out every way.
        ways += [way.value for way in (Way.COLD, Way.SHELVE) if "vTPM" in text]
        move.refusals, move.failures = {**move.refusals, **dict.fromkeys(ways, text)}, 0
        move.enter(MovePhase.WAITING, self.now)
        self.count(move.way, "failed")
        self.event("notice", move.label, text)


@contextlib.contextmanager
def opened(db: Database) -> Iterator[Records]:
    with db.transaction() as session:
        lock(session)
        yield Records(db, session)


def in_force(session: Session) -> list[Drain]:
    return list(session.scalars(select(Drain).where(IS_IN_FORCE).order_by(Drain.created_at)))


def new_drain(host: str, service: str, actor: str, now: float) -> Drain:
    times = {"created_at": now, "changed_at": now}
    empty = {"reason": "", "note": "", "may_break": False, "cards": [], "broken": [], "moves": []}
    stage = DrainStage.ON.value
    return Drain(host=host, service=service, actor=actor, stage=stage, **times, **empty)


def add_move(drain: Drain, server: NovaServer, now: float) -> Move:
    """Return the server's move. One that had left and has come back begins anew."""
    move = next((each for each in drain.moves if each.server_id == server.id), None)
    if move is not None and move.is_on_host:
        return move
    if move is None:
        drain.moves.append(move := Move(server_id=server.id))
    move.name, move.user_id, move.project_id = server.name, server.user_id, server.project_id
    move.refusals, move.failures, move.retry_at, move.was_off = {}, 0, 0, False
    move.due_at = move.target = move.target_service = None
    move.enter(MovePhase.WAITING, now)
    describe(move, Kind.SERVER, Step(Way.LIVE))
    return move


def describe(move: Move, kind: Kind, step: Step) -> None:
    move.kind, move.way = kind.value, step.way.value
    move.disturbs, move.reason = step.disturbs, step.reason


def cause_of(drain: Drain) -> str:
    """Say for the event log why a server is moved."""
    if drain.flavor is not None:
        return f"room for {drain.flavor} is being gathered on {drain.host}"
    return f"{drain.host} is being drained" + (f": {drain.reason}" if drain.reason else "")
