"""/v1/harvest"""

from __future__ import annotations

from typing import Any

from sqlalchemy import select

from nova_gpu.broker import delegation
from nova_gpu.broker.api.call import Call
from nova_gpu.broker.api.operations import event_view
from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Event, Harvested
from nova_gpu.broker.harvest import records, report, submissions
from nova_gpu.model.times import timestamp
from nova_gpu.planner.jobs import JobSpec


def status(call: Call) -> Any:
    """Show who holds each kind of slot, the latest actions, and the GPU-hours recovered."""
    dry_run = call.broker.conf.gpu_harvest.dry_run
    mode = "paused" if call.broker.db.paused() else "dry-run" if dry_run else "on"
    latest = select(Event).where(Event.action.in_(records.ACTIONS)).order_by(Event.id.desc())
    with call.broker.db.reading() as session:
        park_s = figures.get(session, figures.PARK_S)
        events = session.scalars(latest.limit(call.number("limit", 20, 1000)))
        return {
            "harvest": {
                "mode": mode,
                "as_of": timestamp(figures.get(session, figures.PLANNED_AT)),
                "rule": report.rule(session),
                "servers": report.phases(session),
                "park_seconds": None if park_s is None else round(park_s),
                "recovered_gpu_hours": _hours(report.recovered_gpu_s(session)),
                "actions": list(map(event_view, events)),
            }
        }


def jobs(call: Call) -> Any:
    """List your project's harvest servers. This renews your sign-in for those that are queued."""
    delegation.renew(call.broker, call.caller)
    query = select(Harvested).where(~Harvested.in_line).order_by(Harvested.since)
    if call.flag("all"):
        call.require("harvest:manage")
    else:
        query = query.where(Harvested.project_id == call.caller.project_id)
    with call.broker.db.reading() as session:
        return {"jobs": list(map(_view, session.scalars(query)))}


def submit(call: Call) -> Any:
    """Queue servers of a harvest flavor, which are booted in your project as slots come free."""
    delegation.renew(call.broker, call.caller)
    body = dict(call.body)
    name, count = body.pop("name"), body.pop("count", 1)
    rows = submissions.submit(call.broker, call.caller, name, count, JobSpec(**body))
    return {"jobs": list(map(_view, rows))}


def cancel(call: Call) -> None:
    """Take a job that has not started, or that has failed, off the list."""
    submissions.cancel(call.broker, call.caller, call.path["job"], call.may("harvest:manage"))


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 3)


def _view(row: Harvested) -> dict[str, Any]:
    return {
        **{name: getattr(row, name) for name in ("id", "name", "flavor", "project_id", "reason")},
        "server_id": row.nova_id,
        "state": row.phase,
        "since": timestamp(row.since),
        "park_at": timestamp(row.park_at),
    }
