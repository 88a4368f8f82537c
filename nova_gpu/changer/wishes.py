"""Turn a wish for a card into a journal's entry, or refuse it before anything is touched."""

from __future__ import annotations

import dataclasses

from nova_gpu.changer.host import Reading
from nova_gpu.changer.journal import Entry
from nova_gpu.changer.node import Node
from nova_gpu.errors import ChangeError, LayoutError
from nova_gpu.layout import choosing, rules, shapes, state
from nova_gpu.model.layout import Layout, Rule, Use

# What `card list` calls the shape while a card changes to a rule that has none.
UNNAMED = "layout"


def entry_for(
    reading: Reading, layout: Layout, node_name: str, address: str, shape: str | None
) -> Entry:
    """Return the change to a shape that the layout allows, or without one to the card's rule."""
    found, cards = reading.state(address), reading.machine.host.cards
    rule = rules.rules_by_card(layout, cards, node_name, {address})[address]
    if shape is None and rule.shapes:
        shape = choosing.rule_for(rule, found, state.offered(found, reading.settings)).name
    if shape is not None:
        (rule,) = choosing.pinned(layout, cards, node_name, address, shape).rules
        shapes.work_out(found.card, rule, cards, reading.present, reading.target)
    elif rule.use is None:
        raise ChangeError(f"the layout gives {address} no mode, profile or shapes; add a rule")
    rule = dataclasses.replace(rule, host=None, model=None, addresses=(address,))
    if refusal := reading.vacated(address).plan(rule).refusal:
        raise ChangeError(refusal)
    # The new settings need the changed card. To take it out of them meets the same obstacles.
    reading.drafts(Rule(rule.where, addresses=(address,), use=Use.OFF), layout, node_name)
    name = shape or UNNAMED
    return Entry(address, name, rule, reading.rule_now(address), reading.slots(address))


def is_met(entry: Entry, reading: Reading, layout: Layout, node: Node) -> bool:
    """Return whether the card, Nova's settings and Nova's inventory are already as wanted."""
    plan, address = reading.plan(entry.wanted), entry.address
    try:
        if plan.steps or plan.refusal or reading.drafts(entry.wanted, layout, node.name):
            return False
    except LayoutError:
        return False  # Settings for it can be made only once its vGPUs are gone.
    expected = reading.slots(address) if reading.is_in_placement(address) else {}
    return node.slots(reading.functions(address)) == expected
