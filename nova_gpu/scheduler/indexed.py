"""A snapshot with each host's ratings worked out in the background, to keep requests quick."""

from __future__ import annotations

import dataclasses
import enum
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Hashable, Mapping, NamedTuple

from nova_gpu.capacity import card_match
from nova_gpu.model.cloud import CardFacts, GpuHost, State
from nova_gpu.model.request import Policy
from nova_gpu.packing import supply
from nova_gpu.packing.costs import Cost, HostScorer
from nova_gpu.packing.pricing import Learner, PackingWeights
from nova_gpu.packing.sizes import CardAllocation, HostCapacity, RequestSize
from nova_gpu.placement.snapshot import Snapshot
from nova_gpu.scheduler.request import GpuRequest


class Outlook(enum.IntEnum):
    """Whether the snapshot shows room for a claim. Lower is better."""

    FREE = 0
    UNKNOWN = 1
    PROBABLY_FULL = 2


class Rating(NamedTuple):
    """How good some slots of one host are. Ratings sort best first, and like cards by address."""

    outlook: Outlook
    card_cost: Cost
    addresses: list[str]
    providers: tuple[str, ...]
    take: CardAllocation


class HostView:
    """A host with given free slots on its providers.

    Providers with the same number in `alike` are interchangeable. Those with the same number in
    `family` differ at most in their load and NUMA node. Both count from 1. `open` has the
    providers with a free slot, and `open_alike` groups those of one card under the first of them.
    """

    __slots__ = (
        "_ratings",
        "_scorer",
        "alike",
        "family",
        "free",
        "has_untracked_pci",
        "host",
        "loads",
        "open",
        "open_alike",
        "overstated",
        "room",
    )

    def __init__(
        self, host: GpuHost, free: Mapping[str, int], cpus_taken: int = 0, ram_taken_mb: int = 0
    ) -> None:
        self.host = host
        self.free = free
        self.loads = supply.loads_of(host, free)
        self.room = supply.room_of(host, self.loads, cpus_taken, ram_taken_mb)
        self._scorer: HostScorer | None = None
        self._ratings: dict[Policy, tuple[PackingWeights, dict[str, Rating]]] = {}
        self.open = frozenset(uuid for uuid, count in free.items() if count)
        self.open_alike: dict[str, set[str]] = {}
        self.alike: dict[str, int] = {}
        self.family: dict[str, int] = {}
        numbers: dict[Hashable, int] = {}

        def number(*key: Hashable) -> int:
            return numbers.setdefault(key, len(numbers) + 1)

        cards = {
            address: number(card.model, card.vendor_id, card.product_id, card.offers, card.state)
            for address, card in host.cards.items()
        }
        advertised: Counter[tuple[str, str]] = Counter()
        firsts: dict[tuple[int, str], str] = {}
        for uuid, provider in host.providers.items():
            family = number(cards[provider.card], provider.resource_class, provider.traits)
            self.family[uuid] = family
            self.alike[uuid] = number(family, self.loads[provider.card], free[uuid])
            if free[uuid]:
                first = firsts.setdefault((self.alike[uuid], provider.card), uuid)
                self.open_alike.setdefault(first, set()).add(uuid)
            advertised[provider.card, provider.resource_class] += provider.capacity
        # Nova offers a slot for each VF that it was given, however few the card holds.
        self.overstated = {
            (address, name): offer.slots
            for (address, name), slots in advertised.items()
            if (offer := host.cards[address].offer(name)) is not None and offer.slots < slots
        }
        untracked = self.loads.keys() - {address for address, _ in advertised}
        self.has_untracked_pci = any(host.cards[address].mode.is_pci for address in untracked)

    def scorer(self, prices: PackingWeights) -> HostScorer:
        known = self._scorer
        if known is None or known.prices is not prices:
            known = self._scorer = HostScorer(self.room, prices)
        return known

    def by_card(self, slots: Mapping[str, int]) -> dict[str, int]:
        """Return these slots of providers, added up for each card."""
        totals: dict[str, int] = {}
        for uuid, amount in slots.items():
            card = self.host.providers[uuid].card
            totals[card] = totals.get(card, 0) + amount
        return totals

    def rate(self, policy: Policy, prices: PackingWeights, slots: Mapping[str, int]) -> Rating:
        """Return the rating of these slots, by provider. Nothing else orders a host's cards."""
        known = self._ratings.get(policy)
        if known is not None and known[0] is prices and len(slots) == 1:
            ((uuid, amount),) = slots.items()
            if amount == 1 and uuid in known[1]:
                return known[1][uuid]
        outlook = Outlook.FREE if slots else Outlook.UNKNOWN
        if any(self.free[uuid] < amount for uuid, amount in slots.items()):
            outlook = Outlook.PROBABLY_FULL
        by_card = self.by_card(slots)
        take = [(self.loads[card], amount) for card, amount in by_card.items()]
        cost = self.scorer(prices).card_cost(policy, take)
        return Rating(outlook, cost, sorted(by_card), tuple(slots), take)

    def single_slots(self, policy: Policy, prices: PackingWeights) -> dict[str, Rating]:
        """Return and keep the rating of one slot of each key of `open_alike`, best first."""
        known = self._ratings.get(policy)
        if known is None or known[0] is not prices:
            ratings = sorted(self.rate(policy, prices, {uuid: 1}) for uuid in self.open_alike)
            known = self._ratings[policy] = prices, {each.providers[0]: each for each in ratings}
        return known[1]


