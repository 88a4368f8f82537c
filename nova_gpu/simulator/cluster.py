"""Simulated hosts, and where a task fits on them."""

from __future__ import annotations

from typing import Iterator, NamedTuple, Protocol, Sequence

from nova_gpu.packing.sizes import CardAllocation, CardCapacity, HostCapacity, RequestSize


class Place(NamedTuple):
    """A host and some of its cards, by their positions."""

    host: int
    cards: tuple[int, ...]


class Cluster:
    """The simulated hosts, with what each has free.

    If `retyping`, an idle card takes the profile of its first task, and keeps it until idle.
    """

    def __init__(self, rooms: Sequence[HostCapacity], retyping: bool = False) -> None:
        self.rooms = list(rooms)
        self.retyping = retyping
        # The host of each change so far, from which a policy can tell what to judge again.
        self.changes: list[int] = []

    def fits(self, room: HostCapacity, task: RequestSize) -> bool:
        if room.cpus < task.cpus or room.ram_mb < task.ram_mb:
            return False
        return not task.cards or len(self.eligible(room, task)) >= task.cards

    def eligible(self, room: HostCapacity, task: RequestSize) -> list[int]:
        """Return the positions of the cards that could serve the task."""
        wanted, card_slots, kinds = task.slots, task.card_slots, task.kinds
        return [
            index
            for index, card in enumerate(room.cards)
            if (
                card.free >= wanted
                if card.slots == card_slots
                else self.retyping and card.free == card.slots
            )
            and card.kind in kinds
        ]

    def choices(self, room: HostCapacity, task: RequestSize) -> Iterator[tuple[int, ...]]:
        """The sets of cards that differ: each load once, or the fullest of each NUMA node."""
        eligible = self.eligible(room, task)
        if task.cards == 1:
            distinct: dict[CardCapacity, int] = {}
            for index in eligible:
                distinct.setdefault(room.cards[index], index)
            yield from ((index,) for index in distinct.values())
        elif len(eligible) >= task.cards:
            eligible.sort(key=lambda index: room.cards[index].free)
            nodes: dict[int | None, list[int]] = {}
            for index in eligible:
                nodes.setdefault(room.cards[index].numa_node, []).append(index)
            within = [cards for cards in nodes.values() if len(cards) >= task.cards]
            yield from (tuple(cards[: task.cards]) for cards in within or [eligible])

    def add(self, place: Place, task: RequestSize) -> None:
        self._change(place, task, 1)

    def remove(self, place: Place, task: RequestSize) -> None:
        self._change(place, task, -1)

    def _change(self, place: Place, task: RequestSize, count: int) -> None:
        room = self.rooms[place.host]
        cards = list(room.cards)
        for index, (load, slots) in zip(place.cards, take_of(room, place.cards, task)):
            cards[index] = load._replace(free=load.free - count * slots)
            if self.retyping and cards[index].free == load.slots:
                cards[index] = load._replace(slots=1, free=1)
        self.rooms[place.host] = room._replace(
            cards=tuple(cards),
            cpus=room.cpus - count * task.cpus,
            ram_mb=room.ram_mb - count * task.ram_mb,
        )
        self.changes.append(place.host)


def take_of(room: HostCapacity, cards: Sequence[int], task: RequestSize) -> CardAllocation:
    """Return what the task takes of these cards.

    A card with another number of slots is an idle one, about to take the task's profile.
    """
    take = []
    for index in cards:
        load = room.cards[index]
        if load.slots != task.card_slots:
            load = load._replace(slots=task.card_slots, free=task.card_slots)
        take.append((load, task.slots))
    return take


class Placer(Protocol):
    """A policy at work on one cluster. Where it says that a task goes, the task then goes."""

    def place(self, task: RequestSize) -> Place | None: ...
