"""Whether a host is fit to take servers again, by what its agent and Nova report."""

from __future__ import annotations

from typing import Collection, Iterator

from nova_gpu.model.cloud import CardFacts, GpuHost, State
from nova_gpu.options import AGENT_TIMEOUT_S


def faults(host: GpuHost | None, had_cards: Collection[str], now: float) -> dict[str, str]:
    """Return the doctor's code for each fault, by its description.

    Unlike the doctor, this knows which cards were in service before the drain.
    """
    if host is None:
        return {"no agent reports its cards": "agent-absent"} if had_cards else {}
    found = {}
    if now - host.heartbeat > AGENT_TIMEOUT_S:
        found[f"its agent has been silent for {(now - host.heartbeat) // 60:.0f} minutes"] = (
            "agent-silent"
        )
    for address in sorted({*host.cards, *had_cards}):
        card = host.cards.get(address) or CardFacts(address, state=State.MISSING)
        found.update(
            {
                f"card {address} {text}": code
                for code, text in _of_card(host, card, address in had_cards)
            }
        )
    for provider in host.left_over.values():
        code = "allocation-without-device" if provider.used else "provider-left-over"
        found[f"Placement still has {provider.resource_class} of {provider.card}"] = code
    return found


def cards_in_service(host: GpuHost | None) -> list[str]:
    cards = host.cards.values() if host else ()
    return sorted(card.address for card in cards if card.state is State.OK and card.offers)


def _of_card(host: GpuHost, card: CardFacts, was_in_service: bool) -> Iterator[tuple[str, str]]:
    providers = [each for each in host.providers.values() if each.card == card.address]
    is_gone = card.state is State.MISSING
    if any(p.used and (is_gone or card.offer(p.resource_class) is None) for p in providers):
        yield "allocation-without-device", "has allocations of what it no longer offers"
    elif card.state is State.SICK or (is_gone and (providers or was_in_service)):
        yield "card-out-of-service", f"is {card.state.value}"
    elif was_in_service and card.state is State.UNUSABLE:
        yield "card-out-of-service", "is unusable"
    elif was_in_service and card.state is State.OK and not card.offers:
        yield "card-not-offered", "no longer offers any slot"
    for offer in card.offers:
        slots = sum(p.capacity for p in providers if p.resource_class == offer.resource_class)
        if slots > offer.slots:
            yield "slots-overstated", f"holds {offer.slots} slots, and Placement has {slots}"
