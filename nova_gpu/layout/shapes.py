"""Work out what Nova would offer in each of a card's shapes, and refuse those that it cannot."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass
from typing import Mapping, Sequence

from nova_gpu.errors import LayoutError
from nova_gpu.layout import choosing, keeping, slices
from nova_gpu.model import resource_names
from nova_gpu.model.card import Card, Hypervisor, Mode, Profile, VirtualFunction, label
from nova_gpu.model.cloud import Offer, Shape
from nova_gpu.model.layout import (
    TYPED_MODES,
    Assignment,
    CardShapes,
    Layout,
    LayoutPlan,
    Present,
    Rule,
    Slicing,
    Use,
)
from nova_gpu.model.model_names import slug
from nova_gpu.model.release import NovaTarget


@dataclass(frozen=True)
class Shaped:
    """A card with what it would serve in each shape. `rule` is the shape that it is to have."""

    card: Card
    served: Mapping[Rule, Sequence[Assignment]]
    rule: Rule
    slicing: Slicing | None


def work_out(
    card: Card, rule: Rule, cards: Sequence[Card], present: Present, target: NovaTarget
) -> Shaped:
    refusal = f"{rule.where}: {label(card)} can have no shapes"
    if target.hypervisor is not Hypervisor.KVM or not target.has_mdev_classes:
        raise LayoutError(f"{refusal}: they need KVM and Nova 24 or later; give it one profile")
    if any(each.card.address == card.address for each in present.by_hand):
        raise LayoutError(
            f"{refusal}: nova.conf's own [pci] device_spec offers it, and no other file can take "
            "that back; remove the card from it"
        )
    slicing = _slicing(card, rule, cards, present)
    empty = _emptied(card, slicing)
    served: dict[Rule, Sequence[Assignment]] = {}
    for shape in rule.shapes:
        found = _assignments(empty, shape, present, target)
        for other in (other for other in served if _slots(served[other]) == _slots(found)):
            raise LayoutError(
                f"{shape.where}: on {label(card)} it is the same shape as {other.name}; remove one"
            )
        served[shape] = found
    now, rendered = present.of(card), present.shapes.get(card.address)
    shape = choosing.chosen(
        rule,
        empty,
        rendered.now if rendered else None,
        keeping.use_of(now[0]) if now else None,
        {each.profile.name: each.slots for each in now if each.profile},
    )
    # The class must not depend on what the host's other cards serve at the time of a change.
    first, *others = served[shape]
    shape = shape if others else dataclasses.replace(shape, resource_class=first.resource_class)
    return Shaped(card, served, shape, slicing)


def added_to(
    plan: LayoutPlan,
    layout: Layout,
    shaped: Sequence[Shaped],
    wanted: Sequence[Assignment],
    present: Present,
) -> LayoutPlan:
    """Return the plan with its cards' shapes, if Nova can serve them in every combination."""
    possible = [(s, a) for each in shaped for s, served in each.served.items() for a in served]
    addresses = {each.card.address for each in shaped}
    _check_classes(possible, [each for each in wanted if each.card.address not in addresses])
    pci = [shape for shape, each in possible if each.mode.is_pci]
    if pci and (not plan.pci_in_placement or layout.pci_in_placement is False):
        raise LayoutError(
            f"{pci[0].where}: this shape is a PCI device, and only Placement can tell when such a "
            "card is empty; put `pci_in_placement: true` in the layout, which needs Nova 27"
        )
    records = {each.card.address: _record(each) for each in shaped}
    if layout.only_for:
        _check_others_stay(plan, layout.only_for, present)
        records = {**present.shapes, **records}
    return dataclasses.replace(
        plan,
        # From the start, so that no change is the first to report the host's other devices.
        reports=plan.reports or bool(pci and not present.reported),
        shapes=tuple(records[address] for address in sorted(records)),
        possible=tuple(each for _, each in possible),
    )