@dataclass(frozen=True)
class IndexedSnapshot(Snapshot):
    """A snapshot with a view of each host.

    `samples` has one card of each sort, with its provider's traits and its host's.
    """

    views: Mapping[str, HostView] = field(default_factory=dict)
    samples: frozenset[tuple[CardFacts, frozenset[str], frozenset[str]]] = frozenset()

    def rooms(self) -> list[HostCapacity]:
        return [view.room for view in self.views.values()]

    def kinds_for(self, request: GpuRequest) -> frozenset[str]:
        """Return the kinds of card that could serve the request, however full they are now."""
        return frozenset(
            supply.kind_of(card)
            for card, traits, host_traits in self.samples
            for offer in card.offers
            for want in request.wants
            if want.reaches(card, offer)
            and want.traits.unmet(traits) is None
            and request.traits.unmet(traits | host_traits) is None
            and card_match.why_unfit(card, offer, request.constraints) is None
        )


class DemandTracker:
    """What one worker has learned from the requests that it placed."""

    def __init__(self, usual_policy: Policy = Policy.PACK) -> None:
        self._policy = usual_policy
        self._learner = Learner()
        self._lock = threading.Lock()
        self._views: Mapping[str, HostView] = {}

    def digest(self, snapshot: Snapshot) -> IndexedSnapshot:
        """Return the snapshot with its views, which are new only for hosts that have changed.

        A host that has become unreadable stays as it was last read, with a silent agent.
        """
        kept = {
            uuid: dataclasses.replace(view.host, heartbeat=0)
            for uuid, view in self._views.items()
            if view.host.name in snapshot.unreadable
        }
        hosts = {**kept, **snapshot.hosts}
        views, samples = {}, {}
        for uuid, host in hosts.items():
            view = self._views.get(uuid)
            if view is None or view.host is not host:
                view = HostView(host, supply.free_slots(host))
            views[uuid] = view
            view.single_slots(self._policy, self._learner.prices)
            traits = {provider.card: provider.traits for provider in host.providers.values()}
            for address, card in host.cards.items():
                own = traits.get(address, frozenset())
                samples[card.model, card.offers, own, host.traits] = card, own, host.traits
        self._views = views
        sound = frozenset(
            (dataclasses.replace(card, state=State.OK), own, of_host)
            for card, own, of_host in samples.values()
        )
        return IndexedSnapshot(
            hosts, snapshot.unreadable, snapshot.holds, snapshot.floors, views, sound
        )

    def prices(self, indexed: IndexedSnapshot) -> PackingWeights:
        with self._lock:
            return self._learner.current(indexed.rooms)

    def observe(self, indexed: IndexedSnapshot, request: GpuRequest, take: CardAllocation) -> None:
        load, slots = take[0]
        kinds = indexed.kinds_for(request) | {load.kind}
        with self._lock:
            shape = RequestSize(request.cpus, request.ram_mb, len(take), slots, load.slots, kinds)
            self._learner.observe(shape)
