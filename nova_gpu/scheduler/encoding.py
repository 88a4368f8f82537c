"""A snapshot as lines of JSON, one for each host, in which form workers share it."""

from __future__ import annotations

import functools
import hashlib
import json
import sys
from typing import Any

from nova_gpu.model.card import Hypervisor, Mode, RemoteFx
from nova_gpu.model.cloud import (
    CardFacts,
    ChangeStage,
    GpuHost,
    Offer,
    Provider,
    Shape,
    ShapeChange,
    State,
    Stock,
)
from nova_gpu.model.floors import Floor
from nova_gpu.model.numa import NumaNode
from nova_gpu.placement.holds import Hold
from nova_gpu.placement.snapshot import Snapshot, interned


def encode(snapshot: Snapshot) -> bytes:
    """Return the snapshot for a `Decoder`."""
    lines = [(snapshot.unreadable, snapshot.holds, snapshot.floors), *snapshot.hosts.values()]
    return "\n".join(map(_to_json, lines)).encode()


def _plain(value: object) -> object:
    if isinstance(value, CardFacts):
        return _to_json(vars(value))  # Many hosts have like cards, and a text is decoded only once.
    return sorted(value) if isinstance(value, frozenset) else vars(value)


_to_json = json.JSONEncoder(default=_plain).encode


class Decoder:
    """Decodes one snapshot after another. A host that has not changed stays the same object."""

    def __init__(self) -> None:
        self._hosts: dict[bytes, GpuHost] = {}

    def decode(self, content: bytes) -> Snapshot:
        first, *lines = content.split(b"\n")
        unreadable, holds, floors = json.loads(first)
        keyed = ((hashlib.sha256(line).digest(), line) for line in lines)
        self._hosts = {key: self._hosts.get(key) or _host(json.loads(line)) for key, line in keyed}
        hosts = {host.uuid: host for host in self._hosts.values()}
        holds = {uuid: Hold(**hold) for uuid, hold in holds.items()}
        floors = {uuid: tuple(Floor(**each) for each in own) for uuid, own in floors.items()}
        return Snapshot(hosts, unreadable, holds, floors)


def _host(fields: dict[str, Any]) -> GpuHost:
    fields.update(
        hypervisor=Hypervisor(fields["hypervisor"]),
        cards={address: _card(card) for address, card in fields["cards"].items()},
        providers={uuid: _provider(each) for uuid, each in fields["providers"].items()},
        left_over={uuid: _provider(each) for uuid, each in fields["left_over"].items()},
        stock={name: Stock(**stock) for name, stock in fields["stock"].items()},
        traits=interned(frozenset(fields["traits"])),
        numa_nodes=tuple(map(_numa_node, fields["numa_nodes"])),
    )
    return GpuHost(**fields)


def _numa_node(fields: dict[str, Any]) -> NumaNode:
    for name in ("pages_mb", "reserved_mb"):
        fields[name] = {int(size): mb for size, mb in fields[name].items()}
    return NumaNode(**{**fields, "cores": tuple(fields["cores"])})


@functools.lru_cache(maxsize=1024)
def _card(text: str) -> CardFacts:
    fields = json.loads(text)
    if remotefx := fields["remotefx"]:
        remotefx["max_monitors"] = tuple(map(tuple, remotefx["max_monitors"]))
        fields["remotefx"] = RemoteFx(**remotefx)
    if change := fields["change"]:
        fields["change"] = ShapeChange(**{**change, "stage": ChangeStage(change["stage"])})
    fields.update(
        mode=Mode(fields["mode"]),
        state=State(fields["state"]),
        offers=tuple(Offer(**offer) for offer in fields["offers"]),
        faults=tuple(fields["faults"]),
        shapes=tuple(map(_shape, fields["shapes"])),
    )
    return CardFacts(**fields)


def _shape(fields: dict[str, Any]) -> Shape:
    offers = tuple(Offer(**offer) for offer in fields["offers"])
    return Shape(fields["name"], Mode(fields["mode"]), offers)


def _provider(fields: dict[str, Any]) -> Provider:
    fields.update(
        card=sys.intern(fields["card"]),
        resource_class=sys.intern(fields["resource_class"]),
        traits=interned(frozenset(fields["traits"])),
    )
    return Provider(**fields)
