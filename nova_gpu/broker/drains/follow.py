"""Bring the records of moves in line with Nova. This changes nothing in the cloud."""

from __future__ import annotations

from typing import Collection

from sqlalchemy import update

from nova_gpu.broker.db.drain_tables import Drain, Move, MovePhase
from nova_gpu.broker.db.tables import Lease
from nova_gpu.broker.drains import desktops, letters, tracked
from nova_gpu.broker.drains.reading import Seen
from nova_gpu.broker.drains.records import Records, add_move, cause_of
from nova_gpu.broker.drains.residents import Residents
from nova_gpu.broker.executor import machine
from nova_gpu.broker.executor.machine import Cause, Failure
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.planner.drains import Kind, Way

# How often a call is made to which Nova gave no answer, as when the broker died just before it.
_TRIES = 3
_OFFLOADED = "SHELVED_OFFLOADED"


def run(
    records: Records, drain: Drain, seen: Seen, residents: Residents, others: Collection[str]
) -> None:
    """`others` are the servers that another drain or gathering is moving."""
    ended_at = {move.server_id: move.changed_at for move in drain.moves if not move.is_on_host}
    for key in sorted(seen.listed.difference(others)):
        # The list may be older than the end of its move.
        if ended_at.get(key, float("-inf")) < seen.at and _is_on(drain, seen.servers[key]):
            add_move(drain, seen.servers[key], records.now)
    for move in (each for each in drain.moves if not each.is_over):
        server = seen.servers.get(move.server_id)
        is_busy = tracked.key_of(move, residents) in residents.inputs.this.busy
        is_unasked = move.is_unbegun or (move.phase == MovePhase.MOVING and move.asked_at is None)
        if is_unasked and not drain.is_on:
            _call_off(records, move)
        elif server is None or server.status == "UNKNOWN":
            continue
        elif server.status.endswith("DELETED"):
            _has_left(records, move, "it was deleted")
        elif is_unasked and not _is_on(drain, server):
            _has_left(records, move, "it left by other means")
        elif move.is_unbegun or is_busy:
            continue
        elif move.phase == MovePhase.MOVING:
            _moving(records, drain, move, server, seen.at, residents)
        elif seen.at >= move.changed_at:
            _shelved(records, drain, move, server, seen.at, residents)


def _is_on(drain: Drain, server: NovaServer) -> bool:
    """One that is being built has its host a little before it has its node."""
    is_arriving = server.node is None and server.status == "BUILD"
    return is_arriving or (server.node == drain.host and server.status != _OFFLOADED)


def _call_off(records: Records, move: Move) -> None:
    if move.due_at is not None:
        letters.called_off(records, move)
    move.way, move.disturbs = Way.STAY.value, False
    records.end(move, "it no longer has to leave")


def _has_left(records: Records, move: Move, how: str) -> None:
    is_ours = move.way in (Way.DELETE, Way.PARK)
    if is_ours:
        records.count(move.way, "done")
    records.end(move, "" if is_ours else how)


def _moving(
    records: Records, drain: Drain, move: Move, server: NovaServer, at: float, residents: Residents
) -> None:
    intent = tracked.intent_of(drain, move, residents.gives_up_ephemeral(server))
    is_settled = server.task is None and server.status != "VERIFY_RESIZE"
    if failure := machine.failure(intent, server, at):
        _failed(records, drain, move, server, failure)
    elif not is_settled or _is_on(drain, server):
        return
    elif move.way in (Way.LIVE, Way.COLD):
        records.count(move.way, "done")
        records.event("moved", move.label, f"{move.way}, to {server.node}; {cause_of(drain)}")
        move.disturbs = move.way == Way.COLD and not move.was_off
        if move.disturbs:
            letters.moved(records, move)
        elif move.due_at is not None:
            letters.called_off(records, move)
        records.end(move)
        move.target = server.node
    else:
        records.count(move.way, "done")
        if move.way == Way.SHELVE and move.due_at is not None:
            letters.shelved(records, move)
        move.enter(MovePhase.SHELVED, records.now)
        move.due_at, move.failures = None, 0
        if move.was_off:
            records.end(move, "it was off, so it stays shelved")
        elif (pooled := residents.pooled.get(server.id)) and pooled.lease:
            # The broker may have died before it told the pool.
            own = update(Lease).filter_by(id=pooled.lease.id)
            records.session.execute(own.values(slept_for=desktops.MAINTENANCE))


def _failed(
    records: Records, drain: Drain, move: Move, server: NovaServer, failure: Failure
) -> None:
    if failure.cause is Cause.STUCK:
        _note_stuck(records, move, failure)
    elif failure.cause is Cause.ERROR and not _is_on(drain, server):
        _broken(records, move, failure)
    elif failure.cause is Cause.NO_EFFECT and not move.is_accepted and move.failures + 1 < _TRIES:
        move.failures += 1
        move.enter(MovePhase.WAITING, records.now)
    else:
        if failure.cause is Cause.ERROR:
            letters.broken(records, move)
        records.fail(move, failure.text)


def _note_stuck(records: Records, move: Move, failure: Failure) -> None:
    """It is reported, and still followed."""
    if not move.is_stuck:
        move.is_stuck, move.reason = True, failure.text
        records.event("notice", move.label, failure.text)


def _broken(records: Records, move: Move, failure: Failure) -> None:
    move.enter(MovePhase.FAILED, records.now)
    move.reason, move.due_at = f"it is in ERROR: {failure.text}", None
    records.count(move.way, "failed")
    records.event("notice", move.label, move.reason)
    letters.broken(records, move)


def _shelved(
    records: Records, drain: Drain, move: Move, server: NovaServer, at: float, residents: Residents
) -> None:
    pooled, is_waking = residents.pooled.get(server.id), move.phase == MovePhase.RETURNING
    failure = machine.failure(tracked.intent_of(drain, move), server, at) if is_waking else None
    if failure and failure.cause is Cause.STUCK:
        _note_stuck(records, move, failure)
    elif server.task is not None:
        return
    elif failure and failure.cause is Cause.ERROR:
        _broken(records, move, failure)
    elif server.status != _OFFLOADED:
        if move.asked_at is not None:
            letters.is_back(records, move)
        records.end(move, "it is back" if move.asked_at else "its owner has unshelved it")
        move.target = server.node
    elif server.launched_at != move.launched_at:
        records.end(move, "it has run since, and was shelved by somebody else")
    elif move.kind == Kind.DESKTOP and not (pooled and pooled.is_wanted_back):
        records.end(move, "its loan is over, so it stays shelved")
    elif failure and at - (move.asked_at or at) >= machine.ARRIVAL_S:
        tracked.wake_failed(records, move, failure.text)
