"""nova-gpu queue submit, list and cancel"""

from __future__ import annotations

import argparse
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.brokered import BrokerCommand, many
from nova_gpu.cli.harvest import SubmitJobs

_COLUMNS = ("id", "name", "state", "place", "likely_at", "flavor", "since", "server_id", "reason")


class SubmitTurns(SubmitJobs):
    """Have servers booted in your project when GPUs are free. They then run as any other does."""

    flavor_help = "Name or ID of a GPU flavor."

    def submit(self, body: dict[str, Any]) -> Any:
        return self.broker.call("POST", "queue", body=body)["turns"]


class ListTurns(BrokerCommand, Lister):
    """List your project's servers in the waiting line, with their places and likely times."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--all", action="store_true", help="Every project's.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        turns = self.broker.call("GET", "queue", all=str(parsed_args.all))["turns"]
        return many((*_COLUMNS, "project_id") if parsed_args.all else _COLUMNS, turns)


class CancelTurns(BrokerCommand):
    """Take servers out of the waiting line. Delete one that has started through Nova."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("turn", nargs="+", help="Its ID, from `queue list`.")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        for turn in parsed_args.turn:
            self.broker.call("DELETE", "queue", turn)
