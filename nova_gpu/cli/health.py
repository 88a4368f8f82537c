"""nova-gpu card health and recover, which ask the agent on this machine"""

from __future__ import annotations

import argparse
import os
import time
from pathlib import Path
from typing import Any, Iterable
from urllib.parse import urlencode

from cliff.lister import Lister

from nova_gpu.cli.base import Command, Lines, card_address
from nova_gpu.cli.escaping import printable
from nova_gpu.options import AGENT_SOCKET
from nova_gpu.telemetry.exporters import local

_COLUMNS = ("host", "address", "model", "state", "faults", "cordon_reason", "servers")


class ShowHealth(Command, Lister):
    """Show each card's faults, their remedies and its servers, from this machine's agent."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_socket(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        answer = local.ask(socket_of(parsed_args), "/v1/cards")
        for line in troubles(answer):
            self.note(line)
        return _COLUMNS, [_row(card) for card in answer["cards"]]


class RecoverCard(Command, Lister):
    """Clear a card's faults once it has been reset or repaired, so that it takes servers again."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("address", metavar="ADDRESS", type=card_address, help="The card's.")
        parser.add_argument("--host", metavar="NAME", help="Where the agent serves several.")
        add_socket(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        query = {key: value for key in ("address", "host") if (value := vars(parsed_args)[key])}
        route = f"/v1/recover?{urlencode(query, errors='replace')}"
        answer = local.ask(socket_of(parsed_args), route, "POST")
        cards = [card for card in answer["cards"] if query.items() <= card.items()]
        for card in cards:
            if card["sick_by_hand"]:
                self.note(
                    "It stays out until the trait CUSTOM_NOVA_GPU_SICK, set by hand, is gone."
                )
            elif card["state"] != "ok":
                self.note(f"It has no fault, but stays out because it is {card['state']}.")
        return _COLUMNS, [_row(card) for card in cards]


def add_socket(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--socket",
        metavar="FILE",
        type=Path,
        default=os.environ.get("NOVA_GPU_SOCKET") or None,
        help=f"The agent's. Default: $NOVA_GPU_SOCKET, or else {AGENT_SOCKET}.",
    )


def socket_of(arguments: argparse.Namespace) -> Path:
    return Path(arguments.socket or AGENT_SOCKET)


def troubles(answer: Any) -> Iterable[str]:
    for source in answer["sources"]:
        for cause in filter(None, [source["error"], *source["problems"]]):
            yield printable(f"{source['name']} on {source['host']}: {cause}")


def _row(card: Any) -> tuple[Any, ...]:
    faults = [
        line
        for fault in card["faults"]
        for since in [time.strftime("%Y-%m-%d %H:%M", time.localtime(fault["since"]))]
        for line in (f"{fault['code']} since {since}", f"{fault['meaning']}; {fault['remedy']}")
    ]
    servers = [server["id"] or server["guest"] for server in card["servers"]]
    return (
        card["host"],
        card["address"],
        card["model"],
        card["state"],
        Lines(card["faults"], faults),
        Lines(card["cordon_reason"], [card["cordon_reason"] or ""]),
        Lines(card["servers"], servers),
    )
