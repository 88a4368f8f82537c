"""nova-gpu discover"""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli import source
from nova_gpu.cli.base import Command, Lines
from nova_gpu.model.card import Card, Host

_BRIEF = ("address", "model", "mode", "memory_mb", "numa_node", "driver", "profiles")
_ALL = ("host", "hypervisor", *(field.name for field in dataclasses.fields(Card)))


class Discover(Command, Lister):
    """List this host's GPUs. It needs no cloud and no configuration."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        source.add_arguments(parser)
        parser.add_argument(
            "--long", action="store_true", help="Show every column, as JSON and YAML always do."
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        hosts = source.discover(parsed_args, self.note)
        cards = [(host, card) for host in hosts for card in host.cards]
        if not cards:
            self.note("No GPU was found.")
        for _, card in cards:
            if card.unusable:
                self.note(f"{card.address} ({card.model}): {card.unusable}")
        names = _ALL
        if parsed_args.formatter == "table" and not (parsed_args.long or parsed_args.columns):
            names = ("host", *_BRIEF) if len(hosts) > 1 else _BRIEF
        rows = (_row(host, card) for host, card in cards)
        return names, [[row[name] for name in names] for row in rows]


def _row(host: Host, card: Card) -> dict[str, Any]:
    row = dataclasses.asdict(card)
    lines = {
        "profiles": [
            f"{p.id}  {p.name}  {p.available} of {p.max_instances} free" for p in card.profiles
        ],
        "companions": [
            f"{c.address}  {c.kind}  {c.driver or 'no driver'}" for c in card.companions
        ],
        "vgpus": [f"{v.profile_id} on {v.parent}  {v.guest or ''}".rstrip() for v in card.vgpus],
        "other_names": list(card.other_names),
        "vfs": [vf.address for vf in card.vfs],
    }
    row.update({name: Lines(_plain(row[name]), text) for name, text in lines.items()})
    row["remotefx"] = _plain(row["remotefx"])
    return {**row, "mode": card.mode.value, "host": host.name, "hypervisor": host.hypervisor.value}


def _plain(value: Any) -> Any:
    """Return the value with lists for its tuples, which YAML does not have."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value
