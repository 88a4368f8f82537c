"""The routes of cards' shapes."""

from __future__ import annotations

from nova_gpu.broker.api import shapes
from nova_gpu.broker.api.route import Route, many, one
from nova_gpu.broker.api.schemas import (
    FLAG,
    TEXT,
    TIME,
    Schema,
    array,
    choice,
    or_null,
    record,
    text,
)
from nova_gpu.model.cloud import ChangeStage

COMPONENTS: dict[str, Schema] = {
    "shape": record(
        {
            **dict.fromkeys(("host", "address", "when"), TEXT),
            **dict.fromkeys(("shape", "next_shape", "reason"), or_null(TEXT)),
            "could_become": array(TEXT),
            "next_at": or_null(TIME),
            "stage": choice("Of its change.", *(each.value for each in ChangeStage), None),
            "pinned": FLAG,
        }
    )
}
_CHOICE = record({"shape": or_null(text("One that its host's layout file lists.", 64))})
_OF_CARD = "/v1/hosts/{host}/cards/{address}/shape"

ROUTES = (
    Route("GET", "/v1/shapes", shapes.index, "service:read", 200, many("shape")),
    Route("PUT", _OF_CARD, shapes.pin, "host:manage", 200, one("shape"), _CHOICE),
)
