"""Rank one host's allocation candidates, which is how the card is chosen."""

from __future__ import annotations

import re
from collections import Counter
from itertools import compress
from operator import itemgetter, not_
from typing import Any, Hashable, Iterator, Mapping, NamedTuple, Sequence

from nova_gpu.capacity import card_match
from nova_gpu.model.cloud import State
from nova_gpu.model.resource_names import GPU_CLASSES
from nova_gpu.packing.costs import Cost
from nova_gpu.packing.sizes import CardAllocation
from nova_gpu.scheduler.allocations import RequestAllocations
from nova_gpu.scheduler.indexed import HostView, Outlook, Rating
from nova_gpu.scheduler.request import GpuRequest
from nova_gpu.scheduler.verdict import UNKNOWN_CARD

Candidate = Mapping[str, Any]
Pools = Sequence[Mapping[str, Any]]

# Nova numbers the groups of an alias `<request id>-0`, `-1` and so on.
_GROUP_NUMBER = re.compile(r"-\d+$")


class Option(NamedTuple):
    """One way to serve a request on a host. It stands for all candidates with its `signature`.

    `root_part` numbers what it takes of the node itself, in the order that Nova prefers.
    """

    root_part: int
    rating: Rating
    signature: Hashable
    candidate: Candidate


_ALLOCATIONS = itemgetter("allocations")
_ROOT_PART_AND_RATING = itemgetter(0, 1)


