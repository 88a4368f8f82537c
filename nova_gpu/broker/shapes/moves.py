"""The live move of a desktop off a card that is wanted in another shape. It has no other way."""

from __future__ import annotations

import itertools
import math
from typing import Sequence

from nova_gpu.broker.db.shape_tables import DesktopMove, MoveResult
from nova_gpu.broker.drains.records import Records, opened
from nova_gpu.broker.drains.tracked import is_passing
from nova_gpu.broker.executor import machine
from nova_gpu.broker.executor.machine import Call, Cause, Goal, Intent
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError, NovaGpuError
from nova_gpu.planner.drains import Way

_FIRST_PAUSE_S, LONGEST_PAUSE_S = 3600, 7 * 86400
# By then it has been aborted, unless its host cannot be reached.
_GIVEN_UP_S = 2 * machine.LIVE_MOVE_S


def paused_until(of_pool: Sequence[DesktopMove]) -> float:
    """Return when a pool's desktops may be moved again. Its moves are given oldest first."""
    until, pause_s = -math.inf, _FIRST_PAUSE_S
    for batch in _batches(of_pool):
        if any(move.result == MoveResult.BROKEN for move in batch):
            pause_s = LONGEST_PAUSE_S
        if any(move.has_failed for move in batch):
            until = max(until, *((move.ended_at or 0) + pause_s for move in batch))
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
        else:
            pause_s = _FIRST_PAUSE_S
    return until


def is_proven(of_pool: Sequence[DesktopMove]) -> bool:
    """Return whether the last of a pool's moves that Nova tried have all worked."""
    batches = _batches(of_pool)
    return bool(batches) and not any(move.has_failed for move in batches[-1])


def _batches(of_pool: Sequence[DesktopMove]) -> list[list[DesktopMove]]:
    """Moves that began together fail together, and count as one."""
    tried = (move for move in of_pool if move.result != MoveResult.DROPPED)
    return [list(batch) for _, batch in itertools.groupby(tried, lambda move: move.began_at)]


def follow(records: Records, move: DesktopMove, server: NovaServer | None, has_room: bool) -> None:
    """End its record if Nova shows that it is over. Its target `has_room` for it now, or not."""
    if server is None or server.is_going:
        move.end(MoveResult.DROPPED, records.now)
        return
    failure = machine.failure(_intent(move), server, records.now)
    is_settled = server.task is None and server.status != "UNKNOWN"
    if move.asked_at is None:
        if (
            failure
            or server.node != move.source
            or abs(records.now - move.began_at) > machine.ARRIVAL_S
        ):
            move.end(MoveResult.DROPPED, records.now)
    elif failure and failure.cause is Cause.NO_EFFECT and not has_room:
        # A boot took the slot first, which says nothing of the next move.
        move.end(MoveResult.DROPPED, records.now)
    elif failure:
        _fail(records, move, failure.text, is_broken=failure.cause is not Cause.NO_EFFECT)
    elif is_settled and server.node is None:
        move.end(MoveResult.DROPPED, records.now)
    elif is_settled and server.node != move.source:
        move.end(MoveResult.DONE, records.now)
        records.count(Way.LIVE.value, "done")
        records.event("moved", move.label, f"live, to {server.node}")
    elif abs(records.now - move.asked_at) > _GIVEN_UP_S:
        _fail(records, move, f"Nova still shows it {server.status}", is_broken=True)


def _fail(records: Records, move: DesktopMove, text: str, is_broken: bool = False) -> None:
    move.end(MoveResult.BROKEN if is_broken else MoveResult.FAILED, records.now)
    records.count(Way.LIVE.value, "failed")
    records.event("notice", move.label, f"{text}; its pool's desktops are not moved for a while")


def _intent(move: DesktopMove) -> Intent:
    return Intent(
        Goal.MOVE_LIVE, move.began_at, move.asked_at, source=move.source, target=move.target_service
    )


class TrackedLiveMove(Tracked):
    """It has the key of the desktop's own row, so that its pool does not act on it meanwhile."""

    def __init__(self, broker: Broker, key: str, move: DesktopMove, server: NovaServer) -> None:
        super().__init__(broker, key, "moves", _intent(move), server)
        self._move = move

    def begin(self, call: Call) -> bool:
        with opened(self.broker.db) as records:
            move = records.session.get(DesktopMove, self._move.id)
            if move is None or move.result or move.asked_at != self._move.asked_at:
                return False
            move.asked_at = move.asked_at or records.now
            return True

    def create(self) -> None:
        raise AssertionError("a move creates no server")

    def delete(self) -> None:
        raise AssertionError("a move deletes no server")

    def ended(self, action: str, error: NovaGpuError | None) -> None:
        if error is not None and not isinstance(error, ApiError):
            raise error
        if error is not None and action != "abort":
            with opened(self.broker.db) as records:
                move = records.session.get_one(DesktopMove, self._move.id)
                if is_passing(error):
                    move.end(MoveResult.DROPPED, records.now)
                else:
                    _fail(records, move, str(error))
