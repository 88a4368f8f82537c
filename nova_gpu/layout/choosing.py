"""Choose among the shapes that the layout file allows a card."""

from __future__ import annotations

import dataclasses
from typing import Mapping, Sequence

from nova_gpu.errors import LayoutError
from nova_gpu.layout import rules
from nova_gpu.layout.slices import profiles_named
from nova_gpu.model.card import Card, Mode
from nova_gpu.model.change import CardState, Offered
from nova_gpu.model.layout import Layout, Rule, Use


def allowed(layout: Layout, cards: Sequence[Card], node_name: str, address: str) -> dict[str, Rule]:
    """Return the shapes that the layout allows the card at this address, by their names."""
    return {str(shape.name): shape for shape in _rule(layout, cards, node_name, address).shapes}


def pinned(
    layout: Layout, cards: Sequence[Card], node_name: str, address: str, name: str
) -> Layout:
    """Return a layout that gives one card the named shape, and has no rule for any other."""
    rule = _rule(layout, cards, node_name, address)
    shape = _named(rule, name)
    if shape is None:
        names = ", ".join(str(each.name) for each in rule.shapes) or "none"
        raise LayoutError(
            f"the layout of {node_name} allows {address} no shape {name!r}; its shapes are: {names}"
        )
    rule = dataclasses.replace(rule, host=None, model=None, addresses=(address,), name=shape.name)
    return dataclasses.replace(layout, rules=(rule,), notes=(), only_for=address)


def chosen(
    rule: Rule, card: Card, rendered: str | None, use: Use | None, profiles: Mapping[str, int]
) -> Rule:
    """Return the shape that is asked for, or else the one that the card has, or else the first.

    Nova's settings were `rendered` for the shape of that name, and offer the card for a `use`.
    `profiles` counts its slots by profile, with 0 for as many as fit.
    """
    if shape := _named(rule, rule.name) or _named(rule, rendered):
        return shape
    now = {p.id: n for name, n in profiles.items() for p in profiles_named(card, name)}

    def counts(shape: Rule) -> dict[str, int]:
        return {
            profile.id: slots or shape.slots or min(profile.max_instances, len(card.vfs))
            for name, slots in shape.profiles
            for profile in profiles_named(card, name)
        }

    alike = [s for s in rule.shapes if s.use is use and counts(s).keys() == now.keys()]
    return min(alike, key=lambda shape: counts(shape) != now, default=rule.shapes[0])


def rule_for(rule: Rule, state: CardState, offered: Offered) -> Rule:
    """Return the rule that `layout apply` is to follow, which for a card with shapes is one."""
    if not rule.shapes:
        return rule
    card = dataclasses.replace(state.card, profiles=tuple(kind.profile for kind in state.types))
    profiles = offered.profiles or ({offered.type_id: 0} if offered.type_id else {})
    if card.mode is Mode.SRIOV:
        # The one profile of such a card is the number of its VFs.
        profiles = dict.fromkeys((profile.id for profile in card.profiles), 0)
    is_sliced = offered.use is Use.VGPU
    return chosen(rule, card, offered.shape, offered.use, profiles if is_sliced else {})


def _rule(layout: Layout, cards: Sequence[Card], node_name: str, address: str) -> Rule:
    return rules.rules_by_card(layout, cards, node_name, {address}).get(address, Rule())


def _named(rule: Rule, name: str | None) -> Rule | None:
    return next((s for s in rule.shapes if name and str(s.name).lower() == name.lower()), None)
