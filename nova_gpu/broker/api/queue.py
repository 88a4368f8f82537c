"""/v1/queue"""

from __future__ import annotations

from typing import Any

from sqlalchemy import select

from nova_gpu.broker import delegation
from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.tables import Harvested
from nova_gpu.broker.harvest import submissions
from nova_gpu.broker.reservations.survey import flavor_of, ordinary_footprint
from nova_gpu.model.times import timestamp
from nova_gpu.planner.jobs import JobSpec


def index(call: Call) -> Any:
    """List your project's servers in the waiting line. This renews your sign-in for them."""
    delegation.renew(call.broker, call.caller)
    query = select(Harvested).where(Harvested.in_line).order_by(Harvested.since)
    if call.flag("all"):
        call.require("queue:manage")
    else:
        query = query.where(Harvested.project_id == call.caller.project_id)
    with call.broker.db.reading() as session:
        return {"turns": list(map(_view, session.scalars(query)))}


def submit(call: Call) -> Any:
    """Have servers of an ordinary flavor booted in your project when GPUs are free."""
    delegation.renew(call.broker, call.caller)
    body, survey = dict(call.body), call.surveyor.read()
    ordinary_footprint(survey, flavor_of(call.broker, survey, call.caller, body["flavor"]))
    name, count = body.pop("name"), body.pop("count", 1)
    rows = submissions.submit(call.broker, call.caller, name, count, JobSpec(**body), in_line=True)
    return {"turns": list(map(_view, rows))}


def cancel(call: Call) -> None:
    """Take a server that has not started, or that has failed, out of the line."""
    anyones = call.may("queue:manage")
    submissions.cancel(call.broker, call.caller, call.path["turn"], anyones, in_line=True)


def _view(row: Harvested) -> dict[str, Any]:
    names = ("id", "name", "flavor", "project_id", "reason", "place")
    return {
        **{name: getattr(row, name) for name in names},
        "server_id": row.nova_id,
        "state": row.phase,
        "since": timestamp(row.since),
        "likely_at": timestamp(row.likely_at),
    }
