"""Keep what a host's settings offer, as far as no rule says otherwise."""

from __future__ import annotations

import dataclasses
from typing import Iterable, Mapping, Sequence

from nova_gpu.errors import LayoutError
from nova_gpu.model import resource_names
from nova_gpu.model.card import Card, Mode
from nova_gpu.model.layout import TYPED_MODES, Assignment, LayoutPlan, Present, Rule, Use
from nova_gpu.model.release import NovaTarget


def use_of(assignment: Assignment) -> Use:
    profile = assignment.profile
    is_whole = profile is not None and profile.id == resource_names.XENSERVER_PASSTHROUGH
    return Use.PASSTHROUGH if is_whole or assignment.mode is Mode.PASSTHROUGH else Use.VGPU


def is_met(rule: Rule, now: Sequence[Assignment]) -> bool:
    """Return whether the card already serves what the rule asks for, but perhaps for a class."""
    if rule.profiles or rule.slots:
        return False
    return rule.use is None or any(use_of(each) is rule.use for each in now)


def with_classes(
    wanted: Sequence[Assignment], rules: Mapping[str, Rule], present: Present, target: NovaTarget
) -> list[Assignment]:
    """Return each assignment in its rule's class, or else in the one that flavors ask for now."""
    now = (*present.typed, *present.written, *present.by_hand)
    types = {each.profile.id for each in wanted if each.mode in TYPED_MODES and each.profile}
    # Two profiles in one class would give a flavor either, so only a lone one inherits VGPU.
    stays_vgpu = len(types) == 1 and {each.resource_class for each in present.typed} == {"VGPU"}

    def class_of(each: Assignment) -> str:
        is_typed = each.mode in TYPED_MODES
        if each.mode is Mode.REMOTEFX:
            return each.resource_class
        if is_typed and not target.has_mdev_classes:
            return "VGPU"
        alike = [other for other in now if kind_of(other) == kind_of(each)]
        alike.sort(key=lambda other: (other != each, other.card.address != each.card.address))
        default = "VGPU" if is_typed and stays_vgpu else each.resource_class
        kept = alike[0].resource_class if alike else default
        return rules[each.card.address].resource_class or kept

    return [dataclasses.replace(each, resource_class=class_of(each)) for each in wanted]


def kind_of(assignment: Assignment) -> object:
    card, profile = assignment.card, assignment.profile
    if assignment.mode in TYPED_MODES and profile is not None:
        return profile.id
    return assignment.mode, card.vendor_id, card.product_id, profile and profile.name


def our_part(
    wanted: Sequence[Assignment],
    cards: Sequence[Card],
    rules: Mapping[str, Rule],
    present: Present,
    target: NovaTarget,
    in_placement: bool | None,
) -> LayoutPlan:
    """Return what our files must add to the operator's for the host to offer what is wanted."""
    changed = [card for card in cards if _changes(card, wanted, rules[card.address], present)]
    addresses = {card.address for card in changed}
    for each in present.by_hand:
        if each.card.address in addresses:
            option = (
                "[hyperv] enable_remotefx" if each.mode is Mode.REMOTEFX else "[pci] device_spec"
            )
            raise LayoutError(
                f"{rules[each.card.address].where}: nova.conf's own {option} offers "
                f"{each.card.address} in another way, and no other file can take that back; "
                "remove the card from it, or change the rule"
            )
    new = [each for each in wanted if each.card.address in addresses]
    for each in new:
        if each.mode in TYPED_MODES and each.profile and each.profile.id in present.limited_types:
            raise LayoutError(
                f"{rules[each.card.address].where}: nova.conf's max_instances would limit "
                f"{each.profile.name} over all cards; remove it, and give the rules `slots`"
            )
    old = [each for each in present.typed if each.card.address in addresses]
    unmatched = [each for each in present.unmatched if each.card not in addresses]
    sets_types = (
        present.types_written
        or any(each.mode in TYPED_MODES for each in (*new, *old))
        or any(each.type_id and each.card in addresses for each in present.unmatched)
    )
    written = addresses | {each.card.address for each in present.written}
    ours = [
        each
        for each in wanted
        if (sets_types if each.mode in TYPED_MODES else each.card.address in written)
    ]
    unmatched = [each for each in unmatched if sets_types or each.spec]
    has_pci = any(each.mode.is_pci for each in ours) or any(each.spec for each in unmatched)
    tracked, reports = _placement(present, in_placement, has_pci)
    notes = []
    if target.has_pci_in_placement and not tracked and in_placement is None:
        notes = [
            "PCI cards stay out of Placement. If the cloud's scheduler looks for them there, or "
            "is to pick the card, put `pci_in_placement: true` in the layout."
        ]
    return LayoutPlan(
        assignments=tuple(ours),
        notes=tuple(notes if any(each.mode.is_pci for each in new) else ()),
        target=target,
        pci_in_placement=tracked and target.has_pci_in_placement,
        reports=reports and target.has_pci_in_placement,
        changed=tuple(changed),
        unmatched=tuple(unmatched),
        replaces_types=sets_types and present.types_by_hand,
    )


def _changes(card: Card, wanted: Sequence[Assignment], rule: Rule, present: Present) -> bool:
    new = _offers(each for each in wanted if each.card.address == card.address)
    now = _offers(present.of(card))
    if not now and any(each.card == card.address for each in present.unmatched):
        return rule.use is not None
    # A spec by ids often matches a card beside the VFs that it is meant for.
    slices = _offers(each for each in present.of(card) if each.mode is not Mode.PASSTHROUGH)
    return new != now and not (new and new == slices and now <= _offers(present.by_hand))


def _offers(assignments: Iterable[Assignment]) -> set[object]:
    return {
        (kind_of(each), address, each.resource_class)
        for each in assignments
        for address in each.functions
    }


def _placement(present: Present, wanted: bool | None, has_pci: bool) -> tuple[bool, bool]:
    """Return whether PCI devices will be in Placement, and whether our file has to say so.

    nova-compute does not start if it has reported a device and is told to stop.
    """
    has_devices = has_pci or present.has_other_devices
    if present.reported:
        may_stop = wanted is False and not present.written and not has_devices
        return True, present.report_written and not may_stop
    if wanted is None:
        return present.scheduled_in_placement, present.scheduled_in_placement and has_pci
    return wanted, wanted and has_devices
