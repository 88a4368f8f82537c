"""nova-gpu limit create, list, delete, servers and keep"""

from __future__ import annotations

import argparse
import math
from typing import Any

from cliff.lister import Lister
from cliff.show import ShowOne

from nova_gpu.broker.api.research_schemas import NEW_LIMIT
from nova_gpu.cli.brokered import BrokerCommand, many, one

_SETTINGS = {name: each for name, each in NEW_LIMIT["properties"].items() if name != "name"}
_RULES = ("name", "project_id", "flavor", "max_hours", "idle_hours", "warning_hours", "extensions")
_SERVERS = ("id", "name", "flavor", "state", "cause", "ends_at", "can_keep")


def hours(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError(text)
    return float(text)


class CreateLimit(BrokerCommand, ShowOne):
    """Have ordinary GPU servers shelved, after a warning, when they run or idle for too long."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("name", help="The rule's name.")
        kinds: dict[str, Any] = {"string": str, "number": hours, "integer": int}
        for name, schema in _SETTINGS.items():
            flag = "--" + name.replace("_", "-")
            parser.add_argument(flag, type=kinds[schema["type"]], help=schema["description"])

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        given = {name: getattr(parsed_args, name) for name in ("name", *_SETTINGS)}
        body = {name: value for name, value in given.items() if value is not None}
        return one(self.broker.call("POST", "limits", body=body)["limit"])


class ListLimits(BrokerCommand, Lister):
    """List the limits on your project's GPU servers, or for an operator all of them."""

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        return many(_RULES, self.broker.call("GET", "limits")["limits"])


class DeleteLimit(BrokerCommand):
    """Remove a limit, and withdraw its warnings."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("limit", help="Its name.")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.broker.call("DELETE", "limits", parsed_args.limit)


class ListLimitedServers(BrokerCommand, Lister):
    """List your project's servers that a limit or a reservation covers, and when each ends."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--all", action="store_true", help="Every project's.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        rows = self.broker.call("GET", "limited-servers", all=str(parsed_args.all))["servers"]
        return many((*_SERVERS, "project_id") if parsed_args.all else _SERVERS, rows)


class KeepServer(BrokerCommand):
    """Say that you still need a server, so that a limit does not shelve it yet."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("server", help="Its name or ID.")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.broker.call("POST", "limited-servers", parsed_args.server, "keep")
