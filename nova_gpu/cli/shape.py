"""nova-gpu card shapes and card change"""

from __future__ import annotations

import argparse
import time
from typing import Any, Sequence

from cliff.lister import Lister
from cliff.show import ShowOne

from nova_gpu.capacity import fitting, shapes
from nova_gpu.cli.base import Lines, card_address
from nova_gpu.cli.brokered import BrokerCommand, many, one

_COLUMNS = (
    *("host", "address", "shape", "could_become", "when"),
    *("next_shape", "next_at", "reason", "pinned"),
)
_MOST_LINES = 4


class ListShapes(BrokerCommand, Lister):
    """List what each card with several shapes is, what it could become, and when."""

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        return many(_COLUMNS, self.broker.call("GET", "shapes")["shapes"])


class ChangeCard(BrokerCommand, ShowOne):
    """Have a card take one of its shapes and keep it, or let it follow demand again.

    It takes no new server, its harvest servers are parked, and it changes once it is empty.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("host", metavar="HOST", help="The compute node, as in `card list`.")
        parser.add_argument("address", metavar="ADDRESS", type=card_address, help="The card's.")
        choice = parser.add_mutually_exclusive_group(required=True)
        choice.add_argument("--shape", metavar="NAME", help="As in `card shapes`.")
        choice.add_argument(
            "--follow-demand", action="store_true", help="Let the planner choose its shape again."
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        path = "hosts", parsed_args.host, "cards", parsed_args.address, "shape"
        return one(self.broker.call("PUT", *path, body={"shape": parsed_args.shape})["shape"])


def prospects(demand: fitting.FlavorNeeds, nodes: Sequence[fitting.Node]) -> Lines:
    """Return the cards that would serve the flavor in another shape. A table shows only a few."""
    handles, now = fitting.handles_of([node.host for node in nodes]), time.time()
    found = [each for node in nodes for each in shapes.prospects(node, demand, handles, now)]
    lines = [f"{p.host} {p.address}: {p.shape} to {p.could_become}, {p.when}" for p in found]
    more = [f"and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
    return Lines([each._asdict() for each in found], lines[:_MOST_LINES] + more)
