"""What a whole cloud can still start, and what it cannot use."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Iterable, Mapping, Sequence

from nova_gpu.capacity import fitting
from nova_gpu.capacity.fitting import Fit, FlavorNeeds, Node
from nova_gpu.capacity.remedies import NO_FLAVOR
from nova_gpu.model.cloud import GpuHost, State


@dataclass(frozen=True)
class FlavorCapacity:
    """One flavor's fit on each host, by the host's name."""

    demand: FlavorNeeds
    fits: Mapping[str, Fit]

    @property
    def can_start(self) -> int:
        return sum(fit.count for fit in self.fits.values())

    @property
    def gpus(self) -> float:
        return max((fit.gpus for fit in self.fits.values()), default=0.0)

    @property
    def stranded(self) -> dict[str, float]:
        causes: dict[str, float] = {}
        for fit in self.fits.values():
            for cause, gpus in fit.stranded.items():
                causes[cause] = causes.get(cause, 0) + gpus
        return causes


@dataclass(frozen=True)
class Stranded:
    host: str
    cards: Sequence[str]
    gpus: float
    cause: str


def alias_classes(hosts: Iterable[GpuHost]) -> dict[str, str]:
    """Return the resource class of each PCI alias whose cards Nova tracks in Placement."""
    return {
        offer.alias: offer.resource_class
        for host in hosts
        for card in host.cards.values()
        for offer in card.offers
        if offer.alias and host.providers_of(card.address, offer.resource_class)
    }


def resources(demand: FlavorNeeds, classes: Mapping[str, str]) -> dict[str, int]:
    """Return the amount of each class that Nova asks of Placement. `classes` are the aliases'."""
    amounts = Counter(demand.resources)
    amounts.update(classes[w.handle] for w in demand.wants if w.by_alias and w.handle in classes)
    return dict(sorted(amounts.items()))


def stranded(node: Node, flavors: Sequence[FlavorCapacity]) -> list[Stranded]:
    """The free GPUs that even the flavor which suits them best would leave."""
    name = node.host.name
    fits = [flavor.fits[name] for flavor in flavors]
    groups: dict[tuple[int, ...], dict[str, float]] = {}
    found = []
    for address, share in fitting.free_shares(node).items():
        if not share:
            continue
        state = node.host.cards[address].state
        named = [index for index, fit in enumerate(fits) if address in fit.free]
        able = tuple(index for index in named if address not in fits[index].unfit)
        if able:
            groups.setdefault(able, {})[address] = share
        else:
            cause = NO_FLAVOR if state is State.OK else str(state.value)
            found.append(Stranded(name, [address], share, cause))
    for able, cards in groups.items():
        best = max((fits[index] for index in able), key=lambda f: (f.count * f.gpus, -f.gpus))
        left = sum(cards.values()) - best.count * best.gpus
        if left > 1e-6:
            found.append(Stranded(name, list(cards), left, best.limit))
    return found


def nearest(wanted: FlavorCapacity, others: Iterable[FlavorCapacity]) -> FlavorCapacity | None:
    """Of those that can start: on the same cards if any, and then the most alike in size."""

    def cards(prospect: FlavorCapacity) -> set[tuple[str, str]]:
        return {(host, card) for host, fit in prospect.fits.items() for card in fit.free}

    def sizes(prospect: FlavorCapacity) -> tuple[float, ...]:
        own = prospect.demand.own
        cpus = own.get("VCPU", 0) + own.get("PCPU", 0)
        return prospect.gpus or 1, cpus or 1, own.get("MEMORY_MB", 1)

    def distance(other: FlavorCapacity) -> tuple[bool, float, str]:
        gpus, cpus, ram = (abs(math.log(a / b)) for a, b in zip(sizes(wanted), sizes(other)))
        return cards(wanted).isdisjoint(cards(other)), 2 * gpus + cpus + ram, other.demand.name

    return min((other for other in others if other.can_start), key=distance, default=None)
