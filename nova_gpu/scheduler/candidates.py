"""Rank one host's allocation candidates, which is how the card is chosen."""

from __future__ import annotations

import enum
import re
from collections import Counter
from itertools import chain
from operator import indexOf, itemgetter
from typing import Any, Hashable, Iterator, Mapping, NamedTuple, Sequence

from nova_gpu.capacity import card_match
from nova_gpu.model.cloud import State
from nova_gpu.model.resource_names import GPU_CLASSES
from nova_gpu.packing.costs import Cost
from nova_gpu.packing.sizes import CardAllocation
from nova_gpu.scheduler.allocations import RequestAllocations
from nova_gpu.scheduler.indexed import HostView
from nova_gpu.scheduler.request import GpuRequest
from nova_gpu.scheduler.verdict import UNKNOWN_CARD

Candidate = Mapping[str, Any]
Pools = Sequence[Mapping[str, Any]]

# Nova numbers the groups of an alias `<request id>-0`, `-1` and so on.
_GROUP_NUMBER = re.compile(r"-\d+$")


class Outlook(enum.IntEnum):
    FREE = 0
    UNKNOWN = 1
    PROBABLY_FULL = 2


class Option(NamedTuple):
    """Stands for all the candidates with its `signature`. The first three fields order it."""

    root_part: int
    outlook: Outlook
    card_cost: Cost
    signature: Hashable
    candidate: Candidate
    take: CardAllocation


_ALLOCATIONS = itemgetter("allocations")
_ORDER = itemgetter(0, 1, 2)


