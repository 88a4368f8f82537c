"""What each host has to give over time, by resource class."""

from __future__ import annotations

import math
import operator
from collections import Counter
from typing import Iterable, Mapping, NamedTuple

from nova_gpu.planner.inventory import Amounts, Footprint, count_within


class Use(NamedTuple):
    """One that `is_taken` is that of servers that exist."""

    start: float
    end: float
    amounts: Amounts
    is_taken: bool = False


class Calendar:
    """A host's `room` is all that no server without an end has. The `uses` take from it."""

    def __init__(self, room: Mapping[str, Amounts]) -> None:
        self.room = room
        self.uses: dict[str, list[Use]] = {}
        self._left: dict[str, dict[tuple[float, float], Amounts]] = {}

    def copy(self) -> Calendar:
        other = Calendar(self.room)
        other.uses = {host: list(uses) for host, uses in self.uses.items()}
        other._left = dict(self._left)
        return other

    def add(
        self,
        host: str,
        footprint: Footprint,
        count: int,
        start: float,
        end: float,
        is_taken: bool = False,
    ) -> None:
        if count > 0:
            self.uses.setdefault(host, []).append(
                Use(start, end, footprint.amounts(host, count), is_taken)
            )
            self._left.pop(host, None)

    def untaken(self) -> Calendar:
        """Return it with only the uses that no server has yet."""
        other = Calendar(self.room)
        other.uses = {h: [use for use in own if not use.is_taken] for h, own in self.uses.items()}
        return other

    def peak(self, host: str, start: float, end: float = math.inf) -> Counter[str]:
        """Return the most of each class that is used at once."""
        uses = [use for use in self.uses.get(host, ()) if use.start < end and start < use.end]
        steps = [(max(use.start, start), 1, use.amounts) for use in uses]
        steps += [(use.end, -1, use.amounts) for use in uses]
        level: dict[str, int] = {}
        most: Counter[str] = Counter()
        for _, sign, amounts in sorted(steps, key=operator.itemgetter(0, 1)):
            for name, amount in amounts.items():
                level[name] = reached = level.get(name, 0) + sign * amount
                if reached > most.get(name, 0):
                    most[name] = reached
        return most

    def left(self, host: str, start: float, end: float = math.inf) -> Amounts:
        """Return what is free for all of that time."""
        if host not in self.uses:
            return self.room[host]
        known = self._left.setdefault(host, {})
        if (start, end) not in known:
            peak = self.peak(host, start, end)
            known[start, end] = {name: n - peak[name] for name, n in self.room[host].items()}
        return known[start, end]

    def fits(self, footprint: Footprint, host: str, start: float, end: float = math.inf) -> int:
        if host not in self.room or not footprint.cards.get(host):
            return 0
        return count_within(self.left(host, start, end), footprint.amounts(host))

    def ends(self, hosts: Iterable[str]) -> list[float]:
        """Return the times at which room comes free on these hosts."""
        return sorted({use.end for host in hosts for use in self.uses.get(host, ())} - {math.inf})
