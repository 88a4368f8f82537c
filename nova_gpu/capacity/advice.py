"""Which idle cards would serve the waiting servers better with another profile."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass
from typing import Iterator, Mapping, Sequence

from nova_gpu.capacity import fitting
from nova_gpu.capacity.fitting import FlavorNeeds, Node
from nova_gpu.model import resource_names
from nova_gpu.model.card import MAX_VGPUS, Hypervisor, Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, State
from nova_gpu.model.vgpu_names import parse_name

_CHANGEABLE = (Mode.PASSTHROUGH, Mode.MDEV, Mode.SRIOV_MDEV, Mode.VENDOR_VFIO, Mode.SRIOV)


@dataclass(frozen=True)
class FlavorDemand:
    """One flavor, with the servers that wait for it and those that run."""

    demand: FlavorNeeds
    waiting: int = 0
    running: int = 0

    @property
    def wanted(self) -> int:
        """A flavor in use should have room for its next server."""
        return self.waiting or min(self.running, 1)


@dataclass(frozen=True)
class CardShape:
    """A way to lay a card out, with the traits that Nova's provider would have."""

    mode: Mode
    offer: Offer
    traits: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Advice:
    """`change` is, by flavor, how many more servers can start once this and those before are done.

    `served` is how many of them somebody wants.
    """

    host: str
    card: CardFacts
    shape: CardShape
    served: int
    change: Mapping[str, int]


def advise(nodes: Sequence[Node], pressures: Sequence[FlavorDemand]) -> list[Advice]:
    """Best first. No change leaves a flavor with less room than is wanted of it."""
    shapes = _shapes([node.host for node in nodes], pressures)
    handles = fitting.handles_of([node.host for node in nodes]) | {
        name for group in shapes.values() for shape in group for name in _handles(shape.offer)
    }

    def room(node: Node) -> list[int]:
        return [fitting.count_fitting(node, each.demand, handles).count for each in pressures]

    now = {node.host.name: node for node in nodes}
    rooms = {name: room(node) for name, node in now.items()}
    total = [sum(counts) for counts in zip(*rooms.values())]
    idle = {name: list(_idle_cards(node)) for name, node in now.items()}
    advice = []
    while short := [each for each, count in zip(pressures, total) if count < each.wanted]:
        needed = {want.handle for each in short for want in each.demand.wants}
        options = []
        for name, cards in idle.items():
            for group, shape in _moves(cards, shapes, needed, short):
                changed = _laid_out(now[name], group, shape)
                delta = [new - old for new, old in zip(room(changed), rooms[name])]
                gains = [
                    min(count + more, each.wanted) - min(count, each.wanted)
                    for each, count, more in zip(pressures, total, delta)
                ]
                if min(gains) >= 0 and max(gains) > 0:
                    loss = -sum(min(more, 0) for more in delta)
                    rank = (-sum(gains) / len(group), loss, name, group[0].address)
                    options.append((rank, group, shape, changed, delta, sum(gains)))
        if not options:
            break
        (*_, name, _), group, shape, changed, delta, served = min(options, key=lambda o: o[0])
        now[name], rooms[name] = changed, room(changed)
        total = [count + more for count, more in zip(total, delta)]
        idle[name] = [card for card in idle[name] if card not in group]
        change = {each.demand.name: more for each, more in zip(pressures, delta) if more}
        advice += [Advice(name, card, shape, 0, {}) for card in group[:-1]]
        advice.append(Advice(name, group[-1], shape, served, change))
    return advice


def _handles(offer: Offer) -> set[str]:
    return set(filter(None, (offer.resource_class, offer.alias)))


def _kind(card: CardFacts) -> tuple[str, str, str]:
    return card.vendor_id, card.product_id, card.model


def _idle_cards(node: Node) -> Iterator[CardFacts]:
    """Where Placement does not say which card a server has, only a host with none is idle."""
    host = node.host
    if node.barred or host.hypervisor is not Hypervisor.KVM:
        return
    for card in host.cards.values():
        own = [provider for provider in host.providers.values() if provider.card == card.address]
        busy = any(p.used for p in own) if own else any(node.untracked.values())
        if card.state is State.OK and card.mode in _CHANGEABLE and card.offers and not busy:
            yield card


