"""nova-gpu card list, cordon and uncordon"""

from __future__ import annotations

import argparse
import dataclasses
import time
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.base import CloudCommand, Lines, card_address
from nova_gpu.clients.cards import CardUse, list_cards, set_cordon
from nova_gpu.clients.cloud_state import barred_hosts
from nova_gpu.model.cloud import ShapeChange, State
from nova_gpu.model.times import timestamp
from nova_gpu.options import AGENT_TIMEOUT_S
from nova_gpu.placement.snapshot import SnapshotReader

_COLUMNS = (
    *("host", "address", "model", "mode", "state", "profiles", "slots", "used", "servers"),
    *("reasons", "shape", "shapes", "change"),
)


class ListCards(CloudCommand, Lister):
    """List every GPU in the cloud, with its slots and servers. This needs the admin role."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--host", metavar="NAME", help="Only this compute node's cards.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        cloud = self.connect()
        snapshot = SnapshotReader(cloud.placement).read()
        hosts = [h for h in snapshot.hosts.values() if parsed_args.host in (None, h.name)]
        for name, cause in sorted(snapshot.unreadable.items()):
            self.note(f"Cannot read {name}: {cause}")
        if not hosts:
            self.note(f"No nova-gpu-agent has reported from {parsed_args.host or 'any host'}.")
        for host in hosts:
            silent_s = time.time() - host.heartbeat
            if silent_s > AGENT_TIMEOUT_S:
                self.note(f"The agent of {host.name} has been silent for {silent_s // 60:.0f} min.")
        for name, why in sorted(barred_hosts(cloud, hosts).items()):
            state = "disabled" if why == "host-disabled" else "down"
            self.note(f"{name} is {state} in Nova, so none of its cards takes a server.")
        return _COLUMNS, [_row(use) for use in list_cards(cloud, hosts)]


class UncordonCard(CloudCommand, Lister):
    """Let a cordoned card take servers again. This needs the admin role."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("host", metavar="HOST", help="The compute node, as in `card list`.")
        parser.add_argument("address", metavar="ADDRESS", type=card_address, help="The card's.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        use = set_cordon(self.connect(), parsed_args.host, parsed_args.address, None)
        if use.card.state is not State.OK:
            self.note(f"It is not cordoned, but stays out because it is {use.card.state.value}.")
        return _COLUMNS, [_row(use)]


class CordonCard(UncordonCard):
    """Keep new servers off a card, and list those that stay on it. This needs the admin role."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--reason", metavar="TEXT", required=True, help="For `card list`.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        use = set_cordon(self.connect(), parsed_args.host, parsed_args.address, parsed_args.reason)
        if use.used is None:
            self.note("Nova picks this host's cards itself, so the whole host may be avoided.")
        return _COLUMNS, [_row(use)]


def _row(use: CardUse) -> tuple[Any, ...]:
    card = use.card
    return (
        use.host.name,
        card.address,
        card.model,
        card.mode.value,
        card.state.value,
        Lines([offer.profile for offer in card.offers if offer.profile]),
        sum(offer.slots for offer in card.offers),
        use.used,
        Lines(sorted(use.servers.values())),
        Lines([*card.faults, *filter(None, [card.cordon_reason])]),
        card.shape,
        Lines([shape.name for shape in card.shapes]),
        _change(card.change),
    )


def _change(change: ShapeChange | None) -> Lines:
    if change is None:
        return Lines(None, [])
    since = timestamp(change.since)
    fields = {**dataclasses.asdict(change), "stage": change.stage.value, "since": since}
    summary = f"to {change.shape}: {change.stage.value} at {since}"
    return Lines(fields, [summary, *filter(None, [change.reason])])
