"""A snapshot digested in the background, so that a request has little to work out for a host."""

from __future__ import annotations

import dataclasses
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Hashable, Mapping

from nova_gpu.capacity import card_match
from nova_gpu.model.cloud import CardFacts, GpuHost, State
from nova_gpu.model.request import Policy
from nova_gpu.packing import supply
from nova_gpu.packing.costs import HostScorer
from nova_gpu.packing.pricing import Learner, PackingWeights
from nova_gpu.packing.sizes import CardAllocation, HostCapacity, RequestSize
from nova_gpu.placement.snapshot import Snapshot
from nova_gpu.scheduler.request import GpuRequest


class HostView:
    """A host with given free slots on its providers.

    Providers with the same number in `alike` are interchangeable. Those with the same number in
    `family` differ at most in their load and NUMA node. Both count from 1.
    """

    __slots__ = (
        "_orders",
        "_scorer",
        "alike",
        "family",
        "free",
        "has_untracked_pci",
        "host",
        "loads",
        "open_providers",
        "overstated",
        "room",
    )

    def __init__(
        self, host: GpuHost, free: Mapping[str, int], cpus_taken: int = 0, ram_taken_mb: int = 0
    ) -> None:
        self.host = host
        self.free = free
        self.open_providers = sum(map(bool, free.values()))
        self.loads = supply.loads_of(host, free)
        self.room = supply.room_of(host, self.loads, cpus_taken, ram_taken_mb)
        self._scorer: HostScorer | None = None
        self._orders: dict[Policy, tuple[PackingWeights, list[int]]] = {}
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
        for uuid, provider in host.providers.items():
            family = number(cards[provider.card], provider.resource_class, provider.traits)
            self.family[uuid] = family
            self.alike[uuid] = number(family, self.loads[provider.card], free[uuid])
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

    def order(self, policy: Policy, prices: PackingWeights) -> list[int]:
        """The numbers in `alike` that have a free slot, best first for a request for one slot."""
        known = self._orders.get(policy)
        if known is None or known[0] is not prices:
            cost, providers = self.scorer(prices).card_cost, self.host.providers
            cards = {n: providers[u].card for u, n in self.alike.items() if self.free[u]}
            numbers = sorted(cards, key=lambda n: cost(policy, [(self.loads[cards[n]], 1)]))
            known = self._orders[policy] = prices, numbers
        return known[1]


@dataclass(frozen=True)
class IndexedSnapshot(Snapshot):
    """`samples` has one card of each sort, with its provider's traits and its host's."""

    views: Mapping[str, HostView] = field(default_factory=dict)
    samples: frozenset[tuple[CardFacts, frozenset[str], frozenset[str]]] = frozenset()

    def rooms(self) -> list[HostCapacity]:
        return [view.room for view in self.views.values()]

    def kinds_for(self, request: GpuRequest) -> frozenset[str]:
        """The kinds of card that could serve it, however full they are now."""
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
        self._hosts: Mapping[str, GpuHost] = {}

    def digest(self, snapshot: Snapshot) -> IndexedSnapshot:
        """A host that has become unreadable stays as it was last read, with a silent agent."""
        kept = {
            uuid: dataclasses.replace(host, heartbeat=0)
            for uuid, host in self._hosts.items()
            if host.name in snapshot.unreadable
        }
        hosts = self._hosts = {**kept, **snapshot.hosts}
        views, samples = {}, {}
        for uuid, host in hosts.items():
            views[uuid] = HostView(host, supply.free_slots(host))
            views[uuid].order(self._policy, self._learner.prices)
            traits = {provider.card: provider.traits for provider in host.providers.values()}
            for address, card in host.cards.items():
                own = traits.get(address, frozenset())
                samples[card.model, card.offers, own, host.traits] = card, own, host.traits
        sound = frozenset(
            (dataclasses.replace(card, state=State.OK), own, of_host)
            for card, own, of_host in samples.values()
        )
        return IndexedSnapshot(hosts, snapshot.unreadable, snapshot.holds, views, sound)

    def prices(self, indexed: IndexedSnapshot) -> PackingWeights:
        with self._lock:
            return self._learner.current(indexed.rooms)

    def observe(self, indexed: IndexedSnapshot, request: GpuRequest, take: CardAllocation) -> None:
        load, slots = take[0]
        kinds = indexed.kinds_for(request) | {load.kind}
        with self._lock:
            shape = RequestSize(request.cpus, request.ram_mb, len(take), slots, load.slots, kinds)
            self._learner.observe(shape)