def _moves(
    cards: Sequence[CardFacts],
    shapes: Mapping[tuple[str, str, str], Sequence[CardShape]],
    needed: set[str],
    short: Sequence[FlavorDemand],
) -> Iterator[tuple[list[CardFacts], CardShape]]:
    """A server with several GPUs gains nothing until as many cards have changed."""
    most = max(len(each.demand.wants) for each in short)
    alike: dict[object, list[CardFacts]] = {}
    for card in cards:
        alike.setdefault((_kind(card), card.mode, card.offers), []).append(card)
    for group in alike.values():
        first = group[0]
        for shape in shapes[_kind(first)]:
            # How a card is sliced is up to its host's kernel and driver.
            possible = Mode.PASSTHROUGH in (first.mode, shape.mode) or first.mode is shape.mode
            if possible and needed & _handles(shape.offer) and first.offers != (shape.offer,):
                yield from ((group[:n], shape) for n in range(1, min(len(group), most) + 1))


def _laid_out(node: Node, cards: Sequence[CardFacts], shape: CardShape) -> Node:
    host, offer = node.host, shape.offer
    changed = {c.address: dataclasses.replace(c, mode=shape.mode, offers=(offer,)) for c in cards}
    providers = {uuid: p for uuid, p in host.providers.items() if p.card not in changed}
    for address in changed:
        providers[address] = Provider(
            address, address, offer.resource_class, offer.slots, 0, shape.traits
        )
    host = dataclasses.replace(host, cards={**host.cards, **changed}, providers=providers)
    return dataclasses.replace(node, host=host)


def _shapes(
    hosts: Sequence[GpuHost], pressures: Sequence[FlavorDemand]
) -> dict[tuple[str, str, str], list[CardShape]]:
    """What some card of the model serves, and else what a flavor's name for it implies."""
    found: dict[tuple[str, str, str], dict[str, CardShape]] = {}
    examples = {}
    for host in hosts:
        for card in host.cards.values():
            known = found.setdefault(_kind(card), {})
            if len(card.offers) != 1 or host.hypervisor is not Hypervisor.KVM:
                continue
            (offer,) = card.offers
            providers = host.providers_of(card.address, offer.resource_class)
            shape = CardShape(card.mode, offer, providers[0].traits if providers else frozenset())
            key = f"{card.mode.value} {offer.profile}"
            if offer.slots > (known[key].offer.slots if key in known else 0):
                known[key] = shape
            examples[_kind(card), card.mode] = card, shape
    asked = sorted({want.handle for each in pressures for want in each.demand.wants})
    for card, example in examples.values():
        for shape in _implied(card, example, asked):
            found[_kind(card)].setdefault(f"{shape.mode.value} {shape.offer.profile}", shape)
    return {kind: list(shapes.values()) for kind, shapes in found.items()}


def _implied(card: CardFacts, example: CardShape, asked: Sequence[str]) -> Iterator[CardShape]:
    own = parse_name(example.offer.profile or "")
    prefix = "vgpu-" if card.mode.is_pci else resource_names.MDEV_CLASS
    for handle in asked:
        if re.fullmatch(f"gpu-{card.vendor_id}-{card.product_id}(-pf)?", handle):
            whole = resource_names.default_pci_class(card.vendor_id, card.product_id)
            offer = Offer(whole, 1, card.memory_mb, alias=handle)
            yield CardShape(Mode.PASSTHROUGH, offer, example.traits)
        profile = handle[len(prefix) :].upper().replace("_", "-")
        other = parse_name(profile) if handle.startswith(prefix) else None
        alike = own and other and (own.family, own.mig_slices) == (other.family, other.mig_slices)
        if other and alike and card.memory_mb:
            size_mb = other.framebuffer_mb
            slots = min(card.memory_mb // size_mb, MAX_VGPUS)
            if card.mode.is_pci:
                name = resource_names.VF_CLASS + resource_names.placement_word(profile)
                offer = Offer(name, slots, size_mb, profile, handle)
            else:
                offer = Offer(handle, slots, size_mb, profile)
            if slots:
                yield CardShape(card.mode, offer, example.traits)
