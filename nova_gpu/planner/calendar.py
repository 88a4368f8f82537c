"""What each host has to give over time, by resource class."""

from __future__ import annotations

import math
import operator
from collections import Counter
from typing import Iterable, Mapping, NamedTuple, Sequence

from nova_gpu.planner.inventory import Amounts, ChangeableCard, Footprint, count_within


class Use(NamedTuple):
    """One that `is_taken` is that of servers that exist."""

    start: float
    end: float
    amounts: Amounts
    is_taken: bool = False


class Calendar:
    """A host's `room` is all that no server without an end has. The `uses` take from it.

    The `changeable` cards are wholly in that room. It counts on the `changes` of some of them.
    """

    def __init__(
        self, room: Mapping[str, Amounts], changeable: Sequence[ChangeableCard] = ()
    ) -> None:
        self.room = room
        self.changes: dict[ChangeableCard, str] = {}
        self._changeable = changeable
        self.uses: dict[str, list[Use]] = {}
        self._left: dict[str, dict[tuple[float, float], Amounts]] = {}

    def copy(self) -> Calendar:
        other = Calendar(self.room, self._changeable)
        other.changes = dict(self.changes)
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

    def change_for(self, footprint: Footprint, start: float, end: float = math.inf) -> str | None:
        """Change, for good, cards that nothing needs as they are, so that one more fits.

        Return their host. Those that are already being emptied go first.
        """
        cards = [each for each in self._changeable if each not in self.changes]
        cards.sort(key=lambda card: not card.asked)
        bookable = set(footprint.bookable)
        for host in dict.fromkeys(card.host for card in cards if card.host in bookable):
            amounts, room = footprint.amounts(host), Counter(self.room[host])
            left, unused = Counter(self.left(host, start, end)), Counter(self.left(host, -math.inf))
            before, chosen = count_within(left, amounts), {}
            for card in (each for each in cards if each.host == host):
                shape, lost = card.shape_for(footprint), card.by_class(card.slots)
                if shape is None or shape == card.shape or count_within(unused, lost) < 1:
                    continue
                chosen[card] = shape
                for each in (room, left, unused):
                    each.subtract(lost)
                    each.update(card.by_class(card.shapes[shape]))
                if count_within(left, amounts) > before:
                    self.room = {**self.room, host: room}
                    self._left.pop(host, None)
                    self.changes.update(chosen)
                    return host
        return None

    def ends(self, hosts: Iterable[str]) -> list[float]:
        """Return the times at which room comes free on these hosts."""
        return sorted({use.end for host in hosts for use in self.uses.get(host, ())} - {math.inf})