def _slicing(card: Card, rule: Rule, cards: Sequence[Card], present: Present) -> Slicing | None:
    """Return how the card is sliced, as it or a card like it shows now or has shown before."""
    ids = card.vendor_id, card.product_id
    alike = sorted(
        (each for each in cards if (each.vendor_id, each.product_id) == ids),
        key=lambda each: each is not card,
    )
    sources = []
    for each in alike:
        rendered = present.shapes.get(each.address)
        earlier = [rendered.slicing] if rendered and rendered.slicing else []
        shown = []
        if each.profiles and each.mode is not Mode.PASSTHROUGH:
            product_id = each.vfs[0].product_id if each.vfs else ""
            shown = [Slicing(each.mode, each.profiles, len(each.vfs), product_id)]
        # Some drivers state a profile's limit only while the card is empty.
        earlier = [
            dataclasses.replace(s, profiles=e.profiles) for s in shown for e in earlier
        ] or earlier
        sources += [*earlier, *shown] if each.vgpus else [*shown, *earlier]
    if not sources:
        return None
    first = sources[0]
    if first.mode is Mode.SRIOV:
        return _plain_vfs(card, rule, first)
    profiles: dict[str, Profile] = {}
    unlisted = (p for each in alike for p in present.unlisted.get(each.address, ()))
    for profile in (*(p for source in sources for p in source.profiles), *unlisted):
        profiles.setdefault(profile.id, profile)
    return dataclasses.replace(first, profiles=tuple(profiles.values()))


def _plain_vfs(card: Card, rule: Rule, slicing: Slicing) -> Slicing:
    """Return the slicing with the shares that the rule names, such as `1of4`, for its profiles."""
    names = (name for shape in rule.shapes for name, _ in shape.profiles)
    found = (re.search(r"1of([1-9]\d{0,2})$", name, re.IGNORECASE) for name in names)
    counts = sorted({int(share[1]) for share in found if share})
    profiles = tuple(
        dataclasses.replace(
            slicing.profiles[0],
            name=f"{card.model} 1of{count}",
            framebuffer_mb=card.memory_mb // count if card.memory_mb else None,
            max_instances=count,
        )
        for count in counts
    )
    vfs = max(counts, default=slicing.vfs)
    return dataclasses.replace(slicing, profiles=profiles or slicing.profiles, vfs=vfs)


def _emptied(card: Card, slicing: Slicing | None) -> Card:
    """Return the card as it would be, ready for slicing and with no vGPU. Its VFs are made up."""
    if slicing is None:
        return dataclasses.replace(card, profiles=(), vgpus=())
    ids = tuple(profile.id for profile in slicing.profiles)
    vfs = (
        VirtualFunction(f"{card.address}/{index}", slicing.vf_product_id, ids)
        for index in range(slicing.vfs)
    )
    profiles = tuple(dataclasses.replace(p, available=p.max_instances) for p in slicing.profiles)
    return dataclasses.replace(card, mode=slicing.mode, profiles=profiles, vgpus=(), vfs=tuple(vfs))


def _assignments(card: Card, shape: Rule, present: Present, target: NovaTarget) -> list[Assignment]:
    refusal = f"{shape.where}: {label(card)} cannot have this shape"
    if shape.use is Use.PASSTHROUGH:
        name = resource_names.resource_class(card, None)
        found = [Assignment(card, Mode.PASSTHROUGH, None, (card.address,), 1, name)]
    elif not card.profiles:
        raise LayoutError(
            f"{refusal}: it has never shown its vGPU profiles; give it a rule with this profile "
            f"alone, run {slices.APPLY} and `nova-gpu layout render --write`, and then list "
            "its shapes"
        )
    elif card.mode is Mode.VENDOR_VFIO and not target.has_unmanaged_pci:
        raise LayoutError(f"{refusal}: NVIDIA's vendor-specific VFIO needs Nova 31 or later")
    else:
        found = slices.sliced(card, shape)
    for profile in filter(None, (each.profile for each in found)):
        if slices.is_nameless(card, profile):
            raise LayoutError(f"{refusal}: {slices.NAMELESS}")
        if card.mode in TYPED_MODES and profile.id in present.limited_types:
            raise LayoutError(
                f"{refusal}: nova.conf's max_instances would limit {profile.name} over all cards; "
                "remove it, and give the rules `slots`"
            )
    return [
        dataclasses.replace(each, resource_class=shape.resource_class or _class(each, present))
        for each in found
    ]


