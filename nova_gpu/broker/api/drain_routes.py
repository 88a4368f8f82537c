"""The routes of drains and gathering."""

from __future__ import annotations

from nova_gpu.broker.api import drains
from nova_gpu.broker.api.route import Route, many, one
from nova_gpu.broker.api.schemas import (
    FLAG,
    NAME,
    NUMBER,
    TEXT,
    TIME,
    Schema,
    array,
    choice,
    or_null,
    record,
    reference,
    text,
)
from nova_gpu.broker.db.drain_tables import MovePhase
from nova_gpu.planner.drains import Kind, Way

_RULE = "host:manage"
_BY = text("When it should be done, with its zone. Owners are disturbed shortly before then.", 64)


def _flag(description: str) -> Schema:
    return {**FLAG, "description": description}


_NEW_DRAIN = record(
    {
        "host": text("The name of a compute node, or of its nova-compute's host."),
        "reason": text("Why. The owners of its servers read this.", 200, 0),
        "by": _BY,
        "dry_run": _flag("Only say what would happen."),
        "break_reservations": _flag("Go on even if a reservation then lacks GPUs."),
    },
    optional=("reason", "by", "dry_run", "break_reservations"),
)
_RETURN = record({"force": _flag("Return it even if its check finds faults.")}, ("force",))
_NEW_GATHERING = record(
    {"flavor": NAME, "apply": _flag("Make the moves."), "by": _BY}, optional=("apply", "by")
)

COMPONENTS: dict[str, Schema] = {
    "move": record(
        {
            **dict.fromkeys(("id", "name", "project_id", "reason"), TEXT),
            "kind": choice("What the server is.", *(each.value for each in Kind)),
            "way": choice("How it leaves.", *(each.value for each in Way)),
            "state": choice("How far it has got.", *(each.value for each in MovePhase)),
            "disturbs": _flag("Whether its user loses what is running."),
            "at": or_null(TIME),
            "to": or_null(TEXT),
        }
    ),
    "drain": record(
        {
            **dict.fromkeys(("host", "reason", "started_by"), TEXT),
            "state": choice(
                "It is `blocked` while only servers that cannot leave remain.",
                *("planned", "draining", "blocked", "empty", "returning", "returned"),
            ),
            "by": or_null(TIME),
            "started_at": TIME,
            "is_overdue": FLAG,
            **dict.fromkeys(("total", "done"), NUMBER),
            "reservations": array(TEXT, description="Those that it breaks."),
            "notes": array(TEXT),
            "servers": array(reference("move")),
        }
    ),
    "gathering": record(
        {
            **dict.fromkeys(("id", "host"), or_null(TEXT)),
            **dict.fromkeys(("flavor", "summary"), TEXT),
            "state": choice(
                "The first two need no move.",
                *("fits", "impossible", "planned", "gathering", "done", "failed"),
            ),
            "servers": array(reference("move")),
        }
    ),
}

ROUTES: tuple[Route, ...] = (
    Route("GET", "/v1/drains", drains.index, _RULE, 200, many("drain")),
    Route("POST", "/v1/drains", drains.create, _RULE, 200, one("drain"), _NEW_DRAIN),
    Route("GET", "/v1/drains/{host}", drains.show, _RULE, 200, one("drain")),
    Route("POST", "/v1/drains/{host}/return", drains.give_back, _RULE, 200, one("drain"), _RETURN),
    Route("GET", "/v1/gatherings", drains.list_gatherings, _RULE, 200, many("gathering")),
    Route("POST", "/v1/gatherings", drains.gather, _RULE, 200, one("gathering"), _NEW_GATHERING),
    Route("DELETE", "/v1/gatherings/{gathering}", drains.cancel_gathering, _RULE, 204),
)
