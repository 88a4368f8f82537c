"""Find the servers whose device new settings would no longer offer.

Nova can then neither account for such a server nor, with PCI in Placement, delete it.
"""

from __future__ import annotations

from typing import Collection, Iterable, Sequence

from nova_gpu.model.card import Card
from nova_gpu.model.guest import Claim
from nova_gpu.model.layout import Assignment, Plan


def orphaned(
    claims: Iterable[Claim], plan: Plan, cards: Sequence[Card], offered_before: Collection[str]
) -> list[Claim]:
    """`offered_before` are the functions in the file to be replaced, present or not."""
    planned = {assignment.card.address for assignment in plan.assignments}
    ours = set(offered_before)
    for card in cards:
        functions = {card.address, *(vf.address for vf in card.vfs)}
        # Our list of mdev types replaces a hand-written one, whereas device specs add up.
        replaces = not card.mode.is_pci and any(not a.mode.is_pci for a in plan.assignments)
        if replaces or card.address in planned or functions & ours:
            ours |= functions
    return [
        claim
        for claim in claims
        if claim.from_nova
        and claim.address in ours
        and not any(_covers(assignment, claim) for assignment in plan.assignments)
    ]


def _covers(assignment: Assignment, claim: Claim) -> bool:
    card = assignment.card
    if claim.resource_class:
        # Placement keeps the VFs of a card on one provider, which is named after the card.
        providers = (card.address,) if assignment.mode.is_pci else assignment.functions
        return claim.address in providers and claim.resource_class == assignment.resource_class
    if claim.mdev:
        live = card.live(assignment.profile.id) if assignment.profile else []
        return claim.address in assignment.functions and any(v.uuid == claim.mdev for v in live)
    return claim.address in assignment.functions
