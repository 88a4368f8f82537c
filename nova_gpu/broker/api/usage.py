"""/v1/usage"""

from __future__ import annotations

from datetime import date
from typing import Any

from sqlalchemy import func, select

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db import pruning
from nova_gpu.broker.db.tables import Usage
from nova_gpu.errors import UsageError


def usage(call: Call) -> Any:
    """Give the GPU-hours of your project by priority, or for an operator those of every project."""
    since, until = _day(call, "since", date.min), _day(call, "until", date.max)
    if since > until:
        raise UsageError("since must not be after until")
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
    names = call.broker.keystone.project_names() if rows else {}
    return {
        "usages": [
            {
                "project": names.get(project_id),
                "project_id": project_id,
                "priority": priority,
                "gpu_hours": _hours(gpu_s),
                "slot_hours": _hours(slot_s),
            }
            for project_id, priority, gpu_s, slot_s in rows
        ]
    }


def _day(call: Call, name: str, default: date) -> str:
    try:
        return date.fromisoformat(call.query.get(name, default.isoformat())).isoformat()
    except ValueError:
        raise UsageError(f"{name} must be a date such as 2027-01-31") from None


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 3)
