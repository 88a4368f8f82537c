"""Hosts and requests as the packing policy sees them. They are tuples because it hashes many."""

from __future__ import annotations

from typing import NamedTuple, Sequence, Tuple


class CardCapacity(NamedTuple):
    """The slots of one card. Cards of one `kind` serve the same requests."""

    slots: int
    free: int
    numa_node: int | None = None
    kind: str = ""

    @property
    def free_share(self) -> float:
        return self.free / self.slots if self.slots else 0.0


class HostCapacity(NamedTuple):
    """What is free on a host. CPUs may be in any unit, if requests use the same."""

    cards: tuple[CardCapacity, ...]
    cpus: int
    ram_mb: int
    total_cpus: int
    total_ram_mb: int


class RequestSize(NamedTuple):
    """A request for `slots` out of `card_slots` on each of `cards` cards of any of `kinds`."""

    cpus: int
    ram_mb: int
    cards: int = 0
    slots: int = 0
    card_slots: int = 1
    kinds: frozenset[str] = frozenset()

    @property
    def gpus(self) -> float:
        return self.cards * self.slots / self.card_slots


# The cards that a server would get, with the number of slots on each.
CardAllocation = Sequence[Tuple[CardCapacity, int]]
