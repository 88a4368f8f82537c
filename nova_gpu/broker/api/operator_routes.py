"""The routes of the operator's pages."""

from __future__ import annotations

from nova_gpu.broker.api.route import Route
from nova_gpu.broker.api.schemas import Schema

COMPONENTS: dict[str, Schema] = {}

ROUTES: tuple[Route, ...] = ()
