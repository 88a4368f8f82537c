"""The week of desktops, beside jobs that each need a whole card. The planner shapes the cards."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import Counter
from typing import Iterator, Sequence

from nova_gpu.planner import emptying
from nova_gpu.planner.claims import Claim, Plan, Verb
from nova_gpu.planner.desktops import PoolFacts
from nova_gpu.planner.inventory import ChangeableCard, Footprint, Inventory
from nova_gpu.simulator.batch import FOOTPRINT, SLOTS, SLOTS_A_HOST, Batch
from nova_gpu.simulator.week import Week, logins

POLICIES = ("default", "fixed-layout")
# As with `move_desktops` off. It is run only when it is named.
NO_MOVES = "no-moves"

SLOTS_A_CARD, CHANGE_S, MOVE_S = 4, 120, 180
CARDS = SLOTS // SLOTS_A_CARD
INSTANT_PCT = 99.5

_SPLIT, _WHOLE = "split", "whole"
_ADDRESSES = [str(number) for number in range(SLOTS_A_HOST // SLOTS_A_CARD)]


def run(policy: str, seed: int, batch: Batch) -> dict[str, float]:
    split = _least_split(seed) if policy == "fixed-layout" else CARDS // 2
    week = _MixedWeek(batch, seed, split, policy)
    return {**week.run(logins(seed)), "card_changes": week.changes, "desktop_moves": week.moves}


def _least_split(seed: int) -> int:
    """Return the fewest cards for desktops that keep this very week's logins instant."""

    @functools.lru_cache(CARDS)
    def is_enough(split: int) -> bool:
        week = _MixedWeek(Batch(), seed, split, "fixed-layout")
        week.has_jobs = False
        return week.run(logins(seed))["instant_login_pct"] >= INSTANT_PCT

    split = min(_most_at_once(seed) // SLOTS_A_CARD, CARDS)
    while split < CARDS and not is_enough(split):
        split += 1
    while split > 1 and is_enough(split - 1):
        split -= 1
    return split


def _most_at_once(seed: int) -> int:
    steps = [each for one in logins(seed) for each in ((one.at, 1), (one.at + one.stay_s, -1))]
    level = most = 0
    for _, step in sorted(steps):
        level += step
        most = max(most, level)
    return most


def _card(host: str, address: str, shape: str) -> ChangeableCard:
    shapes = {_SPLIT: {f"{address} {_SPLIT}": SLOTS_A_CARD}, _WHOLE: {f"{address} {_WHOLE}": 1}}
    return ChangeableCard(host, address, shape, shapes[shape], shapes)


class _MixedWeek(Week):
    """A host starts a change as soon as its card is empty."""

    job_footprint = Footprint(
        _WHOLE,
        {},
        1,
        {host: [f"{each} {_WHOLE}" for each in _ADDRESSES] for host in FOOTPRINT.cards},
    )
    slots_a_job = SLOTS_A_CARD

    def __init__(self, batch: Batch, seed: int, split: int, policy: str) -> None:
        super().__init__("default", batch, seed)
        self.changes = self.moves = 0
        self._may_change, self._may_move = policy != "fixed-layout", policy == "default"
        self._moving: dict[str, tuple[str, str]] = {}  # Each with its two hosts.
        self._moved_at: dict[str, float] = {}  # By desktop, or for spares by host.
        places = [(host, address) for host in FOOTPRINT.cards for address in _ADDRESSES]
        self._shaped = {
            place: _card(*place, _SPLIT if number < split else _WHOLE)
            for number, place in enumerate(places)
        }
        self.free = {host: {} for host in FOOTPRINT.cards}
        for card in self._shaped.values():
            self.free[card.host].update(card.slots)
        self._survey()

    def inventory(self) -> Inventory:
        durations = dataclasses.replace(self.durations, change_s=CHANGE_S * self._may_change)
        changeable = list(self._shaped.values()) if self._may_change else ()
        return Inventory(self.free, self._slots, durations, changeable=changeable)

    def movable(self, pools: Sequence[PoolFacts]) -> Iterator[Claim]:
        yield from map(
            emptying.under_way, {host for pair in self._moving.values() for host in pair}
        )
        if not self._may_move or self._moving or self.now % emptying.EVERY_S:
            return
        for facts in (each for each in pools if not (each.wanted and each.wanted(0).seats)):
            pool = self._pools[facts.spec.name]
            for key in (*pool.ready, *pool.in_use):
                (host, card), is_spare = self.places[key], key in pool.ready
                since = self._moved_at.get(host if is_spare else key, -math.inf)
                where = facts.footprint, host, {card: 1}
                yield emptying.movable(key, pool.spec.name, *where, is_spare, since)

    def _move(self, desktop: Claim, target: str) -> None:
        """It has a slot on both hosts meanwhile. A spare is deleted, and its pool boots another."""
        pool, key = self._pools[desktop.owner], desktop.id.split()[-1]
        if key in pool.ready:
            self._moved_at[str(desktop.host)] = self.now
            self._delete(pool, pool.ready.pop(key))
            return
        host, card = self.places[key]
        self.places[key] = self.occupy(desktop.footprint.only(target), target)
        self._moving[key], self._moved_at[key] = (host, target), self.now
        self.moves += 1

        def arrived() -> None:
            self.release(host, card)
            del self._moving[key]

        self.at(self.now + MOVE_S, arrived)

    def occupy(self, footprint: Footprint, host: str) -> tuple[str, str]:
        """The scheduler packs, whichever host the plan had in mind."""
        _, host, key = min(
            (self.free[card.host][key], card.host, key)
            for card in self._shaped.values()
            for key in card.slots
            if not card.asked
            and key in footprint.cards.get(card.host, ())
            and self.free[card.host][key]
        )
        self.free[host][key] -= 1
        return host, key

    def carry_out(self, decided: Plan) -> None:
        wanted = {change.card: change.shape for change in decided.changes}
        for place, card in self._shaped.items():
            if not card.is_started and card.asked != wanted.get(card):
                self._shaped[place] = card = dataclasses.replace(card, asked=wanted.get(card))
            is_empty = card.slots.items() <= self.free[card.host].items()
            if card.asked and is_empty and not card.is_started:
                self._shaped[place] = dataclasses.replace(card, is_started=True)
                self.at(self.now + CHANGE_S, functools.partial(self._changed, card))
        others = [action for action in decided.actions if action.verb is not Verb.MOVE]
        super().carry_out(dataclasses.replace(decided, actions=others))
        for action in (each for each in decided.actions if each.verb is Verb.MOVE):
            self._move(action.claim, str(next(iter(action.hosts))))

    def _changed(self, card: ChangeableCard) -> None:
        new = _card(card.host, card.address, str(card.asked))
        self._shaped[card.host, card.address] = dataclasses.replace(new, changed_at=self.now)
        for key in card.slots:
            del self.free[card.host][key]
        self.free[card.host].update(new.slots)
        self.changes += 1
        self._survey()

    def _survey(self) -> None:
        keys: dict[str, list[str]] = {host: [] for host in FOOTPRINT.cards}
        self._slots: Counter[str] = Counter()
        for card in sorted(self._shaped.values(), key=lambda card: card.shape != _SPLIT):
            keys[card.host] += card.shapes[_SPLIT]
            self._slots[str(card.shape)] += sum(card.slots.values())
        self.desktop_footprint = Footprint(_SPLIT, {}, 1, keys)
