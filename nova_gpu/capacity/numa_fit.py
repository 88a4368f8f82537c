"""Put guests on a host's NUMA nodes one after another, as Nova does."""

from __future__ import annotations

from dataclasses import replace
from typing import AbstractSet, Any, Callable, Iterable, Mapping, Sequence

from nova_gpu.capacity.numa_room import NodeRoom
from nova_gpu.model.cloud import CardFacts
from nova_gpu.model.numa import GuestCell, NumaLoad, NumaNode

DEFAULT_PCI_POLICY = "legacy"


def with_numa_policies(card: CardFacts, aliases: Iterable[Mapping[str, Any]]) -> CardFacts:
    """Return the card with the NUMA policy of each offer whose alias is among Nova's `aliases`."""
    policies: dict[str | None, str | None] = {
        str(alias.get("name")).strip(): str(alias.get("numa_policy") or "") or None
        for alias in aliases
    }
    offers = (replace(o, numa_policy=policies.get(o.alias, o.numa_policy)) for o in card.offers)
    return replace(card, offers=tuple(offers))


class NumaHost:
    """The nodes of one host, which fill as guests are placed.

    Where the `nodes` are not known, only the cards' own nodes are, and any cell fits on those.
    """

    def __init__(
        self, nodes: Sequence[NumaNode], load: NumaLoad, card_nodes: AbstractSet[int]
    ) -> None:
        self._is_known = bool(nodes)
        nodes = nodes or [NumaNode(each, socket=0) for each in sorted(card_nodes or {0})]
        self._rooms = [NodeRoom(node, load) for node in nodes]
        self._sockets = {node.id: node.socket for node in nodes}

    def place(
        self,
        cells: Sequence[GuestCell],
        preference: Mapping[int | None, int],
        take_devices: Callable[[frozenset[int]], bool],
    ) -> str | None:
        """Place one guest, or return why it does not fit.

        Nodes are tried by their `preference`, highest first, and then the emptiest first.
        `take_devices` takes the guest's devices, if a guest on those nodes can have them.
        """
        rooms = self._rooms
        cells = list(cells if self._is_known else cells[: len(rooms)])
        if len(cells) > len(rooms):
            return f"needs {len(cells)} NUMA nodes, and the host has {len(rooms)}"
        if len(cells) < len(rooms):
            floats = cells[0].cpu_policy == "shared"
            rooms = sorted(
                rooms,
                key=lambda room: (
                    -preference.get(room.node.id, 0),
                    room.shared_used if floats else -sum(room.cores),
                    -room.free_mb,
                ),
            )
        search = _Search(rooms, cells, self._is_known, take_devices)
        chosen = search.nodes_after(())
        for room, cell in zip(chosen or (), cells):
            room.take(cell)
        return None if chosen else search.obstacle

    def distance(self, policy: str, card_node: int | None, guest: AbstractSet[int]) -> int | None:
        """Return how far a PCI device is from a guest's nodes, or None if the policy forbids it."""
        if card_node in guest:
            return 0
        if policy == "socket" and None not in self._sockets.values() and card_node in self._sockets:
            sockets = {self._sockets[node] for node in guest}
            return 1 if self._sockets[card_node] in sockets else None
        if card_node is None and policy in ("legacy", "preferred"):
            return 1
        return 2 if policy == "preferred" else None


class _Search:
    """The search for one guest's nodes. It settles the page size of each of the `cells`."""

    def __init__(
        self,
        rooms: Sequence[NodeRoom],
        cells: list[GuestCell],
        is_known: bool,
        take_devices: Callable[[frozenset[int]], bool],
    ) -> None:
        self._rooms, self._cells = rooms, cells
        self._is_known, self._take_devices = is_known, take_devices
        self._dead_ends: set[frozenset[int]] = set()
        self._lacking: dict[tuple[int, int], str | None] = {}
        self._obstacles: dict[int, str] = {}

    @property
    def obstacle(self) -> str:
        """What stopped the try that got furthest."""
        return self._obstacles[max(self._obstacles)]

    def nodes_after(self, chosen: tuple[NodeRoom, ...]) -> tuple[NodeRoom, ...] | None:
        """Return a node for each cell, with the `chosen` ones for the first cells."""
        ids, index, count = frozenset(r.node.id for r in chosen), len(chosen), len(self._cells)
        if ids in self._dead_ends:
            return None
        if index == count:
            if self._take_devices(ids):
                return chosen
            self._obstacles[index] = f"needs its GPUs on the {count} NUMA node(s) that it runs on"
        for room in self._rooms if index < count else ():
            if room in chosen:
                continue
            if lacking := self._lacks(room, index):
                where = "one NUMA node" if count == 1 else f"one of its {count} NUMA nodes"
                self._obstacles.setdefault(index, f"needs {lacking} on {where}")
            elif found := self.nodes_after((*chosen, room)):
                return found
        self._dead_ends.add(ids)
        return None

    def _lacks(self, room: NodeRoom, index: int) -> str | None:
        key, cell = (room.node.id, index), self._cells[index]
        if self._is_known and key not in self._lacking:
            # Nova keeps the first size of page that it finds room in, whichever node it ends on.
            if cell.page_size and (page_kb := room.page_kb_for(cell)):
                self._cells[index] = replace(cell, page_size=page_kb)
            self._lacking[key] = room.lacks(cell)
        return self._lacking.get(key)
