"""/v1/usage"""

from __future__ import annotations

from datetime import date
from typing import Any

from sqlalchemy import func, select

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db import pruning
from nova_gpu.broker.db.tables import Usage
from nova_gpu.broker.usage import names, totals
from nova_gpu.errors import UsageError

_KEYS_BY = {
    "project": ("project_id",),
    "user": ("user_id",),
    "server": totals.KEY,
    "model": ("model",),
}


def usage(call: Call) -> Any:
    """Give the GPU-hours of your project, or for an operator those of every project."""
    since, until = _day(call, "since", date.min), _day(call, "until", date.max)
    if since > until:
        raise UsageError("since must not be after until")
    if "by" in call.query:
        return {"usages": _held_and_busy(call, call.query["by"], since, until)}
    return {"usages": _by_priority(call, since, until)}


def _by_priority(call: Call, since: str, until: str) -> list[dict[str, Any]]:
    whose = Usage.project_id, Usage.priority
    query = select(*whose, func.sum(Usage.gpu_seconds), func.sum(Usage.slot_seconds))
    query = query.where(Usage.day.between(since, until)).group_by(*whose).order_by(*whose)
    if not call.may("service:read"):
        query = query.where(Usage.project_id == call.caller.project_id)
    with call.broker.db.reading() as session:
        rows = session.execute(query).all()
        by_day = pruning.usage_by_day_from(session)
    if (since < by_day and since[5:] != "01-01") or (until < by_day and until[5:] != "12-31"):
        raise UsageError(f"usage before {by_day} is kept by year; ask for whole years")
    projects = call.broker.keystone.project_names() if rows else {}
    return [
        {
            "project": projects.get(project_id),
            "project_id": project_id,
            "priority": priority,
            "gpu_hours": _hours(gpu_s),
            "slot_hours": _hours(slot_s),
        }
        for project_id, priority, gpu_s, slot_s in rows
    ]


def _held_and_busy(call: Call, by: str, since: str, until: str) -> list[dict[str, Any]]:
    if by not in _KEYS_BY:
        raise UsageError(f"by must be one of {', '.join(_KEYS_BY)}")
    keys, keystone = _KEYS_BY[by], call.broker.keystone
    only = None if call.may("service:read") else call.caller.project_id or ""
    with call.broker.db.reading() as session:
        rows = totals.between(session, keys, since, until, only)
    projects = keystone.project_names() if rows and "project_id" in keys else {}
    users = {row.user_id: row.user_name for row in rows if row.user_name}
    users.update(names.of_users(keystone, {r.user_id for r in rows if r.user_id} - users.keys()))
    views = []
    for row in rows:
        about: dict[str, dict[str, str | None]] = {
            "project_id": {"project": projects.get(row.project_id), "project_id": row.project_id},
            "user_id": {"user": users.get(row.user_id), "user_id": row.user_id or None},
            "server_id": {"server": row.server_name or None, "server_id": row.server_id or None},
            "model": {"model": row.model},
        }
        views.append(
            {
                **{name: value for key in keys for name, value in about[key].items()},
                "held_hours": _hours(row.held_s),
                "measured_hours": _hours(row.measured_s),
                "busy_hours": _hours(row.busy_s) if row.measured_s else None,
            }
        )
    return views


def _day(call: Call, name: str, default: date) -> str:
    try:
        return date.fromisoformat(call.query.get(name, default.isoformat())).isoformat()
    except ValueError:
        raise UsageError(f"{name} must be a date such as 2027-01-31") from None


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 3)
