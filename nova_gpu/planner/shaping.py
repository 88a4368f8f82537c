"""The part of a plan that chooses the shapes of cards."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Iterator, NamedTuple, Sequence

from nova_gpu.planner import victims
from nova_gpu.planner.claims import Change, Claim, PlanSettings, Rank, Reason, State, Yields
from nova_gpu.planner.inventory import ChangeableCard, Inventory
from nova_gpu.planner.ledger import Ledger
from nova_gpu.planner.lending import Lending

_PINNED = Reason("pinned", "a reservation or an operator wants the card in this shape")
_FOR_HARVEST = Reason("harvest", "a harvest server is waiting for a card of this shape")


class _Option(NamedTuple):
    """A card, the shape that it would take, and the servers that would be parked for that."""

    card: ChangeableCard
    shape: str
    jobs: Sequence[Claim]


class Shaping:
    """Changes only cards that are empty or have nothing but harvest servers, unless pinned.

    A change that has been asked for is weighed anew in each plan, until its host has started it.
    """

    def __init__(
        self,
        ledger: Ledger,
        lending: Lending,
        inventory: Inventory,
        claims: Sequence[Claim],
        settings: PlanSettings,
        now: float,
    ) -> None:
        self.changes: list[Change] = []
        self._ledger, self._lending = ledger, lending
        self._rested_at = now - settings.min_run_s
        self._jobs: dict[ChangeableCard, list[Claim]] = {}
        on_host: dict[str | None, list[Claim]] = {}
        self._asked_hosts = {card.host for card in inventory.changeable if card.asked}
        self._moving_hosts: set[str | None] = set()
        for claim in claims if inventory.changeable else ():
            if claim.rank is Rank.HARVEST:
                on_host.setdefault(claim.host, []).append(claim)
            elif claim.yields is Yields.BY_MOVING and claim.state is State.COMING:
                self._moving_hosts.add(claim.host)
        for card in inventory.changeable:
            jobs = [job for job in on_host.get(card.host, ()) if job.takes.keys() & card.slots]
            left = victims.without(inventory.free[card.host], jobs)
            is_lent = all(left.get(key, count) >= count for key, count in card.slots.items())
            if card.asked:
                ledger.close(card.host, card.slots)
            if card.asked and card.is_started:
                ledger.expect(card.host, card.shapes[card.asked])
            elif card.pinned not in (None, card.shape):
                if card.asked or card.host not in self._moving_hosts:
                    self._pin(card, str(card.pinned), jobs, is_lent)
            elif is_lent and card.pinned is None:
                self._jobs[card] = jobs
                if not (jobs or card.asked):
                    ledger.set_aside(card.host, card.slots)

    def busy_hosts(self) -> set[str | None]:
        """Return those on which a card is to change, or a server is moving."""
        return {*self._asked_hosts, *self._moving_hosts, *(each.card.host for each in self.changes)}

    def use_empty(self, claim: Claim) -> bool:
        """Make room for one more on cards that are empty, or are being emptied for the like."""
        return self._change(claim, may_park=False)

    def use_lent(self, claim: Claim) -> bool:
        """Make room for one more on cards whose harvest servers must first be parked."""
        return self._change(claim, may_park=True)

    def _pin(self, card: ChangeableCard, shape: str, jobs: Sequence[Claim], is_lent: bool) -> None:
        """Nothing is parked, or counted on, while another server keeps the card as it is."""
        self.changes.append(Change(card, shape, _PINNED))
        self._ledger.close(card.host, card.slots)
        if is_lent:
            running = self._lending.running(jobs)
            self._lending.park([j for j in running if self._lending.may_park(j, True)], _PINNED)
            self._ledger.expect(card.host, card.shapes[shape])

    def _change(self, claim: Claim, may_park: bool) -> bool:
        footprint, ledger = claim.footprint, self._ledger
        chosen: dict[str, list[_Option]] = {}
        cost = functools.partial(self._cost, claim.rank <= Rank.USER)
        for option in sorted(self._options(claim, may_park), key=cost):
            host = option.card.host
            options = [*chosen.get(host, ()), option]
            jobs = {job.id: job for each in options for job in each.jobs}
            after = victims.without(ledger.soon[host], [*jobs.values()])
            gained: Counter[str] = Counter()
            for card, shape, _ in options:
                after.update({**dict.fromkeys(card.slots, 0), **card.shapes[shape]})
                gained.update(card.by_class(card.shapes[shape]))
            if sum(after.get(key, 0) for key in footprint.cards[host]) < footprint.slots:
                chosen[host] = options
            elif footprint.room(host, after) and self._is_allowed(claim, host, options, gained):
                reason = _FOR_HARVEST if claim.rank is Rank.HARVEST else claim.reason
                self._lending.park([*jobs.values()], reason)
                for each in options:
                    self._apply(each, reason)
                return True
        return False

    def _options(self, claim: Claim, may_park: bool) -> Iterator[_Option]:
        lending = self._lending
        for card, jobs in self._jobs.items():
            running = lending.running(jobs)
            if card.host in self._moving_hosts or (running and not (may_park or card.asked)):
                continue
            shape = card.shape_for(claim.footprint)
            if shape is None or (running and not may_park and shape != card.asked):
                continue
            is_under_way = shape == card.asked
            # Only those that can wait do so, which is what keeps a card from flapping.
            if claim.rank >= Rank.WAITING and card.changed_at > self._rested_at:
                continue
            is_urgent = is_under_way or claim.rank <= Rank.USER
            is_parkable = all(lending.may_park(job, is_urgent) for job in running)
            if is_parkable and (card.asked or self._is_unspoken(card, running)):
                yield _Option(card, shape, running)

    def _is_unspoken(self, card: ChangeableCard, running: Sequence[Claim]) -> bool:
        return all(
            self._ledger.unspoken(card.host, key) + sum(job.takes.get(key, 0) for job in running)
            >= count
            for key, count in card.slots.items()
        )

    def _is_allowed(
        self, claim: Claim, host: str, options: Sequence[_Option], gained: Counter[str]
    ) -> bool:
        """The host's reservations must keep their room."""
        ledger = self._ledger
        lost: Counter[str] = Counter()
        for card, _, _ in options:
            lost.update(card.by_class(card.slots))
        ledger.add_firm(host, gained)
        may_stay = not claim.is_lasting or ledger.may_stay(claim.footprint, host)
        ledger.add_firm(host, gained, -1)
        return may_stay and not ledger.is_reserved(host, lost)

    def _apply(self, option: _Option, reason: Reason) -> None:
        (card, shape, _), ledger = option, self._ledger
        del self._jobs[card]
        ledger.close(card.host, card.slots)
        ledger.expect(card.host, card.shapes[shape])
        ledger.add_firm(card.host, card.by_class(card.shapes[shape]))
        ledger.add_firm(card.host, card.by_class(card.slots), -1)
        if shape != card.shape:
            self.changes.append(Change(card, shape, reason))

    def _cost(self, urgent: bool, option: _Option) -> tuple[object, ...]:
        """The least work goes first: no change at all, one that is under way, then few parks."""
        card, shape, jobs = option
        order = [self._lending.park_order(job, urgent) for job in jobs if not job.stopped]
        return shape != card.shape, shape != card.asked, len(order), max(order, default=())
