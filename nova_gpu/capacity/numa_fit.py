"""Put guests on a host's NUMA nodes one after another, as Nova does."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import AbstractSet, Any, Callable, Iterable, Mapping, Sequence

from nova_gpu.capacity.numa_room import NodeRoom
from nova_gpu.model.cloud import CardFacts, Offer
from nova_gpu.model.numa import GuestCell, NumaLoad, NumaNode

DEFAULT_PCI_POLICY = "legacy"
# Nova tries every order of a host's nodes, which on a larger host would take hours.
_NODES_TRIED_IN_FULL = 8
_MOST_TRIES = math.factorial(_NODES_TRIED_IN_FULL)


def with_numa_policies(card: CardFacts, aliases: Iterable[Mapping[str, Any]]) -> CardFacts:
    """Return the card with the NUMA policy of each offer whose alias is among Nova's `aliases`."""
    policies: dict[str | None, str | None] = {
        str(alias.get("name")).strip(): str(alias.get("numa_policy") or "") or None
        for alias in aliases
    }

    def marked(offers: Iterable[Offer]) -> tuple[Offer, ...]:
        return tuple(replace(o, numa_policy=policies.get(o.alias, o.numa_policy)) for o in offers)

    shapes = tuple(replace(shape, offers=marked(shape.offers)) for shape in card.shapes)
    return replace(card, offers=marked(card.offers), shapes=shapes)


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
        search = _Search(cells, self._is_known)
        for room, cell in zip(search.nodes(rooms, take_devices), cells):
            room.take(cell)
        return search.obstacle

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
    """The search for one guest's nodes. It settles the page size of each of the `cells`.

    `obstacle` is what stopped the try that got furthest.
    """

    def __init__(self, cells: list[GuestCell], is_known: bool) -> None:
        self._cells, self._is_known = cells, is_known
        self._obstacles: dict[int, str] = {}
        self._lacking: dict[tuple[int, int], str | None] = {}
        # Nova remembers each verdict under the cell's ID, which it changes to that of the last
        # node that took the cell. Unequal cells so get each other's verdicts, and we must too.
        self._cell_ids = list(range(len(cells)))

    @property
    def obstacle(self) -> str | None:
        return self._obstacles[max(self._obstacles)] if self._obstacles else None

    def nodes(
        self, rooms: Sequence[NodeRoom], take_devices: Callable[[frozenset[int]], bool]
    ) -> Sequence[NodeRoom]:
        """Return a node for each cell, or none at all."""
        count, refused = len(self._cells), set()
        if self._is_known:
            able = [room for room in rooms if not all(map(room.lacks, self._cells))]
            if len(able) < count:
                full = next(room for room in rooms if room not in able)
                self._note(0, full.lacks(self._cells[0]))
                return ()
            rooms = able if len(rooms) > _NODES_TRIED_IN_FULL else rooms
        for chosen in itertools.islice(itertools.permutations(rooms, count), _MOST_TRIES):
            if all(self._fits(room, index) for index, room in enumerate(chosen)):
                ids = frozenset(room.node.id for room in chosen)
                if ids not in refused and take_devices(ids):
                    self._obstacles.clear()
                    return chosen
                refused.add(ids)
                self._obstacles[count] = (
                    f"needs its GPUs on the {count} NUMA node(s) that it runs on"
                )
        return ()

    def _fits(self, room: NodeRoom, index: int) -> bool:
        key, cell = (room.node.id, self._cell_ids[index]), self._cells[index]
        if self._is_known and key not in self._lacking:
            # Nova keeps the first size of page that it finds room in, whichever node it ends on.
            if cell.page_size and (page_kb := room.page_kb_for(cell)):
                self._cells[index] = replace(cell, page_size=page_kb)
            self._lacking[key] = room.lacks(cell)
        if lacking := self._lacking.get(key):
            self._note(index, lacking)
            return False
        self._cell_ids[index] = room.node.id
        return True

    def _note(self, index: int, lacking: str | None) -> None:
        count = len(self._cells)
        where = "one NUMA node" if count == 1 else f"one of its {count} NUMA nodes"
        self._obstacles.setdefault(index, f"needs {lacking} on {where}")
