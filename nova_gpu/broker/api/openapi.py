"""The API's OpenAPI description."""

from __future__ import annotations

import re
from typing import Any

from nova_gpu.broker.api import schemas
from nova_gpu.broker.api.route import Route
from nova_gpu.broker.api.routes import COMPONENTS, ROUTES


def document() -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route)
    return {
        "openapi": "3.1.0",
        "info": {"title": "nova-gpu broker", "version": "1.0"},
        "security": [{"keystone": []}],
        "paths": paths,
        "components": {
            "schemas": COMPONENTS,
            "securitySchemes": {
                "keystone": {"type": "apiKey", "in": "header", "name": "X-Auth-Token"}
            },
        },
    }


def _operation(route: Route) -> dict[str, Any]:
    text = {"type": "string"}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": text}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    parameters += [
        {"name": name, "in": "query", "description": description, "schema": text}
        for name, description in (route.query or {}).items()
    ]
    operation = {
        "operationId": f"{route.handler.__module__.rpartition('.')[2]}_{route.handler.__name__}",
        "summary": route.handler.__doc__,
        "description": f"Policy: `gpu:{route.rule}`.",
        "parameters": parameters,
        "responses": {
            str(route.status): {"description": "Done.", **_content(route.answer)},
            "default": {"description": "Refused.", **_content(schemas.reference("error"))},
        },
    }
    if route.body is not None:
        operation["requestBody"] = _content(route.body)
    return operation


def _content(schema: schemas.Schema | None) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}} if schema else {}
