"""Work out what nova-compute's settings give each card to serve, as assignments."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any, Iterator, Mapping, Sequence

from nova_gpu.layout import matching, offers
from nova_gpu.layout.novaconf import ComputeSettings
from nova_gpu.layout.settings import FILLER_TYPE
from nova_gpu.model import resource_names
from nova_gpu.model.card import Card, Hypervisor, Mode, Profile
from nova_gpu.model.layout import TYPED_MODES, Assignment, Unmatched
from nova_gpu.model.pci_address import routing_id
from nova_gpu.model.release import NovaTarget

Spec = Mapping[str, Any]


def by_specs(
    card: Card, specs: Sequence[Spec], target: NovaTarget, reported: bool
) -> list[Assignment]:
    """Return what device specs offer of a card. With `reported`, PCI devices are in Placement."""
    if target.hypervisor is Hypervisor.XENSERVER:
        return []
    found = []
    whole = offers.whole_spec(card, specs, target.hypervisor)
    if whole is not None:
        name = matching.resource_class(whole, card.vendor_id, card.product_id)
        found.append(Assignment(card, Mode.PASSTHROUGH, None, (card.address,), 1, name))
    groups: dict[tuple[Profile | None, str], list[str]] = defaultdict(list)
    for vf in card.vfs:
        spec = matching.spec_for(specs, card.vendor_id, vf.product_id, vf.address, card.address)
        if spec is not None:
            name = matching.resource_class(spec, card.vendor_id, vf.product_id)
            profile = _vf_profile(card, vf.address, name)
            if profile is not None and not (reported or spec.get("resource_class")):
                name = resource_names.resource_class(card, profile)
            groups[profile, name].append(vf.address)
    mode = Mode.VENDOR_VFIO if card.mode is Mode.VENDOR_VFIO else Mode.SRIOV
    for (profile, name), functions in groups.items():
        found.append(Assignment(card, mode, profile, tuple(functions), len(functions), name))
    return found


def _vf_profile(card: Card, address: str, resource_class: str) -> Profile | None:
    """Return a VF's profile: the one that its class names, or its own, which a reboot removes."""
    if not card.mode.is_pci:
        return None
    if resource_class.startswith(resource_names.VF_CLASS):
        # A class that was written while the card was full has the type's number for its name.
        word = resource_class[len(resource_names.VF_CLASS) :]
        named = (
            p for p in card.profiles if word in map(resource_names.placement_word, (p.name, p.id))
        )
        return next(named, None)
    if card.mode is Mode.SRIOV:
        return next(iter(card.profiles), None)
    return next((card.profile(v.profile_id) for v in card.vgpus if v.parent == address), None)


def by_our_specs(
    cards: Sequence[Card], specs: Sequence[Spec], target: NovaTarget, reported: bool
) -> tuple[list[Assignment], list[Unmatched]]:
    """Return the assignments behind the specs that we wrote, and the specs that fit none now."""
    by_address = {matching.exact_address(spec): spec for spec in specs}
    found = [
        each
        for card in cards
        for each in by_specs(card, specs, target, reported)
        if each.mode is Mode.PASSTHROUGH or each.profile is not None
        if by_address.keys() >= _as_nova_names(each, target)
    ]
    used = {address for each in found for address in _as_nova_names(each, target)}
    return found, [
        Unmatched(address, _owner(address, cards, target), None, _class(spec), json.dumps(spec))
        for address, spec in by_address.items()
        if address is not None and address not in used
    ]


def _class(spec: Spec) -> str:
    vendor_id, product_id = matching.ids_of(spec)
    return matching.resource_class(spec, vendor_id or "", product_id or "")


def _as_nova_names(assignment: Assignment, target: NovaTarget) -> set[str]:
    return {
        resource_names.nova_address(address, target.hypervisor) for address in assignment.functions
    }


def by_types(
    cards: Sequence[Card], settings: ComputeSettings, target: NovaTarget
) -> tuple[list[Assignment], list[Unmatched]]:
    """Return the assignments that the enabled vGPU types make, and the settings that fit none."""
    read = settings.as_read_by(target).mdev_types
    types = [kind for kind in read if kind.id not in ("", FILLER_TYPE)]
    default = next((kind for kind in types if not kind.addresses), None)
    named = {address: kind for kind in types for address in kind.addresses}
    found, unmatched = [], []
    for kind in types:
        used: set[str] = set()
        name = kind.resource_class if target.has_mdev_classes else "VGPU"
        for card in cards:
            profile, mode = card.profile(kind.id), card.mode
            if target.hypervisor is Hypervisor.XENSERVER:
                mode = Mode.XENSERVER_VGPU
            if profile is None or mode not in TYPED_MODES:
                continue
            parents = [vf.address for vf in card.vfs] if mode is Mode.SRIOV_MDEV else [card.address]
            functions = tuple(each for each in parents if named.get(each, default) is kind)
            slots = len(functions) if mode is Mode.SRIOV_MDEV else card.room_for(profile)
            if functions:
                found.append(Assignment(card, mode, profile, functions, slots, name))
                used.update(functions)
        unmatched += [
            Unmatched(address, _owner(address, cards, target), kind.id, name)
            for address in kind.addresses
            if address not in used
        ]
        if kind is default and not used:
            unmatched.append(Unmatched(None, None, kind.id))
    return found, unmatched


def _owner(address: str, cards: Sequence[Card], target: NovaTarget) -> str | None:
    """Return the card that is at an address, or that has or would have a VF there."""
    for card in cards:
        own = resource_names.nova_address(card.address, target.hypervisor)
        if address in (own, *(vf.address for vf in card.vfs)):
            return card.address
    before = (
        card.address
        for card in cards
        if card.sriov_capable and card.address[:-4] == address[:-4]
        if routing_id(card.address) < routing_id(address)
    )
    return max(before, default=None)


def gpu_specs(cards: Sequence[Card], specs: Sequence[Spec], target: NovaTarget) -> Iterator[Spec]:
    """Yield the specs that are meant for GPUs like these, whether or not one matches now."""
    for spec in specs:
        if spec.get("devname") or spec.get("physical_network"):
            continue
        address = matching.exact_address(spec)
        # Intel also makes the NICs and accelerators that are passed through.
        is_alike = matching.ids_of(spec)[0] in {card.vendor_id for card in cards} - {"8086"}
        if is_alike or (address and _owner(address, cards, target)):
            yield spec
