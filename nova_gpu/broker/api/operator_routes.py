"""The routes of the operator's pages."""

from __future__ import annotations

from nova_gpu.broker.api import history, hosts, operations, pool_counts, schemas
from nova_gpu.broker.api.route import Route, many
from nova_gpu.broker.api.schemas import (
    FLAG,
    NUMBER,
    TEXT,
    TIME,
    Schema,
    array,
    choice,
    count,
    or_null,
    record,
    reference,
    text,
)
from nova_gpu.model.cloud import ChangeStage

_READ = "service:read"
_CORDON = "/v1/hosts/{host}/cards/{address}/cordon"
_SEARCH = "Words that must all occur, in any case."
_HOST_STATE = choice("Of its nova-compute.", "ok", "disabled", "down")
_SLOTS = {
    "slots": count("The sum of the next three."),
    "in_use": count("Slots that servers hold."),
    "free": count("Slots that can be given out."),
    "out_of_service": count("Empty slots that cannot."),
}
_OF_POOL = schemas.COMPONENTS["pool"]["properties"]
_NUMBER_OR_NULL = or_null({"type": "number"})

COMPONENTS: dict[str, Schema] = {
    "card": record(
        {
            **dict.fromkeys(("host", "address", "model", "mode", "state"), TEXT),
            **dict.fromkeys(("profiles", "faults", "could_become"), array(TEXT)),
            **dict.fromkeys(("cordon_reason", "shape"), or_null(TEXT)),
            **_SLOTS,
            "host_state": _HOST_STATE,
            "in_service": {**FLAG, "description": "Its state and its host's are both `ok`."},
            "used": or_null(count("Null where Placement does not know which card a server has.")),
            "change": or_null(
                record(
                    {
                        **dict.fromkeys(("shape", "reason"), TEXT),
                        "stage": choice("How far it is.", *(each.value for each in ChangeStage)),
                        "since": TIME,
                    }
                )
            ),
            "occupants": array(
                record(
                    {
                        **dict.fromkeys(("server", "server_id", "role"), TEXT),
                        **dict.fromkeys(("desktop_id", "user_name", "error"), or_null(TEXT)),
                        "harvest": FLAG,
                        "renderer": schemas.COMPONENTS["desktop"]["properties"]["renderer"],
                    }
                )
            ),
        }
    ),
    "host": record(
        {
            "name": TEXT,
            "state": _HOST_STATE,
            "zone": or_null(TEXT),
            "servers_in_error": NUMBER,
            **dict.fromkeys(("agent_silent", "trouble"), FLAG),
            **_SLOTS,
            "cards": array(reference("card")),
        }
    ),
    "pool_count": record(
        {
            **dict.fromkeys(("id", "name", "description", "kind", "time_zone"), TEXT),
            **dict.fromkeys(("ready", "starting", "in_use", "queued", "maximum"), NUMBER),
            **dict.fromkeys(("closing", "recovered"), FLAG),
            "waiting_for": _OF_POOL["waiting_for"],
            "wanted": count("The desktops that it is after now, in use and spare."),
            "asleep": count("Those that are shelved, and hold no GPU."),
            "broken": array(
                record(dict.fromkeys(("desktop_id", "user_name"), TEXT)),
                description="Those in use that are in ERROR, or do not answer.",
            ),
        }
    ),
    "project": record(dict.fromkeys(("id", "name"), TEXT)),
    "history_step": record(
        {
            "start": TIME,
            **dict.fromkeys((*history.MEANS, "mean_wait_seconds"), _NUMBER_OR_NULL),
            **dict.fromkeys(("most_in_use", *history.COUNTS), or_null(NUMBER)),
        }
    ),
}

_HOSTS = record(
    {
        "hosts": array(reference("host")),
        "found": count("How many match, on all pages."),
        "totals": record(
            {**_SLOTS, **dict.fromkeys(("hosts", "cards", "cards_in_service"), NUMBER)}
        ),
        "as_of": TIME,
        "age_seconds": NUMBER,
        "stale": {**FLAG, "description": "The cloud does not answer. This is the last reading."},
    }
)
_HISTORY = record(
    {"period": TEXT, "step_seconds": NUMBER, "history": array(reference("history_step"))}
)

ROUTES: tuple[Route, ...] = (
    Route("GET", "/v1/cards", hosts.cards, _READ, 200, many("card")),
    Route(
        *("GET", "/v1/hosts", hosts.index, _READ, 200, _HOSTS),
        query={
            "search": f"{_SEARCH} If no host or card has them, its servers and users count too.",
            "trouble": "`true` for those with a card out of service, an error or a silent agent.",
            "limit": "Up to 1000. Default: 100.",
            "offset": "How many to leave out.",
            "max_age": "A reading that is younger than this many seconds will do.",
        },
    ),
    Route(
        *("PUT", _CORDON, hosts.cordon, "host:manage", 204),
        body=record({"reason": text("One line, for other operators.")}),
    ),
    Route("DELETE", _CORDON, hosts.uncordon, "host:manage", 204),
    Route("GET", "/v1/pool-counts", pool_counts.index, _READ, 200, many("pool_count", "pools")),
    Route("GET", "/v1/projects", operations.projects, _READ, 200, many("project")),
    Route(
        *("GET", "/v1/events", operations.events, _READ, 200, many("event")),
        query={
            "pool": "Only this pool's.",
            "search": _SEARCH,
            "until": "None after this time, which has its zone.",
            "limit": "Up to 1000.",
            "before": "An event's ID.",
        },
    ),
    Route(
        *("GET", "/v1/history", history.index, _READ, 200, _HISTORY),
        query={"period": "`day`, `week` or `term`.", "until": "With its zone. Default: now."},
    ),
)
