"""What the cloud has free and what a server takes of it, as amounts that add up."""

from __future__ import annotations

import math
import sys
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Callable, Mapping, Sequence

# By the resource class of the host's own, or by the name that a footprint has for a card's slots.
Amounts = Mapping[str, int]

# For the passes of the broker that lie between the steps.
SLACK_S = 30


@dataclass(frozen=True, eq=False)
class Footprint:
    """What one server of a flavor takes. `cards` has, by host, the cards that it can use.

    After them come those that it could use in another shape, of which nothing is free yet.
    `most` gives how many could start on a host when the cloud was read. It knows what amounts do
    not show, such as a host's limit for one server. So many of the slots must be `together` on
    one card. `classes` has the resource class of its slots on each host. On the `choosy` hosts it
    can use only some slots of that class, so a count of them does not say whether it fits.
    """

    kind: str
    own: Amounts
    slots: int
    cards: Mapping[str, Sequence[str]]
    most: Callable[[str], int] = lambda _: sys.maxsize
    together: int = 1
    classes: Mapping[str, str] = field(default_factory=dict)
    choosy: frozenset[str] = frozenset()
    may_change: bool = False  # Some of its cards can change their shape.

    @property
    def bookable(self) -> list[str]:
        return [host for host, cards in self.cards.items() if cards and host not in self.choosy]

    def class_on(self, host: str) -> str:
        return self.classes.get(host, self.kind)

    def amounts(self, host: str, count: int = 1) -> Amounts:
        """Return what so many take of a host, by resource class."""
        one = {**self.own, self.class_on(host): self.slots}
        return {name: amount * count for name, amount in one.items() if amount}

    def only(self, host: str) -> Footprint:
        return replace(self, cards={host: self.cards[host]})

    def room(self, host: str, free: Amounts) -> int:
        """Return how many such servers the `free` amounts of a host are enough for."""
        if host not in self.cards:
            return 0
        slots = 0
        for card in self.cards[host]:
            slots += free.get(card, 0) // self.together * self.together
        count = slots // self.slots if self.slots else self.most(host)
        for name, amount in self.own.items():
            if count > 0 and name in free:
                count = min(count, free[name] // amount)
        return max(count, 0)

    def on(self, host: str) -> Amounts:
        """Return what one takes of a host, as if it were on the first card that it can use."""
        return {**self.own, **dict.fromkeys(self.cards.get(host, ())[:1], self.slots)}


def count_within(left: Amounts, amounts: Amounts) -> int:
    """Return how many times the amounts fit. A host need not list what it has from elsewhere."""
    return max(min((left[name] // n for name, n in amounts.items() if name in left), default=0), 0)


# Of a flavor whose GPUs no agent reports. Only a boot can tell whether it fits.
UNKNOWN = Footprint("", {}, 0, {})


@dataclass(frozen=True)
class MeasuredDurations:
    """How long things have been taking. The defaults hold until they have been measured."""

    park_s: float = 120
    boot_s: float = 120
    parallel_boots: int = 10
    change_s: float = 0  # Of a card's shape, in a cloud where any can change.
    of_each_park_s: Sequence[float] = ()  # Of the running harvest servers, the quickest first.


@dataclass(frozen=True, eq=False)
class ChangeableCard:
    """A card with the `slots` that it has, and those that it would have in each of its `shapes`.

    `classes` has the resource class of any of those. From when it is `asked` to take a shape it
    takes no server, and once that `is_started` it cannot be called back. Demand has no say over
    one that is `pinned` to a shape.
    """

    host: str
    address: str
    shape: str | None
    slots: Amounts
    shapes: Mapping[str, Amounts]
    classes: Mapping[str, str] = field(default_factory=dict)
    asked: str | None = None
    is_started: bool = False
    pinned: str | None = None
    changed_at: float = -math.inf

    def shape_for(self, footprint: Footprint) -> str | None:
        """Return the shape in which it would hold the most such servers, if it must change."""
        usable = footprint.cards.get(self.host, ())
        counts = {
            name: sum(count for key, count in slots.items() if key in usable)
            for name, slots in self.shapes.items()
            if name != self.shape or self.asked
        }
        return max(filter(counts.get, counts), key=counts.__getitem__, default=None)

    def by_class(self, slots: Amounts) -> Counter[str]:
        found: Counter[str] = Counter()
        for key, count in slots.items():
            found[self.classes.get(key, key)] += count
        return found


@dataclass(frozen=True)
class Inventory:
    """The `free` amounts of each host, and the number of `slots` of each kind in service.

    For a host with reservations, `firm` has by class what servers without an end may still take.
    """

    free: Mapping[str, Amounts]
    slots: Amounts = field(default_factory=dict)
    durations: MeasuredDurations = field(default_factory=MeasuredDurations)
    firm: Mapping[str, Amounts] = field(default_factory=dict)
    changeable: Sequence[ChangeableCard] = ()


def unmeasured_park_s(usual_s: float) -> float:
    """Return the time to count on for a server that has never been parked. Late costs the most."""
    return 2 * usual_s


def remeasured(known_s: float | None, took_s: float) -> float:
    """Return a duration's new estimate.

    It leans to the slow side: early costs a few idle minutes, and late keeps a class waiting.
    """
    if known_s is None:
        return took_s
    return known_s + (took_s - known_s) * (0.5 if took_s > known_s else 0.1)
