"""Record how each server is to leave, give the notices, and say when a drain has got its way."""

from __future__ import annotations

from typing import Mapping

from sqlalchemy import update

from nova_gpu.broker.db.drain_tables import Drain, DrainStage, Move, MovePhase
from nova_gpu.broker.db.tables import Server
from nova_gpu.broker.drains import letters
from nova_gpu.broker.drains.records import Records, cause_of, describe
from nova_gpu.broker.drains.residents import Residents
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.planner import drains
from nova_gpu.planner.drains import Kind, Resident, Step, Way

# A notice that ran out so long ago, as while no broker ran, is given anew.
_STALE_NOTICE_S = 3600
# For so long the room that was gathered is kept from harvest servers.
GATHERED_KEPT_S = 1800
# By then Placement shows the room that a move has left.
_SHOWN_S = 120
_GIVEN_UP = {Kind.SPARE: Way.DELETE, Kind.HARVEST: Way.PARK}


def step_of_gathering(move: Move, resident: Resident) -> Step:
    """Return the step that its operator agreed to, or a cold move in place of a live one."""
    agreed, obstacles = Way(move.way), resident.obstacles
    if agreed in _GIVEN_UP.values():
        is_so = _GIVEN_UP.get(resident.kind) is agreed
        return Step(agreed) if is_so else Step(Way.STAY, reason="it is in use now")
    if agreed is Way.RESEAT and Way.SHELVE not in obstacles:
        return resident.step(agreed, move.reason)
    if agreed in (Way.LIVE, Way.COLD) and (way := resident.way_to_move):
        return resident.step(way)
    return Step(Way.STAY, reason="; ".join(dict.fromkeys(obstacles.values())))


def set_step(
    records: Records, drain: Drain, move: Move, server: NovaServer, step: Step, residents: Residents
) -> None:
    now, was = records.now, (move.phase, move.reason)
    if server.status == "SHELVED":
        step = step._replace(disturbs=False)  # It only has to be offloaded.
    describe(move, Kind(move.kind), step)
    job = residents.jobs.get(server.id)
    if step.way is Way.PARK and job is not None and job.failures:
        move.reason = job.reason
    if step.way is Way.STAY:
        move.enter(MovePhase.LEFT, now)
        if was != (move.phase, move.reason):
            records.event("notice", move.label, f"it stays on {drain.host}: {move.reason}")
        return
    move.enter(MovePhase.NOTICED if step.disturbs else MovePhase.WAITING, now)
    if step.disturbs and (move.due_at is None or now - move.due_at > _STALE_NOTICE_S):
        move.due_at = drains.notice_ends_at(drain.empty_by, now)
        letters.warn(records, drain, move)
        records.event("warn", move.label, cause_of(drain))


def name_owner(move: Move, server: NovaServer, resident: Resident, residents: Residents) -> None:
    """A pool's server belongs to the broker in Nova, and to its user here."""
    pooled = residents.pooled.get(server.id)
    lease = pooled.lease if pooled else None
    whose = lease or server
    move.kind, move.name = resident.kind.value, lease.title if lease else server.name
    move.user_id, move.project_id = whose.user_id, whose.project_id


def show_notices(records: Records, moves: Mapping[str, Move], residents: Residents) -> None:
    """Have each desktop's page show its notice. It changes one column, and needs no pool's lock."""
    for server_id, pooled in residents.pooled.items():
        move = moves.get(server_id or "")
        at = move.due_at if move and move.disturbs and move.is_on_host else None
        if pooled.row.move_at != at:
            records.session.execute(update(Server).filter_by(id=pooled.row.id).values(move_at=at))


def settle_drain(records: Records, drain: Drain, is_sure: bool) -> None:
    """It `is_sure` if Nova has listed all that is on the host."""
    is_empty = not any(move.is_on_host for move in drain.moves)
    if drain.stage == DrainStage.ON and is_empty and is_sure:
        drain.enter(DrainStage.REACHED, records.now)
        records.event("drained", drain.host, "no server is left on it")
    elif drain.stage == DrainStage.REACHED and not is_empty:
        drain.enter(DrainStage.ON, records.now)
    elif not drain.is_on and all(move.is_over for move in drain.moves):
        drain.enter(DrainStage.OVER, records.now)
        records.event("returned", drain.host, "nothing is left to bring back")


def settle_gathering(
    records: Records, drain: Drain, fits: bool, is_used: bool, is_lent: bool
) -> None:
    """Its `note` says why it has failed. Its host `is_lent` if it has a harvest server."""
    now, moves = records.now, drain.moves
    is_over = all(move.is_over for move in moves)
    stopped = [m for m in moves if m.phase in (MovePhase.LEFT, MovePhase.FAILED) or m.is_stuck]
    if drain.stage == DrainStage.ON and stopped:
        give_up(records, drain, f"{stopped[0].label} cannot move: {stopped[0].reason}")
    elif drain.stage == DrainStage.ON and is_over and (fits or is_used):
        drain.enter(DrainStage.REACHED, now)
        records.event("gathered", str(drain.flavor), f"it fits on {drain.host}")
    elif drain.stage == DrainStage.ON and is_over:
        # Harvest servers that have slipped in are parked meanwhile.
        wait_s = drains.ROOM_S if is_lent else _SHOWN_S
        if now - max(move.changed_at for move in moves) >= wait_s:
            give_up(records, drain, "its moves were made, but the room is in use again")
    elif drain.stage == DrainStage.REACHED:
        if not fits or abs(now - drain.changed_at) >= GATHERED_KEPT_S:
            drain.enter(DrainStage.OVER, now)
    elif not drain.is_on and is_over:
        drain.enter(DrainStage.OVER, now)


def give_up(records: Records, gathering: Drain, why: str, actor: str | None = None) -> None:
    """Begin no more of its moves. What it has shelved still comes back."""
    if gathering.stage == DrainStage.ON:
        gathering.note = why
        records.event("gather-failed", str(gathering.flavor), why, actor)
    gathering.enter(DrainStage.RETURNING, records.now)
