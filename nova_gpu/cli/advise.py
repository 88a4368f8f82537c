"""nova-gpu layout advise"""

from __future__ import annotations

import argparse
import json
from typing import Any

from cliff.lister import Lister

from nova_gpu.capacity.advice import Advice, advise
from nova_gpu.cli.base import CloudCommand, Lines
from nova_gpu.model import resource_names
from nova_gpu.model.cloud import Offer

_COLUMNS = ("host", "address", "model", "now", "advised", "serves", "can_start", "harvest", "rule")


class AdviseLayout(CloudCommand, Lister):
    """Say which idle cards should change profile, and what that gains. This needs the admin role.

    It weighs the desktops' queues, the servers that found no host, and the flavors in use that
    have no room left. It changes nothing.
    """

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        from nova_gpu.operations import flavor_demand

        use = flavor_demand.read(self.connect(), self.note)
        advice = advise(use.nodes, use.pressures)
        if advice:
            self.note("Add each rule to the layout; then run `layout apply` and `layout render`.")
        else:
            self.note("No idle card would serve more of what is wanted with another profile.")
        return _COLUMNS, [
            (
                each.host,
                each.card.address,
                each.card.model,
                ", ".join(map(_words, each.card.offers)),
                _words(each.shape.offer),
                each.served,
                Lines(dict(each.change), [f"{name}: {n:+}" for name, n in each.change.items()]),
                use.fillers.get((each.host, each.card.address), 0),
                _rule(each),
            )
            for each in advice
        ]


def _words(offer: Offer) -> str:
    return f"{offer.slots} x {offer.profile}" if offer.profile else "passthrough"


def _rule(advice: Advice) -> Lines:
    card, offer = advice.card, advice.shape.offer
    rule = {"host": advice.host, "address": card.address}
    if offer.profile:
        rule["profile"] = offer.profile
        ours = [
            p + resource_names.placement_word(offer.profile)
            for p in (resource_names.MDEV_CLASS, resource_names.VF_CLASS)
        ]
    else:
        rule["mode"] = "passthrough"
        ours = [resource_names.default_pci_class(card.vendor_id, card.product_id)]
    # A host that changes its one profile keeps the class VGPU, unless the rule names another.
    if offer.resource_class not in ours or (offer.profile and card.offer("VGPU")):
        rule["resource_class"] = offer.resource_class
    return Lines(rule, [f"{key}: {json.dumps(value)}" for key, value in rule.items()])
