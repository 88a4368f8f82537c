"""The routes of the help desk."""

from __future__ import annotations

from nova_gpu.broker.api import help_desk, schemas
from nova_gpu.broker.api.route import Route, many
from nova_gpu.broker.api.schemas import NUMBER, TEXT, TIME, Schema, array, or_null, record
from nova_gpu.broker.help_desk.messages import MOST_CHARACTERS

_ALL, _RULE = "/v1/help-desk/desktops", "desktop:help"
_ONE = f"{_ALL}/{{desktop}}"
_DESKTOP = schemas.reference("helped_desktop")
_ANSWER = record({"desktop": _DESKTOP})
_OF_A_DESKTOP = schemas.COMPONENTS["desktop"]["properties"]
_MINUTES = schemas.count("Default: the pool's `extension_minutes`.", least=1, most=7 * 24 * 60)
_MESSAGE = {
    **schemas.text("Plain text, which may have several lines.", MOST_CHARACTERS),
    "not": {"pattern": r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]"},
}

COMPONENTS: dict[str, Schema] = {
    "message": record({**dict.fromkeys(("id", "sender", "text"), TEXT), "at": TIME}),
    "helped_desktop": record(
        {
            **{name: _OF_A_DESKTOP[name] for name in help_desk.SHARED_FACTS},
            "server_name": or_null(TEXT),
            **dict.fromkeys(("created_at", "last_used_at"), TIME),
        }
    ),
    "helped_server": record(
        {
            "status": TEXT,
            **dict.fromkeys(("task", "fault", "host", "host_trouble"), or_null(TEXT)),
            "cards": {
                **or_null(array(record(dict.fromkeys(("address", "model", "state"), TEXT)))),
                "description": "Null while Placement does not answer.",
            },
        }
    ),
}

ROUTES: tuple[Route, ...] = (
    Route(
        "GET",
        _ALL,
        help_desk.index,
        _RULE,
        200,
        record({"desktops": array(_DESKTOP), "total": NUMBER}),
        query={
            "search": "Part of a user's name or a title, or the start of a server's name or an ID.",
            "limit": f"Up to {help_desk.MOST_AT_ONCE}.",
            "offset": "How many to leave out.",
        },
    ),
    Route("GET", _ONE, help_desk.show, _RULE, 200, _ANSWER),
    Route(
        "GET",
        f"{_ONE}/server",
        help_desk.server,
        _RULE,
        200,
        record({"server": or_null(schemas.reference("helped_server"))}),
    ),
    Route(
        "GET",
        f"{_ONE}/events",
        help_desk.events,
        _RULE,
        200,
        many("event"),
        query={"limit": "Up to 1000.", "before": "An event's ID."},
    ),
    Route("POST", f"{_ONE}/restart", help_desk.restart, _RULE, 200, _ANSWER),
    Route("POST", f"{_ONE}/wake", help_desk.wake, _RULE, 200, _ANSWER),
    Route(
        "POST",
        f"{_ONE}/extend",
        help_desk.extend,
        _RULE,
        200,
        _ANSWER,
        record({"minutes": _MINUTES}, ("minutes",)),
    ),
    Route("POST", f"{_ONE}/disconnect", help_desk.disconnect, _RULE, 200, _ANSWER),
    Route(
        "POST",
        f"{_ONE}/messages",
        help_desk.send_message,
        _RULE,
        201,
        _ANSWER,
        record({"text": _MESSAGE}),
    ),
    Route(
        "DELETE",
        "/v1/desktops/{desktop}/messages/{message}",
        help_desk.dismiss_message,
        "desktop:use",
        204,
    ),
)
