"""One route of the API."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Mapping

from nova_gpu.broker.api import schemas
from nova_gpu.broker.api.call import Call
from nova_gpu.broker.api.schemas import Schema


@dataclass(frozen=True)
class Route:
    """`rule` is the policy that the caller must pass, before any that the handler checks."""

    method: str
    path: str
    handler: Callable[[Call], Any]
    rule: str
    status: int = 200
    answer: Schema | None = None
    body: Schema | None = None
    query: Mapping[str, str] | None = None


def one(name: str) -> Schema:
    return schemas.record({name: schemas.reference(name)})


def many(name: str, plural: str = "") -> Schema:
    return schemas.record({plural or f"{name}s": schemas.array(schemas.reference(name))})
