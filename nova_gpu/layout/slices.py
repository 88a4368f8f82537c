"""Turn a rule's profiles into the slots that one card offers."""

from __future__ import annotations

import dataclasses
from typing import Collection, Sequence

from nova_gpu.errors import LayoutError
from nova_gpu.model import resource_names, vgpu_limits
from nova_gpu.model.card import Card, Mode, Profile, label
from nova_gpu.model.layout import Assignment, Rule
from nova_gpu.model.model_names import slug

DESKTOP_FRAMEBUFFER_MB = 4096
APPLY = "`nova-gpu layout apply`"
NAMELESS = (
    "a full card does not name its profile; run this where the driver's "
    "/usr/share/nvidia/vgpu/vgpuConfig.xml can be read, or once the card has a free slot"
)


def is_nameless(card: Card, profile: Profile) -> bool:
    return card.mode is Mode.VENDOR_VFIO and profile.name == profile.id


def sliced(card: Card, rule: Rule) -> list[Assignment]:
    if card.mode is Mode.REMOTEFX:
        return [
            Assignment(card, card.mode, None, (card.address,), 0, resource_names.REMOTEFX_CLASS)
        ]
    if card.mode is Mode.PASSTHROUGH or not card.profiles:
        raise LayoutError(
            f"{rule.where}: {label(card)} offers no vGPU profile; load the vGPU host driver, "
            f"and enable the card's VFs if it has them, with {APPLY}"
        )
    wanted = [(find_profile(card, name, rule), slots) for name, slots in rule.profiles]
    wanted = wanted or [(default_profile(card), None)]
    if len(wanted) > 1:
        check_mix(card, wanted, rule)
    assignments: list[Assignment] = []
    for profile, slots in wanted:
        taken = {address for earlier in assignments for address in earlier.functions}
        rest = dataclasses.replace(card, vfs=tuple(v for v in card.vfs if v.address not in taken))
        assignment = _assign(rest, profile, slots or rule.slots, rule)
        assignments.append(dataclasses.replace(assignment, card=card))
    return assignments


def _assign(card: Card, profile: Profile, slots: int | None, rule: Rule) -> Assignment:
    room = card.room_for(profile)
    if card.mode in (Mode.MDEV, Mode.XENSERVER_VGPU):
        functions: tuple[str, ...] = (card.address,)
        least = room  # Nova offers all that the card itself does.
    else:
        held = [vgpu.parent for vgpu in card.live(profile.id)]
        free = [vf.address for vf in card.vfs if profile.id in vf.creatable]
        room, least = min(room, len(held) + len(free)), len(held)
        functions = tuple(sorted([*held, *free][: slots or room]))
    if not room:
        raise LayoutError(
            f"{rule.where}: {label(card)} has no room for {profile.name}; "
            f"remove the card's other vGPUs first, with {APPLY}"
        )
    if slots is not None and not least <= slots <= room:
        possible = room if least == room else f"{max(least, 1)} to {room}"
        raise LayoutError(
            f"{rule.where}: {label(card)} can offer {possible} slot(s) of {profile.name} now, "
            f"not {slots}"
        )
    resource_class = rule.resource_class or resource_names.resource_class(card, profile)
    return Assignment(card, card.mode, profile, functions, slots or room, resource_class)


def profiles_named(card: Card, wanted: str) -> list[Profile]:
    """Return the profiles with this ID, this name, or a name that ends so, as in `4Q`."""
    exact = [
        p
        for p in card.profiles
        if wanted.lower() in (p.id.lower(), p.id.rpartition("-")[2]) or slug(wanted) == slug(p.name)
    ]
    return exact or [p for p in card.profiles if slug(p.name).endswith(f"-{slug(wanted)}")]


def find_profile(card: Card, wanted: str, rule: Rule) -> Profile:
    found = profiles_named(card, wanted)
    if len(found) != 1:
        trouble = "several profiles named" if found else "no profile"
        choices = ", ".join(slug(profile.name) for profile in found or card.profiles)
        if not found and any(is_nameless(card, profile) for profile in card.profiles):
            raise LayoutError(f"{rule.where}: {label(card)} shows no {wanted!r}: {NAMELESS}")
        raise LayoutError(
            f"{rule.where}: {label(card)} has {trouble} {wanted!r}; choose one of {choices}"
        )
    return found[0]


def default_profile(card: Card) -> Profile:
    """Return what the card runs, or else the workstation profile nearest to a desktop's size."""

    def preference(profile: Profile) -> tuple[bool, bool, int, bool, int]:
        return (
            profile.id == resource_names.XENSERVER_PASSTHROUGH,
            not card.room_for(profile),
            -len(card.live(profile.id)),
            not profile.name.endswith("Q"),
            abs((profile.framebuffer_mb or 0) - DESKTOP_FRAMEBUFFER_MB),
        )

    return min(card.profiles, key=preference)


def fit_together(card: Card, slices: Sequence[Profile], ids: Collection[str]) -> bool:
    """Return whether the slices fit beside the card's live vGPUs of profiles other than `ids`."""
    others = [card.profile(vgpu.profile_id) for vgpu in card.vgpus if vgpu.profile_id not in ids]
    every = [*slices, *filter(None, others)]
    if not vgpu_limits.fit(every, card.memory_mb):
        return False
    if card.memory_mb and vgpu_limits.are_mixed(every):
        return vgpu_limits.have_places(every, card.memory_mb, card.product_id)
    return True


def check_mix(card: Card, wanted: Sequence[tuple[Profile, int | None]], rule: Rule) -> None:
    if card.mode is not Mode.SRIOV_MDEV:
        raise LayoutError(f"{rule.where}: Nova can offer only one profile of {label(card)}")
    ids = {profile.id for profile, _ in wanted}
    if len(ids) < len(wanted):
        raise LayoutError(f"{rule.where}: one profile is named twice")
    # One more than any profile holds fails just as well as a count of millions.
    slices = [p for p, slots in wanted for _ in range(min(slots or 0, p.max_instances + 1))]
    if not fit_together(card, slices, ids):
        hint = ", where each size may start only at certain places"
        raise LayoutError(
            f"{rule.where}: together these profiles do not fit on {label(card)}"
            + (hint if vgpu_limits.fit(slices, card.memory_mb) else "")
        )
