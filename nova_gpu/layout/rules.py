"""Find each card's rule in a layout, and the rules that have no effect on a host."""

from __future__ import annotations

import fnmatch
from typing import Container, Iterator, Sequence

from nova_gpu.layout import near_misses
from nova_gpu.model.card import Card, label
from nova_gpu.model.layout import Layout, Rule, Use
from nova_gpu.model.model_names import model_matches


def rules_by_card(
    layout: Layout, cards: Sequence[Card], node_name: str, offered: Container[str]
) -> dict[str, Rule]:
    """Return each card's rule by its address. `offered` are the cards that Nova offers now.

    A card that is not offered yet stays out if a rule may have been meant to keep it out.
    """
    found = {}
    for card in cards:
        matching = [rule for rule in layout.rules if _names(rule, card, node_name)]
        if card.address not in offered:
            matching += [rule for rule in layout.rules if _nearly_keeps_out(rule, card, node_name)]
        found[card.address] = min(matching, key=_rank, default=Rule())
    return found


def absent_addresses(layout: Layout, cards: Sequence[Card], node_name: str) -> Iterator[str]:
    for rule in layout.rules:
        for address in rule.addresses if _is_for_host(rule, node_name) else ():
            if not any(card.address == address and _has_model(rule, card) for card in cards):
                what = f"{rule.model} card" if rule.model else "card"
                yield f"{rule.where}: there is no {what} at {address}; {_listed(cards)}"


def notes(
    layout: Layout, cards: Sequence[Card], node_name: str, offered: Container[str]
) -> Iterator[str]:
    """Yield a note for each rule that does not do on this host what it seems to."""
    chosen = rules_by_card(layout, cards, node_name, offered)
    for rule in layout.rules:
        named = [card for card in cards if _names(rule, card, node_name)]
        if not _is_for_host(rule, node_name):
            if slip := near_misses.host_slip(rule.host or "", node_name):
                yield f"{rule.where}: host {rule.host!r} does not match {node_name}: {slip}"
        elif not named and not rule.addresses:
            yield f"{rule.where}: this host has no {rule.model or 'card'}; {_listed(cards)}"
        is_idle = all(chosen[card.address] is not rule for card in named)
        # A rule that turns every card off is there for other rules to make exceptions to.
        keeps_out = rule.use is Use.OFF and (
            rule.addresses or rule.model or rule.host not in (None, "*")
        )
        for card in cards:
            winner = chosen[card.address]
            if card in named:
                if is_idle or (keeps_out and winner.use is not Use.OFF):
                    yield f"{rule.where}: {_overruled(rule, winner, card)}"
            elif winner is rule:
                yield (
                    f"{rule.where}: it nearly names {label(card)}, which is left out; correct "
                    "the rule, or give the card one with this host's name and its address"
                )
            elif winner.use is not Use.OFF and _nearly_keeps_out(rule, card, node_name):
                yield f"{rule.where}: it nearly names {label(card)}, but does not keep it out"


def _overruled(rule: Rule, winner: Rule, card: Card) -> str:
    keys = zip(("an address", "a model", "a host"), _rank(winner), _rank(rule))
    reason = next((f"has {key}" for key, its, own in keys if its != own), "comes first")
    fails = rule.use is Use.OFF and winner.use is not Use.OFF
    effect = "does not keep out" if fails else "has no effect on"
    return f"it {effect} {label(card)}, because the rule at {winner.where} {reason} and so wins"


def _rank(rule: Rule) -> tuple[bool, bool, bool]:
    """Return the rule's place. An address beats a model, and a model a host."""
    return not rule.addresses, not rule.model, not rule.host


def _names(rule: Rule, card: Card, node_name: str) -> bool:
    return _is_for_host(rule, node_name) and _has_address(rule, card) and _has_model(rule, card)


def _nearly_keeps_out(rule: Rule, card: Card, node_name: str) -> bool:
    if rule.use is not Use.OFF or not _has_address(rule, card) or _names(rule, card, node_name):
        return False
    is_near = near_misses.is_surely_meant(rule.host or "*", node_name)
    return (is_near or _is_for_host(rule, node_name)) and (
        _has_model(rule, card) or near_misses.resembles(rule.model or "", card)
    )


def _is_for_host(rule: Rule, node_name: str) -> bool:
    names = (node_name.lower(), node_name.lower().partition(".")[0])
    return any(fnmatch.fnmatchcase(name, (rule.host or "*").lower()) for name in names)


def _has_address(rule: Rule, card: Card) -> bool:
    return not rule.addresses or card.address in rule.addresses


def _has_model(rule: Rule, card: Card) -> bool:
    ids = f"{card.vendor_id}:{card.product_id}"
    return rule.model is None or model_matches(rule.model, card.model, ids, card.other_names)


def _listed(cards: Sequence[Card]) -> str:
    return f"this host's cards: {', '.join(map(label, cards)) or 'none'}"
