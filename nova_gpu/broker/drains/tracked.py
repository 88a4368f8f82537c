"""A server that is being moved, as the executor sees it. It is never deleted."""

from __future__ import annotations

from nova_gpu.broker.db.drain_tables import Drain, Move, MovePhase
from nova_gpu.broker.drains import desktops
from nova_gpu.broker.drains.records import Records, opened
from nova_gpu.broker.drains.residents import Residents
from nova_gpu.broker.executor.machine import Call, Goal, Intent
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError, NovaGpuError
from nova_gpu.planner.drains import Way
from nova_gpu.planner.pool_rules import server_retry_after_s

_GOALS = {Way.LIVE.value: Goal.MOVE_LIVE, Way.COLD.value: Goal.MOVE_COLD}


def is_passing(refusal: NovaGpuError) -> bool:
    """Return whether Nova's refusal holds only for the moment."""
    return "while it is in task_state" in str(refusal)


def intent_of(drain: Drain, move: Move, gives_up_ephemeral: bool = False) -> Intent:
    is_leaving = move.phase == MovePhase.MOVING
    goal = _GOALS.get(move.way, Goal.SHELVE) if is_leaving else Goal.WAKE
    return Intent(
        goal,
        move.changed_at,
        move.asked_at,
        may_reset=goal is Goal.SHELVE,
        must_yield=True,
        discards_ephemeral=gives_up_ephemeral,
        only_if_off=goal in (Goal.MOVE_COLD, Goal.SHELVE) and not move.disturbs,
        source=drain.host,
        target=move.target_service,
    )


def key_of(move: Move, residents: Residents) -> str:
    """A pool's server has its row's, so that the pool does not act on it meanwhile."""
    pooled = residents.pooled.get(move.server_id)
    return pooled.row.id if pooled else move.key


def wake_failed(records: Records, move: Move, text: str) -> None:
    """It is tried again, on any host, after a time that doubles with each failure."""
    move.enter(MovePhase.SHELVED, records.now)
    move.failures, move.reason = move.failures + 1, text
    move.target = move.target_service = None
    move.retry_at = records.now + server_retry_after_s(move.failures)
    if move.failures == 1:
        records.event("notice", move.label, f"cannot unshelve it: {text}")


class TrackedMove(Tracked):
    def __init__(
        self, broker: Broker, drain: Drain, move: Move, server: NovaServer, residents: Residents
    ) -> None:
        intent = intent_of(drain, move, residents.gives_up_ephemeral(server))
        super().__init__(broker, key_of(move, residents), "moves", intent, server)
        self._move, self._pooled = move, residents.pooled.get(server.id)

    def begin(self, call: Call) -> bool:
        db = self.broker.db
        with opened(db) as records:
            move = self._unchanged(records)
            if move is None or move.asked_at != self._move.asked_at:
                return False
            is_first = move.phase == MovePhase.MOVING and move.asked_at is None
            if is_first and not records.session.get_one(Drain, move.drain_id).is_on:
                return False
            if not call.clears_way:
                move.asked_at = records.now
        if call.action == "unshelve" and self._pooled is not None:
            return desktops.begin_wake(db, self._pooled)
        return True

    def create(self) -> None:
        raise AssertionError("a move creates no server")

    def delete(self) -> None:
        raise AssertionError("a move deletes no server")

    def ended(self, action: str, error: NovaGpuError | None) -> None:
        db = self.broker.db
        if error is not None and not isinstance(error, ApiError):
            raise error
        if error is None and self._pooled is not None and action == "shelve":
            desktops.is_being_shelved(db, self._pooled, self._move.was_off)
        elif error is None and self._pooled is not None and action == "confirm_resize":
            desktops.was_restarted(db, self._pooled)
        # Nova refuses these while it is doing them. Their time limits tell of a lasting refusal.
        if action in ("confirm_resize", "abort", "reset_state"):
            return
        with opened(db) as records:
            if (move := self._unchanged(records)) is None:
                return
            if error is None:
                move.is_accepted = True
            elif action == "unshelve":
                wake_failed(records, move, str(error))
            elif is_passing(error) and not move.is_accepted:
                move.enter(MovePhase.WAITING, records.now)
            elif not is_passing(error):
                records.fail(move, str(error))

    def _unchanged(self, records: Records) -> Move | None:
        read = self._move
        move = records.session.get(Move, (read.drain_id, read.server_id))
        is_same = move and (move.phase, move.changed_at) == (read.phase, read.changed_at)
        return move if is_same else None
