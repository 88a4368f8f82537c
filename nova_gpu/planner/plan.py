"""The one function that decides who gets GPUs, and who gives them up."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Iterator, Sequence

from nova_gpu.planner import emptying, victims
from nova_gpu.planner.claims import Action, Claim, Plan, PlanSettings, Rank, State, Verb, Yields
from nova_gpu.planner.inventory import UNKNOWN, Footprint, Inventory
from nova_gpu.planner.ledger import Ledger
from nova_gpu.planner.lending import Lending
from nova_gpu.planner.shaping import Shaping


def plan(inventory: Inventory, claims: Sequence[Claim], settings: PlanSettings, now: float) -> Plan:
    """Weigh all claims on one inventory.

    Those that are due are served first, then those that are due before a lent slot could be taken
    back, and then the later ones; each lot by rank, and the oldest first. Harvest servers share
    what is left. A card changes its shape for a claim that has no other room, and desktops are
    moved off a card only for one that is still left without.
    """
    planner = _Planner(inventory, claims, settings, now)
    wishes = sorted(filter(planner.is_wish, claims), key=planner.urgency)
    unmet = [(claim, planner.serve(claim)) for claim in wishes if claim.rank < Rank.RESERVE]
    # The waiting line's servers never leave, so they get no card that a pool is about to want.
    in_line: Counter[Footprint] = Counter()
    for claim, count in (each for each in unmet if each[0].rank is Rank.WAITING):
        while count and planner.change_for(claim):
            count = planner.hold(claim, count)
        in_line[claim.footprint] += count
    planner.lending.take_turns()
    # Nobody is parked for the reserve, so a logout and the next login cancel out.
    for claim in wishes:
        if claim.rank >= Rank.RESERVE:
            planner.hold(claim, claim.count)
    planner.lending.lend(planner.shaping.use_empty)
    actions = [*planner.actions, *planner.lending.actions()]
    # The room for a move is sure only while no other server is on its way to a slot.
    unsettled = planner.ledger.kinds_in_doubt | {action.claim.footprint.kind for action in actions}
    offered = (c for c in claims if c.yields is Yields.BY_MOVING and c.state is State.RUNNING)
    if movable := [claim for claim in offered if claim.footprint.kind not in unsettled]:
        still = in_line + planner.lending.unserved()
        planned = planner.ledger, planner.shaping.busy_hosts()
        actions += emptying.moves(inventory, movable, still, *planned, settings, now)
    return Plan(actions, planner.ledger.holds, planner.short, planner.shaping.changes)


class _Planner:
    def __init__(
        self, inventory: Inventory, claims: Sequence[Claim], settings: PlanSettings, now: float
    ) -> None:
        self.actions: list[Action] = []
        self.short: list[Claim] = []
        self.ledger = Ledger(inventory.free, inventory.firm)
        self.lending = Lending(self.ledger, claims, settings, now)
        self.shaping = Shaping(self.ledger, self.lending, inventory, claims, settings, now)
        self._now = now
        self._soon = now + settings.reclaim_s(inventory.durations)
        self._deletable: list[Claim] = []
        for claim in claims:
            if claim.state is State.LEAVING:
                self.ledger.release(claim)
            elif claim.yields is Yields.BY_DELETION and claim.end <= now:
                self._delete(claim, claim)
            elif claim.yields is Yields.BY_DELETION:
                self._deletable.append(claim)

    def is_wish(self, claim: Claim) -> bool:
        is_unplaced = claim.state in (State.WANTED, State.COMING) and claim.host is None
        return is_unplaced and claim.rank < Rank.HARVEST and claim.end > self._now

    def urgency(self, claim: Claim) -> tuple[object, ...]:
        """A server that has been started cannot be called back, so it comes before all others."""
        when = claim.start > self._soon, claim.start > self._now
        return claim.state is not State.COMING, *when, claim.rank, claim.since

    def serve(self, claim: Claim) -> int:
        """Return for how many there will be no room."""
        count = claim.count
        if claim.state is State.COMING:
            for _ in self._take_free(claim):
                pass
            return 0
        if claim.start <= self._now:
            count -= self._start(claim)
        may_change, is_near = claim.rank < Rank.WAITING, claim.start <= self._soon
        while count := self.hold(claim, count):
            if not (
                (may_change and self.shaping.use_empty(claim))
                or (is_near and self._make_room(claim, count))
                or (is_near and may_change and self.shaping.use_lent(claim))
            ):
                self.lending.keep_from(claim.footprint)
                break
        return count

    def change_for(self, claim: Claim) -> bool:
        return self.shaping.use_empty(claim) or self.shaping.use_lent(claim)

    def hold(self, claim: Claim, count: int) -> int:
        """Keep room for so many, and return for how many there is none."""
        ledger, footprint, lasting = self.ledger, claim.footprint, claim.is_lasting
        for done in range(count):
            host = ledger.host_now(footprint, lasting) or ledger.host_soon(footprint, lasting)
            if host is None:
                return count - done
            ledger.take(footprint, host, hold=True)
            ledger.stay(footprint, host, int(lasting))
        return 0

    def _start(self, claim: Claim) -> int:
        """Return how many found room, which is kept also for those that cannot start yet."""
        hosts = [None] * claim.count if claim.footprint is UNKNOWN else [*self._take_free(claim)]
        if started := hosts[: claim.at_once]:
            self.actions.append(Action(Verb.START, claim, claim.reason, Counter(started)))
        if len(hosts) < claim.count:
            self.short.append(claim)
        return len(hosts)

    def _take_free(self, claim: Claim) -> Iterator[str | None]:
        for _ in range(claim.count):
            host = self.ledger.host_now(claim.footprint, claim.is_lasting)
            if host is None:
                return
            self.ledger.take(claim.footprint, host, True, in_doubt=claim.state is State.COMING)
            self.ledger.stay(claim.footprint, host, int(claim.is_lasting))
            yield host

    def _make_room(self, claim: Claim, count: int) -> bool:
        """Have some claims yield, and return whether any could. Deleting is the quicker way."""
        behind = [
            other
            for other in reversed(self._deletable)
            if other.owner == claim.owner and (claim.rank, claim.since) < (other.rank, other.since)
        ]
        behind = behind if claim.start <= self._now else []
        allowed = functools.partial(self.ledger.allows, claim)
        chosen = victims.choose(claim.footprint, count, self.ledger.soon, behind, allowed)
        for other in chosen:
            self._deletable.remove(other)
            self._delete(other, claim)
        return bool(chosen) or self.lending.park_for(claim, count)

    def _delete(self, claim: Claim, cause: Claim) -> None:
        self.actions.append(Action(Verb.DELETE, claim, cause.reason))
        self.ledger.release(claim)