def _class(assignment: Assignment, present: Present) -> str:
    """Return the class that flavors ask for already, if they do, or else our own."""
    offer = _offer(assignment)
    known = [
        *(
            (a.card.address, _offer(a))
            for a in (*present.typed, *present.written, *present.by_hand)
        ),
        *((c.address, o) for c in present.shapes.values() for s in c.shapes for o in s.offers),
    ]
    known.sort(key=lambda each: each[0] != assignment.card.address)
    alike = (o for _, o in known if (o.profile, o.alias) == (offer.profile, offer.alias))
    return next(alike, offer).resource_class


def _check_classes(
    possible: Sequence[tuple[Rule, Assignment]], fixed: Sequence[Assignment]
) -> None:
    """Nova has one class for each mdev type or alias, and a flavor can ask only for a class."""
    earlier = list(fixed)
    for shape, each in possible:
        for other in earlier:
            ours, theirs = (_title(a) for a in (each, other))
            is_alike = keeping.kind_of(each) == keeping.kind_of(other)
            if is_alike and each.resource_class != other.resource_class:
                raise LayoutError(
                    f"{shape.where}: {ours} would be {each.resource_class} and {theirs} "
                    f"{other.resource_class}, but Nova takes one class for both; "
                    "give them the same `resource_class`"
                )
            if not is_alike and each.resource_class == other.resource_class:
                raise LayoutError(
                    f"{shape.where}: {ours} and {theirs} would both be {each.resource_class}, so "
                    "a flavor would get either; give this shape a `resource_class` of its own"
                )
        earlier.append(each)


def _check_others_stay(plan: LayoutPlan, address: str, present: Present) -> None:
    others = [card.address for card in plan.changed if card.address != address]
    if (plan.pci_in_placement, plan.live_migration) != (present.reported, present.live_migration):
        others += [each.card.address for each in present.written if each.card.address != address]
    if others:
        raise LayoutError(
            f"a change of {address} would also change the settings of {others[0]}, because the "
            "layout was not rendered as it is now; run `nova-gpu layout render --write`"
        )


def _record(shaped: Shaped) -> CardShapes:
    card, slicing = shaped.card, shaped.slicing
    shapes = tuple(
        Shape(
            str(shape.name),
            served[0].mode,
            tuple(sorted(map(_offer, served), key=lambda offer: offer.resource_class)),
        )
        for shape, served in shaped.served.items()
    )
    used = {a.profile for served in shaped.served.values() for a in served if a.profile}
    profiles = tuple(sorted(used, key=lambda profile: profile.name))
    slicing = dataclasses.replace(slicing, profiles=profiles) if slicing and profiles else None
    ids = f"{card.vendor_id}:{card.product_id}"
    return CardShapes(card.address, ids, str(shaped.rule.name), shapes, slicing)


def _offer(assignment: Assignment) -> Offer:
    card, profile = assignment.card, assignment.profile
    return Offer(
        assignment.resource_class,
        assignment.slots,
        profile.framebuffer_mb if profile else card.memory_mb,
        slug(profile.name) if profile else None,
        resource_names.alias_name(card, profile) if assignment.mode.is_pci else None,
    )


def _slots(served: Sequence[Assignment]) -> set[object]:
    return {(keeping.kind_of(each), each.slots) for each in served}


def _title(assignment: Assignment) -> str:
    profile = assignment.profile
    return f"{slug(profile.name) if profile else 'the whole card'} on {assignment.card.address}"