class CardPicker:
    """Picks the cards of one host for one request.

    The snapshot may be seconds old. Where Placement itself will refuse a claim on a full card,
    old counts therefore only demote a candidate, and never drop it.
    """

    __slots__ = ("_all", "_allocations", "_base", "_full", "_host", "_request", "_usable", "_view")

    def __init__(
        self,
        view: HostView,
        request: GpuRequest,
        candidates: Sequence[Candidate],
        allocations: RequestAllocations,
    ) -> None:
        self._base = self._view = view
        self._host = view.host
        self._request = request
        self._allocations = allocations
        self._all = self._usable = candidates
        self._full: Sequence[str] = ()

    @property
    def sees_gpus(self) -> bool:
        return any(map(self.slots_in, self._all))

    def slots_in(self, candidate: Candidate) -> dict[str, int]:
        """Return the slots that the candidate takes of each GPU provider."""
        known, slots = self._host.providers, {}
        for uuid, allocation in candidate["allocations"].items():
            if uuid in known and known[uuid].resource_class in allocation["resources"]:
                slots[uuid] = allocation["resources"][known[uuid].resource_class]
        return slots

    def take_of(self, candidate: Candidate) -> CardAllocation:
        """Return the cards that the candidate takes, with the number of slots on each."""
        by_card = self._view.by_card(self.slots_in(candidate))
        return [(self._view.loads[card], amount) for card, amount in by_card.items()]

    def fit(self) -> list[Candidate]:
        """Return the candidates in Placement's order, less those on an unfit or unknown card."""
        return [
            candidate
            for candidate in self._all
            if not any(map(self._why_unfit, slots := self.slots_in(candidate)))
            and not self._has_unknown_card(candidate, slots)
        ]

    def refusals(self) -> dict[str, str]:
        """Return why each card that Placement offered cannot be had."""
        reasons = dict.fromkeys(self._full, "full")
        for uuid in self._offered():
            reason = self._why_unfit(uuid)
            if reason is not None:
                reasons[self._host.providers[uuid].card] = reason
        if any(self._has_unknown_card(each, self.slots_in(each)) for each in self._all):
            reasons[self._host.name] = UNKNOWN_CARD
        return reasons

    def options(self, pools: Pools, only_best: bool = False) -> list[Option]:
        """Return the usable candidates that differ, in the order of their ratings.

        With `only_best`, which is for a request for one slot, the rest may be left out.
        """
        in_pools = self._free_in_pools(pools) if self._request.pci else {}
        base = self._base
        if not (
            base.overstated
            or self._allocations.touches(self._host)
            or (in_pools and any(base.free[uuid] != count for uuid, count in in_pools.items()))
        ):
            self._view, self._usable = base, self._all
            if only_best and (best := self._first_offered()):
                return [best]
            options = self._ranked()
            # Placement has just offered these, so one that looks full shows the snapshot is behind.
            if all(option.rating.outlook < Outlook.PROBABLY_FULL for option in options):
                return options
        self._correct(in_pools)
        return self._ranked()

    def cost(self, option: Option) -> Cost:
        """Return the cost that compares this host, with the option's cards, to other hosts."""
        request = self._request
        scorer = self._view.scorer(self._allocations.prices)
        return scorer.cost(request.policy, option.rating.take, request.cpus, request.ram_mb)

    def for_later_filters(self, options: Sequence[Option]) -> list[Candidate]:
        """Return the best of each sort that Nova's PCI and NUMA filters could tell apart."""
        if not self._request.pci and not self._request.has_topology:
            return [options[0].candidate]
        sorts: dict[Hashable, Candidate] = {}
        for option in options:
            sorts.setdefault(self._sort_of(option), option.candidate)
        return list(sorts.values())

    def equals_of(self, options: Sequence[Option]) -> Iterator[tuple[Option, Candidate]]:
        """Return every usable candidate, best first."""
        groups: dict[Hashable, list[Candidate]] = {option.signature: [] for option in options}
        for signature, _, candidate in self._signed():
            groups.get(signature, []).append(candidate)
        return ((option, each) for option in options for each in groups[option.signature])

    def _ranked(self) -> list[Option]:
        view, request, prices = self._view, self._request, self._allocations.prices
        firsts: dict[Hashable, tuple[str, Candidate]] = {}
        for signature, addresses, candidate in self._signed():
            if signature not in firsts or addresses < firsts[signature][0]:
                firsts[signature] = addresses, candidate
        # Nova lists pinned CPUs ahead of its fallback to shared ones; that order must hold.
        parts = [self._root_part(c) for c in self._all] if request.has_topology else None
        options = []
        for signature, (_, candidate) in firsts.items():
            rating = view.rate(request.policy, prices, self.slots_in(candidate))
            if self._is_fit(rating, candidate):
                part = parts.index(self._root_part(candidate)) if parts else 0
                options.append(Option(part, rating, signature, candidate))
        options.sort(key=_ROOT_PART_AND_RATING)
        return options

    def _first_offered(self) -> Option | None:
        """Return the first of `_ranked` from the ratings that the view made in the background.

        This spares a look at each of a host's VFs. It is None if the snapshot may be behind.
        """
        view, usable = self._view, self._usable
        is_current = len(usable) == len(view.open)
        ratings = view.single_slots(self._request.policy, self._allocations.prices)
        for uuid, rating in ratings.items():
            lacking = map(view.open_alike[uuid].isdisjoint, map(_ALLOCATIONS, usable))
            candidate = next(compress(usable, map(not_, lacking)), None)
            if candidate is None:
                is_current = False
            elif not is_current and any(map(view.open.isdisjoint, map(_ALLOCATIONS, usable))):
                return None
            elif self._is_fit(rating, candidate):
                return Option(0, rating, view.alike[uuid], candidate)
        return None

    def _is_fit(self, rating: Rating, candidate: Candidate) -> bool:
        for uuid in rating.providers:
            if self._why_unfit(uuid):
                return False
        is_choosy = self._request.is_choosy
        return not (is_choosy and self._has_unknown_card(candidate, self.slots_in(candidate)))

    def _signed(self) -> Iterator[tuple[Hashable, str, Candidate]]:
        """Yield each usable candidate, after its signature and the addresses of its cards.

        Candidates with the same signature are interchangeable.
        """
        alike, providers = self._view.alike, self._host.providers
        plain = not self._request.has_topology
        for candidate in self._usable:
            allocations = candidate["allocations"]
            if plain and len(allocations) == 2:
                # The node and one card, which is nearly every request.
                one, other = allocations
                uuid = other if other in alike else one
                if uuid in alike:
                    yield alike[uuid], providers[uuid].card, candidate
                    continue
            slots = self.slots_in(candidate)
            cards = frozenset(Counter(self.take_of(candidate)).items())
            outline = self._outline(candidate, {uuid: alike[uuid] for uuid in slots})
            yield (cards, outline), " ".join(sorted(providers[u].card for u in slots)), candidate

    def _sort_of(self, option: Option) -> Hashable:
        view, by_node = self._view, self._request.has_topology
        names = {
            uuid: (
                view.family[uuid],
                by_node and view.loads[view.host.providers[uuid].card].numa_node,
            )
            for uuid in option.rating.providers
        }
        if isinstance(option.signature, int):
            return option.rating.outlook, tuple(names.values())
        return option.rating.outlook, self._outline(option.candidate, names)

    def _outline(self, candidate: Candidate, names: Mapping[str, Hashable]) -> Hashable:
        """Return the candidate, with these names in the place of its GPU providers."""
        others = frozenset(
            (uuid, frozenset(allocation["resources"].items()))
            for uuid, allocation in candidate["allocations"].items()
            if uuid not in names
        )
        groups = Counter(
            (_GROUP_NUMBER.sub("", group), names.get(uuid, uuid))
            for group, uuids in candidate.get("mappings", {}).items()
            for uuid in uuids
        )
        return others, frozenset(groups.items()), frozenset(Counter(names.values()).items())

    def _root_part(self, candidate: Candidate) -> frozenset[str]:
        return frozenset(candidate["allocations"].get(self._host.uuid, {}).get("resources", ()))

    def _why_unfit(self, uuid: str) -> str | None:
        provider = self._host.providers[uuid]
        card = self._host.cards[provider.card]
        if card.state is State.OK and not self._request.is_choosy:
            return None
        return card_match.why_unfit(
            card, card.offer(provider.resource_class), self._request.constraints
        )

    def _has_unknown_card(self, candidate: Candidate, slots: Mapping[str, int]) -> bool:
        """Return whether it holds a card that the `gpu:` specs cannot be checked against."""
        if not self._request.is_choosy:
            return False
        classes = {self._host.providers[uuid].resource_class for uuid in slots}
        return not slots or any(
            name in classes or name.startswith(GPU_CLASSES)
            for uuid, allocation in candidate["allocations"].items()
            if uuid not in slots
            for name in allocation["resources"]
        )

    def _offered(self) -> dict[str, int]:
        return {uuid: n for each in self._all for uuid, n in self.slots_in(each).items()}

    def _free_in_pools(self, pools: Pools) -> dict[str, int]:
        """Return the free devices that Nova's PCI filter sees. It can lag Placement either way."""
        cards = self._host.cards
        counts = {uuid: 0 for uuid, p in self._host.providers.items() if cards[p.card].mode.is_pci}
        for pool in pools:
            uuid = pool.get("rp_uuid", "")
            if uuid in self._host.providers:
                counts[uuid] = counts.get(uuid, 0) + pool["count"]
        return counts

    def _correct(self, in_pools: Mapping[str, int]) -> None:
        """Count recent claims and what this request shows, and drop what is certainly full."""
        host, taken, offered = self._host, self._allocations.taken, self._offered()
        # Placement has just said that what it offers is free.
        before = {
            uuid: max(free - self._allocations.claimed.get(uuid, 0), offered.get(uuid, 0))
            for uuid, free in self._base.free.items()
        }
        free = {
            uuid: max(min(count - taken.get(uuid, 0), in_pools.get(uuid, count)), 0)
            for uuid, count in before.items()
        }
        changed = free != self._base.free or self._allocations.touches(host)
        self._view = (
            HostView(host, free, *self._allocations.cpus_and_ram(host)) if changed else self._base
        )
        room = self._room_on_overstated_cards(before, offered)
        usable, full = [], []
        for candidate in self._all:
            short = []
            wanted: dict[tuple[str, str], int] = {}
            for uuid, amount in self.slots_in(candidate).items():
                provider = host.providers[uuid]
                key = provider.card, provider.resource_class
                wanted[key] = wanted.get(key, 0) + amount
                if (
                    taken.get(uuid, 0) >= provider.capacity
                    or in_pools.get(uuid, amount) < amount
                    or room.get(key, wanted[key]) < wanted[key]
                ):
                    short.append(provider.card)
            full += short
            if not short:
                usable.append(candidate)
        self._usable, self._full = usable, full

    def _room_on_overstated_cards(
        self, free: Mapping[str, int], offered: Mapping[str, int]
    ) -> dict[tuple[str, str], int]:
        room = {}
        for (card, resource_class), slots in self._base.overstated.items():
            providers = self._host.providers_of(card, resource_class)
            used = sum(p.capacity - free[p.uuid] for p in providers)
            # A VF that Placement does not offer is in use, unless it cut its answer short.
            absent = sum(p.capacity for p in providers if p.uuid not in offered)
            taken = sum(self._allocations.taken.get(p.uuid, 0) for p in providers)
            room[card, resource_class] = slots - max(used, absent * (absent <= slots)) - taken
        return room
