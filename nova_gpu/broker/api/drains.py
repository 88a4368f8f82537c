"""/v1/drains and /v1/gatherings"""

from __future__ import annotations

from typing import Any

from sqlalchemy import ColumnElement, select

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.drain_tables import Drain, DrainStage, Move, MovePhase
from nova_gpu.broker.drains import decide, gatherings, orders
from nova_gpu.broker.drains.records import IS_IN_FORCE, opened
from nova_gpu.errors import ApiError, UsageError
from nova_gpu.model.times import timestamp, zoned_seconds
from nova_gpu.planner import drains
from nova_gpu.planner.drains import Way

# For a caller's clock that is behind, since `now` is a time that may be given.
_SKEW_S = 300
_STATES = {"reached": "empty", "returning": "returning", "over": "returned"}
_PAUSED = "Automatic actions are paused, so nothing is moved. Run `nova-gpu broker resume`."


def index(call: Call) -> Any:
    """List the drains with their progress, and those that ended in the last day."""
    is_paused = call.broker.db.paused()
    return {
        "drains": [_drain(call, row, is_paused) for row in _shown(call, Drain.flavor.is_(None))]
    }


def show(call: Call) -> Any:
    """Show a host's drain, with what becomes of each server."""
    with call.broker.db.reading() as session:
        row = orders.find(session, call.path["host"])
    if row is None:
        raise orders.not_drained(call.path["host"])
    return {"drain": _drain(call, row, call.broker.db.paused())}


def create(call: Call) -> Any:
    """Empty a host. Asking again changes the drain, and tries again what Nova had refused."""
    body, broker = call.body, call.broker
    reason = " ".join(body["reason"].split()) if "reason" in body else None
    flags = body.get("break_reservations", False), body.get("dry_run", False)
    order = orders.Order(body["host"], reason, _by(call), *flags)
    row = orders.drain(broker, call.surveyor.read(fresh=True), order, call.caller.user_name)
    return {"drain": _drain(call, row, broker.db.paused(), order.is_dry)}


def give_back(call: Call) -> Any:
    """Check a drained host, put it back in service, and bring back what was shelved."""
    is_forced = call.body.get("force", False)
    row = orders.give_back(call.broker, call.path["host"], is_forced, call.caller.user_name)
    return {"drain": _drain(call, row, call.broker.db.paused())}


def gather(call: Call) -> Any:
    """Find the fewest moves that make room for a flavor. Only with `apply` are they made."""
    broker, is_applied = call.broker, call.body.get("apply", False)
    flavor, actor = broker.nova.flavor(call.body["flavor"]), call.caller.user_name
    survey = call.surveyor.read(fresh=True)
    found = gatherings.gather(broker, survey, flavor, _by(call), actor if is_applied else None)
    if isinstance(found, Drain):
        return {"gathering": _gathering(call, found)}
    state = "fits" if found.host else "impossible"
    facts = {"id": None, "flavor": flavor.name, "host": found.host, "state": state}
    return {"gathering": {**facts, "summary": found.why, "servers": []}}


def list_gatherings(call: Call) -> Any:
    """List the gatherings, and those that ended in the last day."""
    return {
        "gatherings": [_gathering(call, row) for row in _shown(call, Drain.flavor.is_not(None))]
    }


def cancel_gathering(call: Call) -> None:
    """Begin no more of a gathering's moves, and keep its room no longer."""
    with opened(call.broker.db) as records:
        row = records.session.get(Drain, call.path["gathering"])
        if row is None or row.flavor is None:
            raise ApiError(404, "no-such-gathering", "there is no such gathering")
        if row.is_on:
            decide.give_up(records, row, "it was cancelled", call.caller.user_name)


def _by(call: Call) -> float | None:
    by = zoned_seconds(call.body["by"], "by") if "by" in call.body else None
    if by is not None and by < call.broker.db.clock() - _SKEW_S:
        raise UsageError(f"{timestamp(by)} has passed; give a later time, or the present one")
    return by


def _shown(call: Call, which: ColumnElement[bool]) -> list[Drain]:
    is_recent = IS_IN_FORCE | (Drain.changed_at > call.broker.db.clock() - orders.SHOWN_S)
    with call.broker.db.reading() as session:
        rows = session.scalars(select(Drain).where(which, is_recent).order_by(Drain.created_at))
        latest = {row.id if row.flavor else row.host: row for row in rows}
    return list(latest.values())


def _drain(call: Call, row: Drain, is_paused: bool, is_dry: bool = False) -> dict[str, Any]:
    remaining = [m for m in row.moves if (m.is_on_host if row.is_on else not m.is_over)]
    is_blocked = remaining and all(move.state == MovePhase.LEFT for move in remaining)
    state = _STATES.get(row.stage, "blocked" if is_blocked else "draining")
    return {
        "host": row.host,
        "state": "planned" if is_dry else state,
        "reason": row.reason,
        "by": timestamp(row.empty_by),
        "started_at": timestamp(row.created_at),
        "started_by": row.actor,
        "is_overdue": not is_dry and row.is_overdue(call.broker.db.clock()),
        "total": len(row.moves),
        "done": len(row.moves) - len(remaining),
        "reservations": row.broken,
        "notes": [note for note in (row.note, is_paused and remaining and _PAUSED) if note],
        "servers": _moves(call, row),
    }


def _gathering(call: Call, row: Drain) -> dict[str, Any]:
    count = sum(move.disturbs for move in row.moves)
    plan = f"{len(row.moves)} move(s) make room for {row.flavor} on {row.host}. "
    plan += (
        f"{count} of them disturb(s) a user, after notice." if count else "None disturbs a user."
    )
    if any(move.way == Way.LIVE and not move.is_over for move in row.moves):
        plan += " If Nova refuses a live move, that server is restarted instead, after notice."
    if row.note:
        state, summary = "failed", f"No room was made for {row.flavor}: {row.note}."
    elif row.stage != DrainStage.ON:
        state, summary = "done", f"Room was made for {row.flavor} on {row.host}."
    else:
        state, summary = "planned" if row.id is None else "gathering", plan
    facts = {"id": row.id, "flavor": row.flavor, "host": row.host}
    return {**facts, "state": state, "summary": summary, "servers": _moves(call, row)}


def _moves(call: Call, row: Drain) -> list[dict[str, Any]]:
    def view(move: Move) -> dict[str, Any]:
        at = None
        if move.is_unbegun and move.disturbs:
            at = move.due_at or drains.notice_ends_at(row.empty_by, call.broker.db.clock())
        return {
            "id": move.server_id,
            **{name: getattr(move, name) for name in ("name", "project_id", "kind", "way")},
            "state": move.state,
            "disturbs": move.disturbs,
            "at": timestamp(at),
            "to": move.target,
            "reason": move.reason,
        }

    return [view(move) for move in sorted(row.moves, key=lambda m: (m.name, m.server_id))]
