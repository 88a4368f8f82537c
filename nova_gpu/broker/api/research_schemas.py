"""JSON Schemas of capacity, reservations, the waiting line and limits."""

from __future__ import annotations

from nova_gpu.broker.api import schemas
from nova_gpu.broker.api.schemas import (
    FLAG,
    NAME,
    NUMBER,
    TEXT,
    TIME,
    array,
    choice,
    count,
    or_null,
    record,
    text,
)

_LABEL = {**text("What your project calls it.", 200), **schemas.ONE_LINE}
_WHEN = text("A time with its zone, such as 2027-01-31T09:00+01:00.", 64)
_RESERVED = {
    "name": _LABEL,
    "count": count("How many servers.", least=1, most=1000),
    "start": _WHEN,
    "end": _WHEN,
}
NEW_RESERVATION = record({**_RESERVED, "flavor": NAME}, optional=("count",))
RESERVATION_CHANGE = record(
    {**_RESERVED, "recall": {**FLAG, "description": "Take back the places that are lent."}},
    optional=(*_RESERVED, "recall"),
)
NEW_TURNS = {
    **schemas.NEW_JOBS,
    "properties": {**schemas.NEW_JOBS["properties"], "flavor": text("An ordinary GPU flavor.")},
}


def _hours(description: str) -> schemas.Schema:
    return {"type": "number", "exclusiveMinimum": 0, "maximum": 100_000, "description": description}


_RULE = {
    "project": text("Only this project's servers."),
    "flavor": text("Only those of this flavor."),
    "max_hours": _hours("How long a server may hold its GPU."),
    "idle_hours": _hours("How long its GPU may be idle."),
    "warning_hours": _hours("The least notice. Default: 24."),
    "extensions": count("How often its owner can start max_hours anew. Default: any number."),
}
NEW_LIMIT = record({"name": schemas.POOL_FIELDS["name"], **_RULE}, optional=tuple(_RULE))

_NEXT_AT = {**or_null(TIME), "description": "A guess at when one more can start, if none can now."}
_STATES = ("pending", "active", "lent", "ended")

COMPONENTS = {
    "capacity": record(
        {
            **dict.fromkeys(("flavor", "flavor_id"), TEXT),
            **dict.fromkeys(("can_start", "waiting"), NUMBER),
            "harvest": FLAG,
            "next_at": _NEXT_AT,
        }
    ),
    "explanation": record(
        {
            **dict.fromkeys(("flavor", "summary"), TEXT),
            **dict.fromkeys(("server", "status", "fault", "nearest_flavor"), or_null(TEXT)),
            "can_start": NUMBER,
            "next_at": _NEXT_AT,
        }
    ),
    "hour": record({"start": TIME, "count": count("How many can be reserved for this hour.")}),
    "reservation": record(
        {
            **dict.fromkeys(("id", "name", "project_id", "user_id", "flavor"), TEXT),
            **dict.fromkeys(("start", "end"), TIME),
            "state": choice("While it is `lent`, recall it before you boot.", *_STATES),
            "count": NUMBER,
            "used": count("How many servers it has."),
            "ready": count("How many more can start at once."),
            "lacking": count("For how many the cloud has no room, as when a card is sick."),
            "servers": array(TEXT),
        }
    ),
    "turn": record(
        {
            **dict.fromkeys(("id", "name", "flavor", "project_id", "reason"), TEXT),
            "server_id": or_null(TEXT),
            "state": choice("It leaves the line once it runs.", "queued", "starting", "failed"),
            "since": TIME,
            "place": or_null(count("Among those who wait for the same kind of GPU, from 1.")),
            "likely_at": {**or_null(TIME), "description": "A guess, where one can be made."},
        }
    ),
    "limit": record(
        {
            **dict.fromkeys(("id", "name"), TEXT),
            **dict.fromkeys(("project_id", "flavor"), or_null(TEXT)),
            **dict.fromkeys(("max_hours", "idle_hours"), or_null({"type": "number"})),
            "warning_hours": {"type": "number"},
            "extensions": or_null(NUMBER),
        }
    ),
    "limited_server": record(
        {
            **dict.fromkeys(("id", "name", "flavor", "project_id"), TEXT),
            "state": choice("Whether it has had notice.", "running", "noticed", "parking"),
            "cause": choice("What ends it first.", "reservation", "time", "idle", None),
            "ends_at": or_null(TIME),
            "can_keep": FLAG,
        }
    ),
}
