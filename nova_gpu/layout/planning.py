"""Apply a layout's rules to a host's cards."""

from __future__ import annotations

import dataclasses
from typing import Iterator, Sequence

from nova_gpu.errors import LayoutError
from nova_gpu.layout import keeping, rules, shapes, slices
from nova_gpu.layout.slices import APPLY, NAMELESS, is_nameless
from nova_gpu.layout.slices import check_mix as check_mix
from nova_gpu.layout.slices import default_profile as default_profile
from nova_gpu.layout.slices import find_profile as find_profile
from nova_gpu.layout.slices import fit_together as fit_together
from nova_gpu.layout.slices import profiles_named as profiles_named
from nova_gpu.model import resource_names
from nova_gpu.model.card import Card, Companion, Hypervisor, Mode
from nova_gpu.model.card import label as label
from nova_gpu.model.layout import TYPED_MODES, Assignment, Layout, LayoutPlan, Present, Rule, Use
from nova_gpu.model.release import NovaTarget

_INTEGRATED_GRAPHICS = ("8086", "0000:00:02.0")
_NO_SETTINGS = Present()
_REMOTEFX_RISK = "Microsoft withdrew RemoteFX for security flaws in its design (KB4570006)"
_HARMLESS_DRIVERS = ("pci-stub", "pciback", "pcieport")


def plan_host(
    layout: Layout,
    cards: Sequence[Card],
    node_name: str,
    target: NovaTarget,
    present: Present = _NO_SETTINGS,
) -> LayoutPlan:
    """Return what the host is to offer: what the rules say, and for the rest what it does now."""
    for problem in rules.absent_addresses(layout, cards, node_name):
        raise LayoutError(problem)
    offered = {card.address for card in cards if present.of(card)}
    offered |= {each.card for each in present.unmatched if each.card}
    notes = list(rules.notes(layout, cards, node_name, offered))
    ruled = rules.rules_by_card(layout, cards, node_name, offered)
    shaped = [
        shapes.work_out(card, ruled[card.address], cards, present, target)
        for card in cards
        if ruled[card.address].shapes
    ]
    for each in shaped:
        _check_group(each, cards)
        ruled[each.card.address] = each.rule
    wanted: list[Assignment] = []
    for card in cards:
        assigned, told = _plan_card(card, ruled[card.address], target, present)
        wanted += assigned
        notes += told
    wanted = keeping.with_classes(wanted, ruled, present, target)
    plan = keeping.our_part(wanted, cards, ruled, present, target, layout.pci_in_placement)
    if any(each.mode in TYPED_MODES for each in plan.assignments):
        if target.hypervisor is Hypervisor.XENSERVER:
            notes += _xenserver_notes(cards, plan.assignments)
        elif not target.reads_mdev_sections:
            notes += _one_mdev_type_notes(cards, plan.assignments, target)
    shared = [each.card for each in wanted if each.mode is Mode.REMOTEFX]
    for card in cards if shared else ():
        if card.mode is Mode.REMOTEFX and card not in shared:
            notes.append(f"{label(card)}: Hyper-V uses it for RemoteFX until it is disabled there")
    migrates = present.live_migration if layout.live_migration is None else layout.live_migration
    new_vfs = any(each.mode is Mode.VENDOR_VFIO and each.card in plan.changed for each in wanted)
    if new_vfs and layout.live_migration is None and not migrates:
        notes.append(
            "Servers with these vGPUs cannot be live-migrated. If every such host has libvirt 10 "
            "and QEMU 8.2.2, put `live_migration: true` in the layout before the first one boots."
        )
    all_notes = (*layout.notes, *notes, *plan.notes)
    plan = dataclasses.replace(plan, notes=all_notes, live_migration=migrates)
    return shapes.added_to(plan, layout, shaped, wanted, present)


def _check_group(shaped: shapes.Shaped, cards: Sequence[Card]) -> None:
    """Refuse a shape that passes a card through, if that would take more than the card."""
    card, addresses = shaped.card, {each.address for each in cards}
    for shape in (shape for shape in shaped.served if shape.use is Use.PASSTHROUGH):
        refusal = f"{shape.where}: {label(card)} cannot change to passthrough"
        if card.host_console:
            raise LayoutError(f"{refusal}: it is the host's own display; remove this shape")
        for other in card.companions:
            is_own = is_part_of(card, other) or any(vf.address == other.address for vf in card.vfs)
            is_hosts = other.kind != "bridge" and is_host_driver(other.driver) and not is_own
            if is_hosts or other.address in addresses:
                raise LayoutError(
                    f"{refusal}: {other.address} is in its IOMMU group, and would have to leave "
                    "the host with it; use its largest profile for this shape"
                )