class CardPicker:
    """Lives for one request.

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
        known, slots = self._host.providers, {}
        for uuid, allocation in candidate["allocations"].items():
            if uuid in known and known[uuid].resource_class in allocation["resources"]:
                slots[uuid] = allocation["resources"][known[uuid].resource_class]
        return slots

    def take_of(self, slots: Mapping[str, int]) -> CardAllocation:
        by_card: dict[str, int] = {}
        for uuid, amount in slots.items():
            card = self._host.providers[uuid].card
            by_card[card] = by_card.get(card, 0) + amount
        return [(self._view.loads[card], amount) for card, amount in by_card.items()]

    def fit(self) -> list[Candidate]:
        """Placement's candidates in its own order, less those on an unfit or unknown card."""
        return [
            candidate
            for candidate in self._all
            if not any(map(self._why_unfit, slots := self.slots_in(candidate)))
            and not self._has_unknown_card(candidate, slots)
        ]

    def refusals(self) -> dict[str, str]:
        """Why each card that Placement offered cannot be had."""
        reasons = dict.fromkeys(self._full, "full")
        for uuid in self._offered():
            reason = self._why_unfit(uuid)
            if reason is not None:
                reasons[self._host.providers[uuid].card] = reason
        if any(self._has_unknown_card(each, self.slots_in(each)) for each in self._all):
            reasons[self._host.name] = UNKNOWN_CARD
        return reasons

    def obvious_option(self) -> Option | None:
        """The first of `options` for one vGPU, found without a look at each of a host's VFs.

        It is None if the snapshot needs correcting, or if a later filter could refuse the card.
        """
        view, request = self._base, self._request
        if request.has_topology or view.overstated or self._allocations.touches(self._host):
            return None
        each = map(view.alike.get, chain.from_iterable(map(_ALLOCATIONS, self._all)))
        order = view.order(request.policy, self._allocations.prices)
        if order and len(self._all) == view.open_providers:
            # Placement offers as many as the snapshot has free, so look no further than the best.
            try:
                return self._if_fit(order[0], indexOf(each, order[0]) // 2)
            except ValueError:
                return None
        numbers = list(each)
        present = set(numbers)
        if len(numbers) != 2 * len(self._all) or len(present.difference(order)) > 1:
            return None
        for number in order:
            if number in present and (option := self._if_fit(number, numbers.index(number) // 2)):
                return option
        return None

    def _if_fit(self, number: int, index: int) -> Option | None:
        """`index` is right only if each candidate so far has the node and one card."""
        candidate = self._all[min(index, len(self._all) - 1)]
        slots = self.slots_in(candidate)
        for uuid in slots:
            if self._base.alike[uuid] == number and len(slots) == 1 and not self._why_unfit(uuid):
                return Option(0, Outlook.FREE, (), number, candidate, self.take_of(slots))
        return None

    def options(self, pools: Pools) -> list[Option]:
        """The usable candidates that differ, best first."""
        in_pools = self._free_in_pools(pools) if self._request.pci else {}
        base = self._base
        if not (
            base.overstated
            or self._allocations.touches(self._host)
            or (in_pools and any(base.free[uuid] != count for uuid, count in in_pools.items()))
        ):
            self._view, self._usable = base, self._all
            options = self._ranked()
            # Placement has just offered these, so one that looks full shows the snapshot is behind.
            if not options or max(option.outlook for option in options) < Outlook.PROBABLY_FULL:
                return options
        self._correct(in_pools)
        return self._ranked()

    def cost(self, option: Option) -> Cost:
        request = self._request
        scorer = self._view.scorer(self._allocations.prices)
        return scorer.cost(request.policy, option.take, request.cpus, request.ram_mb)

    def for_later_filters(self, options: Sequence[Option]) -> list[Candidate]:
        """The best of each sort that Nova's PCI and NUMA filters could judge differently."""
        if not self._request.pci and not self._request.has_topology:
            return [options[0].candidate]
        sorts: dict[Hashable, Candidate] = {}
        for option in options:
            sorts.setdefault(self._sort_of(option), option.candidate)
        return list(sorts.values())

    def equals_of(self, options: Sequence[Option]) -> Iterator[tuple[Option, Candidate]]:
        """Every usable candidate, best first."""
        groups: dict[Hashable, list[Candidate]] = {option.signature: [] for option in options}
        for signature, candidate in zip(self._signatures(), self._usable):
            groups.get(signature, []).append(candidate)
        return ((option, each) for option in options for each in groups[option.signature])

    def _ranked(self) -> list[Option]:
        view, policy = self._view, self._request.policy
        scorer = view.scorer(self._allocations.prices)
        firsts: dict[Hashable, Candidate] = {}
        for signature, candidate in zip(self._signatures(), self._usable):
            if signature not in firsts:
                firsts[signature] = candidate
        # Nova lists pinned CPUs ahead of its fallback to shared ones; that order must hold.
        parts = [self._root_part(c) for c in self._all] if self._request.has_topology else None
        options = []
        for signature, candidate in firsts.items():
            slots = self.slots_in(candidate)
            if self._request.is_choosy and self._has_unknown_card(candidate, slots):
                continue
            outlook = Outlook.FREE if slots else Outlook.UNKNOWN
            for uuid, amount in slots.items():
                if self._why_unfit(uuid):
                    break
                if view.free[uuid] < amount:
                    outlook = Outlook.PROBABLY_FULL
            else:
                take = self.take_of(slots)
                part = parts.index(self._root_part(candidate)) if parts else 0
                cost = scorer.card_cost(policy, take)
                options.append(Option(part, outlook, cost, signature, candidate, take))
        options.sort(key=_ORDER)
        return options

    def _signatures(self) -> Iterator[Hashable]:
        """Candidates with the same signature are interchangeable."""
        alike, plain = self._view.alike, not self._request.has_topology
        for candidate in self._usable:
            allocations = candidate["allocations"]
            if plain and len(allocations) == 2:
                # The node and one card, which is nearly every request.
                one, other = allocations
                number = alike.get(other) or alike.get(one)
                if number:
                    yield number
                    continue
            slots = self.slots_in(candidate)
            cards = frozenset(Counter(self.take_of(slots)).items())
            yield cards, self._outline(candidate, {uuid: alike[uuid] for uuid in slots})

    def _sort_of(self, option: Option) -> Hashable:
        view, by_node = self._view, self._request.has_topology
        names = {
            uuid: (
                view.family[uuid],
                by_node and view.loads[view.host.providers[uuid].card].numa_node,
            )
            for uuid in self.slots_in(option.candidate)
        }
        if isinstance(option.signature, int):
            return option.outlook, tuple(names.values())
        return option.outlook, self._outline(option.candidate, names)

    def _outline(self, candidate: Candidate, names: Mapping[str, Hashable]) -> Hashable:
        """The candidate, with these names in the place of its GPU providers."""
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
        """Whether the request's `gpu:` specs cannot be checked against all that it would get."""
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
        """What Nova's PCI filter will believe. It can lag Placement, in either direction."""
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
