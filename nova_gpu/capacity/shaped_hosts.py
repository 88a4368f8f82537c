"""Hosts as they would be if their cards had other shapes."""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping

from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, Shape
from nova_gpu.model.model_names import vendor_name
from nova_gpu.model.resource_names import MODEL_TRAIT, VENDOR_TRAIT, placement_word


def possible_offers(card: CardFacts) -> list[Offer]:
    """Return what the card offers, and what it would in each of its shapes."""
    return [*card.offers, *(offer for shape in card.shapes for offer in shape.offers)]


def in_each_shape(host: GpuHost) -> list[GpuHost]:
    """Return the host as it is, and for each shape as it would be with all its cards in that."""
    by_offers: dict[tuple[Offer, ...], dict[str, Shape]] = {}
    for card in host.cards.values():
        for shape in card.shapes:
            by_offers.setdefault(shape.offers, {})[card.address] = shape
    return [host, *(with_shapes(host, shapes) for shapes in by_offers.values())]


def with_shapes(host: GpuHost, shapes: Mapping[str, Shape]) -> GpuHost:
    """Return the host with the cards at these addresses empty, and in these shapes."""
    cards = dict(host.cards)
    providers = {uuid: each for uuid, each in host.providers.items() if each.card not in shapes}
    for address, shape in shapes.items():
        card = replace(cards[address], mode=shape.mode, offers=shape.offers, shape=shape.name)
        cards[address] = card
        traits = frozenset(
            [
                MODEL_TRAIT + placement_word(card.model),
                VENDOR_TRAIT + vendor_name(card.vendor_id).upper(),
            ]
        ).union(*(each.traits for each in host.providers.values() if each.card == address))
        for offer in shape.offers:
            uuid = f"{host.uuid} {address} {offer.resource_class}"
            providers[uuid] = Provider(uuid, address, offer.resource_class, offer.slots, 0, traits)
    return replace(host, cards=cards, providers=providers)