def _plan_card(
    card: Card, rule: Rule, target: NovaTarget, present: Present
) -> tuple[list[Assignment], list[str]]:
    """Return a card's assignments, and the notes on them."""
    now = present.of(card)
    if now and keeping.is_met(rule, now):
        if card.mode is Mode.REMOTEFX and not rule.remotefx:
            return now, [f"{label(card)} is still offered, although {_REMOTEFX_RISK}"]
        return now, []
    if rule.use is None and any(each.card == card.address for each in present.unmatched):
        return [], [f"{label(card)} keeps its settings, which it does not fit now; run {APPLY}"]
    obstacle = _obstacle(card, target)
    if rule.use is None:
        unasked = _why_unasked(card, target, present) if rule == Rule() else None
        if reason := obstacle or _why_off(card) or unasked:
            return [], [f"{label(card)} is left out: {reason}"]
    use = rule.use or default_use(card)
    if use is Use.OFF:
        return [], []
    if use is Use.PASSTHROUGH:
        return [_whole(card, rule, target)], list(_passthrough_notes(card))
    if card.mode is Mode.REMOTEFX and not rule.remotefx:
        return [], [f"{label(card)} is left out: {obstacle or _why_off(card)}"]
    if obstacle:
        raise LayoutError(f"{rule.where}: {label(card)} cannot be shared: {obstacle}")
    running = {each.profile.id for each in now if each.profile and keeping.use_of(each) is use}
    if not rule.profiles and len(running) == 1:
        rule = dataclasses.replace(rule, profiles=((running.pop(), None),))
    sliced = slices.sliced(card, rule)
    if any(
        is_nameless(card, each.profile) and each.profile.id not in running
        for each in sliced
        if each.profile
    ):
        if rule.use is None:
            return [], [f"{label(card)} is left out: {NAMELESS}"]
        raise LayoutError(f"{rule.where}: {label(card)} can get no resource class: {NAMELESS}")
    return sliced, [note for assignment in sliced for note in _vgpu_notes(assignment)]


def _why_unasked(card: Card, target: NovaTarget, present: Present) -> str | None:
    """Return why a card that nothing names gets no default."""
    if present.has_gpu_settings:
        return "this host's GPU settings do not offer it; give it a rule to offer it"
    # Linux binds nouveau to any NVIDIA card by itself, which shows no wish to use the card.
    driven = is_host_driver(card.driver) and card.driver != "nouveau"
    if card.mode is Mode.PASSTHROUGH and driven and target.hypervisor.uses_libvirt:
        return f"the host drives it with {card.driver}; give it `mode: passthrough` or `mode: vgpu`"
    return None


def is_host_driver(driver: str | None) -> bool:
    """Return whether the host itself works the device through this driver."""
    return driver is not None and driver not in _HARMLESS_DRIVERS and "vfio" not in driver


def _obstacle(card: Card, target: NovaTarget) -> str | None:
    if card.mode is Mode.VENDOR_VFIO and not target.has_unmanaged_pci:
        return "NVIDIA's vendor-specific VFIO needs Nova 31 or later"
    if target.hypervisor is Hypervisor.XENSERVER and not card.profiles:
        return "no vGPU type is enabled on it, not even passthrough"
    return card.unusable


def _xenserver_notes(cards: Sequence[Card], assignments: Sequence[Assignment]) -> Iterator[str]:
    types = sorted({a.profile.id for a in assignments if a.profile is not None})
    if len(types) > 1:
        raise LayoutError(
            f"Nova offers one vGPU type on a XenServer host, not {' and '.join(types)}; "
            "give its cards one profile or all `mode: passthrough`, and the others `mode: off`"
        )
    sliced = {a.card.address for a in assignments if a.profile is not None}
    for card in cards:
        if types and card.profile(types[0]) and card.address not in sliced:
            yield (
                f"{label(card)}: disable {types[0]} on it with `xe pgpu-param-remove`, "
                "or XenServer may still put vGPUs there"
            )


