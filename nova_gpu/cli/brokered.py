"""What the commands that talk to the broker share."""

from __future__ import annotations

import functools
from typing import Any, Iterable, Mapping, Sequence

from nova_gpu.cli.base import CloudCommand, Lines
from nova_gpu.clients.broker import BrokerClient
from nova_gpu.errors import CloudError, NeedsAdmin


class BrokerCommand(CloudCommand):
    @functools.cached_property
    def broker(self) -> BrokerClient:
        return BrokerClient(self.connect())

    def ask_as_member(self, refusal: NeedsAdmin, *path: str, **query: str) -> Any:
        """Return the broker's answer to what Placement refused. Without one, the refusal stands."""
        try:
            return self.broker.call("GET", *path, **query)
        except CloudError as error:
            raise CloudError(f"{refusal}, or a broker: {error}") from error


def one(facts: Mapping[str, Any]) -> tuple[list[str], list[Any]]:
    return list(facts), [_cell(value) for value in facts.values()]


def many(names: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> tuple[Sequence[str], Any]:
    return names, [[_cell(row[name]) for name in names] for row in rows]


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        return Lines(value, _lines(value))
    if isinstance(value, str):
        return Lines(value, value.splitlines())
    return Lines(value, _lines(value)) if isinstance(value, list) else value


def _lines(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list):
        return [line for item in value for line in _lines(item)]
    return [str(value)]
