"""/v1/limits and /v1/limited-servers"""

from __future__ import annotations

from typing import Any

from sqlalchemy import select

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.research_tables import LimitedServer, LimitRule
from nova_gpu.broker.db.tables import new_id
from nova_gpu.broker.limits import records
from nova_gpu.errors import ApiError, UsageError
from nova_gpu.model.times import timestamp

_WARNING_HOURS = 24
_NUMBERS = ("max_hours", "idle_hours", "warning_hours", "extensions")


def index(call: Call) -> Any:
    """List the rules that cover your project, or for an operator all of them."""
    with call.broker.db.reading() as session:
        rules = session.scalars(select(LimitRule).order_by(LimitRule.name)).all()
    own = (None, call.caller.project_id)
    return {"limits": [_rule(r) for r in rules if r.project_id in own or call.may("limit:manage")]}


def create(call: Call) -> Any:
    """Limit how long ordinary GPU servers may hold a GPU, or leave it idle."""
    broker, body = call.broker, {"warning_hours": _WARNING_HOURS, **call.body}
    if "max_hours" not in body and "idle_hours" not in body:
        raise UsageError("a limit needs max_hours, idle_hours or both")
    if body.get("max_hours", float("inf")) <= body["warning_hours"]:
        raise UsageError(
            f"warning_hours, which is {body['warning_hours']}, must be under max_hours"
        )
    rule = LimitRule(
        id=new_id(),
        name=body["name"],
        project_id=broker.keystone.project_id(body["project"]) if "project" in body else None,
        flavor=broker.nova.flavor(body["flavor"]).name if "flavor" in body else None,
        created_at=broker.db.clock(),
        **{name: body.get(name) for name in _NUMBERS},
    )
    with broker.db.transaction() as session:
        records.lock(session)
        if session.scalar(select(LimitRule.id).filter_by(name=rule.name)):
            raise ApiError(409, "name-taken", f"there is a limit {rule.name!r} already")
        session.add(rule)
        what = ", ".join(f"{name} {body[name]}" for name in body if name != "name")
        broker.db.record(session, None, "create-limit", rule.name, what, call.caller.user_name)
    return {"limit": _rule(rule)}


def delete(call: Call) -> None:
    """Remove a rule. Its warnings are withdrawn."""
    key = call.path["limit"]
    with call.broker.db.transaction() as session:
        records.lock(session)
        rule = session.scalar(
            select(LimitRule).where((LimitRule.id == key) | (LimitRule.name == key))
        )
        if rule is None:
            raise ApiError(404, "no-such-limit", "there is no such limit")
        session.delete(rule)
        call.broker.db.record(session, None, "delete-limit", rule.name, "", call.caller.user_name)


def servers(call: Call) -> Any:
    """List your project's servers that a reservation or a rule covers, with their ends."""
    query = select(LimitedServer).order_by(LimitedServer.name)
    if call.flag("all"):
        call.require("limit:manage")
    else:
        query = query.where(LimitedServer.project_id == call.caller.project_id)
    with call.broker.db.reading() as session:
        return {"servers": list(map(_server, session.scalars(query)))}


def keep(call: Call) -> None:
    """Say that a server is still needed, which starts its idle time or its time limit anew."""
    records.keep(call.broker, call.caller, call.path["server"], call.may("limit:manage"))


def _rule(rule: LimitRule) -> dict[str, Any]:
    return {name: getattr(rule, name) for name in ("id", "name", "project_id", "flavor", *_NUMBERS)}


def _server(row: LimitedServer) -> dict[str, Any]:
    return {
        **{name: getattr(row, name) for name in ("id", "name", "flavor", "project_id", "cause")},
        "state": row.phase,
        "ends_at": timestamp(row.ends_at),
        "can_keep": row.cause is not None and records.why_not_kept(row) is None,
    }