def _one_mdev_type_notes(
    cards: Sequence[Card], assignments: Sequence[Assignment], target: NovaTarget
) -> Iterator[str]:
    sliced = [a for a in assignments if a.mode in (Mode.MDEV, Mode.SRIOV_MDEV)]
    profiles = {a.profile.id: a.profile.name for a in sliced if a.profile is not None}
    if len(profiles) > 1:
        raise LayoutError(
            f"Nova {target.release} offers one vGPU profile on a host, not "
            f"{' and '.join(sorted(profiles.values()))}; give its cards one, or upgrade Nova"
        )
    for type_id, name in profiles.items():
        for card in cards:
            if card.profile(type_id) and all(a.card is not card for a in sliced):
                yield f"{label(card)}: Nova {target.release} offers {name} on it all the same"


def _why_off(card: Card) -> str | None:
    if card.mode is Mode.REMOTEFX:
        return f"{_REMOTEFX_RISK}; give it `mode: remotefx` to offer it anyway"
    if card.mode is not Mode.PASSTHROUGH:
        if not card.profiles:
            return "its VFs offer no vGPU profile; is the vGPU host driver running?"
        return None if any(map(card.room_for, card.profiles)) else "no profile fits on it now"
    if card.host_console or (card.vendor_id, card.address) == _INTEGRATED_GRAPHICS:
        return "it is the host's own display; give it `mode: passthrough` to offer it anyway"
    return None


def default_use(card: Card) -> Use:
    if _why_off(card):
        return Use.OFF
    return Use.PASSTHROUGH if card.mode is Mode.PASSTHROUGH else Use.VGPU


def _whole(card: Card, rule: Rule, target: NovaTarget) -> Assignment:
    if card.vgpus:
        raise LayoutError(
            f"{rule.where}: {label(card)} holds {len(card.vgpus)} vGPU(s) and cannot also be "
            "passed through; remove them first"
        )
    if target.hypervisor is Hypervisor.XENSERVER:
        # Nova's PCI tracker fails on every device that this driver reports.
        profile = card.profile(resource_names.XENSERVER_PASSTHROUGH)
        if profile is None:
            raise LayoutError(
                f"{rule.where}: enable the vGPU type passthrough on {label(card)} "
                "with `xe pgpu-param-add`"
            )
        return Assignment(card, Mode.XENSERVER_VGPU, profile, (card.address,), 1, "VGPU")
    resource_class = rule.resource_class or resource_names.resource_class(card, None)
    return Assignment(card, Mode.PASSTHROUGH, None, (card.address,), 1, resource_class)


def _passthrough_notes(card: Card) -> Iterator[str]:
    if card.unusable:
        yield f"{label(card)}: {card.unusable}"
    if card.vfs:
        yield f"{label(card)}: disable its VFs before it is passed through, with {APPLY}"
    for other in card.companions:
        if other.kind != "bridge" and is_host_driver(other.driver):
            yield (
                f"{label(card)}: {other.address} ({other.kind}) must leave the host with it, and "
                f"is bound to {other.driver}; {way_to_free(card, other)}"
            )


def is_part_of(card: Card, other: Companion) -> bool:
    """Return whether it is the card's own. An integrated GPU shares its slot with others."""
    return other.address[:-1] == card.address[:-1] and other.kind != "other"


def way_to_free(card: Card, other: Companion) -> str:
    """Return the advice for a function that the host drives, in the group of a card for guests."""
    if is_part_of(card, other):
        return f"run {APPLY}, which takes it from the host"
    return "move the card to another slot, or unbind that device if the host can spare it"


def _vgpu_notes(assignment: Assignment) -> Iterator[str]:
    card, profile = assignment.card, assignment.profile
    if profile is None:
        return
    if card.mode is Mode.VENDOR_VFIO:
        unset = sorted(set(assignment.functions) - {vgpu.parent for vgpu in card.vgpus})
        if unset:
            yield (
                f"{label(card)}: before nova-compute starts, write {profile.id.split('-')[-1]} "
                f"to nvidia/current_vgpu_type of {', '.join(unset)}, with {APPLY}"
            )
    others = len(card.vgpus) - len(card.live(profile.id))
    if others and assignment.slots < profile.max_instances:
        yield (
            f"{label(card)}: {assignment.slots} of {profile.max_instances} slots of "
            f"{profile.name} are offered, because {others} vGPU(s) of other profiles exist"
        )
