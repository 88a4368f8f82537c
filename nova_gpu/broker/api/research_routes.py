"""The routes of capacity, reservations, the waiting line and limits."""

from __future__ import annotations

from nova_gpu.broker.api import capacity, limits, queue, reservations
from nova_gpu.broker.api import research_schemas as bodies
from nova_gpu.broker.api.route import Route, many, one

_ALL = {"all": "`true` for every project's."}
_SEE, _READ, _WRITE = "capacity:read", "reservation:read", "reservation:write"
_LIST, _ONE = "/v1/reservations", "/v1/reservations/{reservation}"
_SERVERS = "/v1/limited-servers"

ROUTES = (
    Route("GET", "/v1/capacity", capacity.index, _SEE, 200, many("capacity", "capacities")),
    Route(
        *("GET", "/v1/capacity/calendar", capacity.calendar, _SEE, 200, many("hour")),
        query={"flavor": "Its name or ID.", "start": "With its zone.", "hours": "Up to 336."},
    ),
    Route(
        *("GET", "/v1/capacity/explanation", capacity.explain, _SEE, 200, one("explanation")),
        query={"subject": "The name or ID of a flavor or a server."},
    ),
    Route("GET", _LIST, reservations.index, _READ, 200, many("reservation"), query=_ALL),
    Route(
        "POST", _LIST, reservations.create, _WRITE, 201, one("reservation"), bodies.NEW_RESERVATION
    ),
    Route("GET", _ONE, reservations.show, _READ, 200, one("reservation")),
    Route(
        "PATCH",
        _ONE,
        reservations.update,
        _WRITE,
        200,
        one("reservation"),
        bodies.RESERVATION_CHANGE,
    ),
    Route("DELETE", _ONE, reservations.delete, _WRITE, 204),
    Route("GET", "/v1/queue", queue.index, "queue:read", 200, many("turn"), query=_ALL),
    Route("POST", "/v1/queue", queue.submit, "queue:submit", 201, many("turn"), bodies.NEW_TURNS),
    Route("DELETE", "/v1/queue/{turn}", queue.cancel, "queue:submit", 204),
    Route("GET", "/v1/limits", limits.index, "limit:read", 200, many("limit")),
    Route("POST", "/v1/limits", limits.create, "limit:manage", 201, one("limit"), bodies.NEW_LIMIT),
    Route("DELETE", "/v1/limits/{limit}", limits.delete, "limit:manage", 204),
    Route(
        "GET",
        _SERVERS,
        limits.servers,
        "limit:read",
        200,
        many("limited_server", "servers"),
        query=_ALL,
    ),
    Route("POST", f"{_SERVERS}/{{server}}/keep", limits.keep, "limit:keep", 204),
)
