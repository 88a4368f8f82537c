"""The routes of pools' bookings and owners."""

from __future__ import annotations

from nova_gpu.broker.api import rights, schemas
from nova_gpu.broker.api.route import Route, one
from nova_gpu.broker.api.schemas import Schema

COMPONENTS: dict[str, Schema] = {
    "rights": schemas.record(dict.fromkeys(("operator", "help_desk", "classes"), schemas.FLAG)),
}

ROUTES: tuple[Route, ...] = (
    Route("GET", "/v1/rights", rights.show, "rights:read", 200, one("rights")),
)
