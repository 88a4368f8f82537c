"""The routes of drains and gathering."""

from __future__ import annotations

from nova_gpu.broker.api.route import Route
from nova_gpu.broker.api.schemas import Schema

COMPONENTS: dict[str, Schema] = {}

ROUTES: tuple[Route, ...] = ()
