"""The steps that bring a card to its layout, in the order that the hardware needs.

They follow from the card's present state alone, so a run that died is resumed by planning again.
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections import Counter
from typing import Iterator, Mapping, Sequence

from nova_gpu.errors import LayoutError
from nova_gpu.layout import choosing, definitions, harm, mig, planning, rules
from nova_gpu.model import vgpu_limits
from nova_gpu.model.card import Card, Mode, Profile, Vgpu
from nova_gpu.model.change import (
    INTEL_DRIVERS,
    PF_STUB,
    RESTORING,
    Action,
    CardPlan,
    CardState,
    Offered,
    SizeMode,
    Step,
    VgpuType,
)
from nova_gpu.model.layout import Layout, Rule, Use

_NVIDIA = "10de"
# NVIDIA numbers Ampere and later from here. Older cards have VFs too, but slice the card itself.
_FIRST_WITH_VF_VGPUS = 0x2000
# These drivers make VFs that are GPUs, so a card of theirs may be meant for either use.
_SRIOV_DRIVERS = ("gim", *INTEL_DRIVERS)

Wanted = Mapping[VgpuType, int]


class _Early(LayoutError):
    """The card's driver may still be starting."""


def plan_cards(
    layout: Layout, states: Sequence[CardState], node_name: str, offered: Mapping[str, Offered]
) -> list[CardPlan]:
    in_nova = {address for address, offer in offered.items() if offer.use}
    declared = rules.rules_by_card(layout, [state.card for state in states], node_name, in_nova)
    for each in states:
        address = each.card.address
        declared[address] = choosing.rule_for(declared[address], each, offered[address])
    uses = {
        state.card.address: _use(state, declared[state.card.address], offered[state.card.address])
        for state in states
    }
    plans = []
    for state in states:
        card = state.card
        if uses[card.address] is None:
            plans.append(CardPlan(card, unnamed=True))
            continue
        try:
            if state.unreadable and uses[card.address] is not Use.OFF:
                raise _Early(state.unreadable)
            if uses[card.address] is Use.PASSTHROUGH:
                steps = list(_whole(state, uses))
            elif uses[card.address] is Use.VGPU:
                rule, offer = declared[card.address], offered[card.address]
                steps = _sliced(state, rule, offer)
                # First, because mdevctl starts a VF's mdevs as soon as that VF appears.
                steps[:0] = _undefining(state, rule, offer, steps)
            else:
                steps = []
            harm.check_harmless(state, steps, offered[card.address])
        except LayoutError as error:
            plans.append(CardPlan(card, refusal=str(error), early=isinstance(error, _Early)))
        else:
            withdraws = harm.withdraws(state, steps, offered[card.address])
            plans.append(CardPlan(card, tuple(steps), withdraws=withdraws))
    return plans


def plan_emptying(state: CardState) -> CardPlan:
    """Return the steps that leave a card without a vGPU, live or only defined."""
    live = () if state.card.mode is Mode.SRIOV else state.card.vgpus
    steps = [*map(_undefinition, state.inactive), *map(_removal, live)]
    for holder in (holder for step in steps for holder in harm.holders(state, step)):
        return CardPlan(state.card, refusal=harm.in_use(holder))
    return CardPlan(state.card, tuple(steps))


def _use(state: CardState, rule: Rule, offered: Offered) -> Use | None:
    """Return what the card is to serve, or None if neither a rule nor Nova's settings name it.

    After a reboot a card that served vGPUs has no VFs, and looks like any other.
    """
    card = state.card
    if rule.use is not None or (rule == Rule() and offered.use is None):
        return rule.use
    if card.vfs or card.vgpus or card.driver == PF_STUB:
        return Use.VGPU
    if offered.use is not None:
        return offered.use
    if card.mode is not Mode.PASSTHROUGH:
        return Use.VGPU
    if planning.default_use(card) is Use.OFF or (card.driver in _SRIOV_DRIVERS and state.max_vfs):
        return Use.OFF
    return Use.VGPU if state.has_vgpu_driver else Use.PASSTHROUGH


def _whole(state: CardState, uses: Mapping[str, Use | None]) -> Iterator[Step]:
    card, driver = state.card, state.passthrough_driver
    moving = {} if _is_on(card.driver, driver) else {card.address: driver}
    for_parts = "vfio-pci" if "vfio" in driver else driver
    for other in card.companions:
        if other.kind == "bridge" or uses.get(other.address) is Use.PASSTHROUGH:
            continue
        if planning.is_part_of(card, other) and other.address not in uses:
            moving.update({} if _is_on(other.driver, for_parts) else {other.address: for_parts})
        elif planning.is_host_driver(other.driver):
            raise LayoutError(
                f"it shares its IOMMU group with {other.address}, which is no part of it and "
                f"which the host drives with {other.driver}; {planning.way_to_free(card, other)}"
            )
    if moving and "vfio" in driver and card.iommu_group is None:
        raise LayoutError("the IOMMU is off, so vfio-pci cannot take it; see `nova-gpu doctor`")
    yield from map(_undefinition, state.inactive)
    yield from _teardown(state)
    if state.mig and state.mig.enabled:
        yield Step(Action.DISABLE_MIG, card.address)
    yield from (Step(Action.BIND, address, driver) for address, driver in moving.items())


def _is_on(present: str | None, driver: str) -> bool:
    """Return whether the present driver is the wanted one, or a vendor's variant of vfio-pci."""
    return present == driver or (driver == "vfio-pci" and "vfio" in (present or ""))


def _teardown(state: CardState) -> Iterator[Step]:
    card = state.card
    if card.mode is not Mode.SRIOV:
        yield from map(_removal, card.vgpus)
    if state.mig and state.mig.instances:
        yield Step(Action.CLEAR_MIG, card.address)
    if card.vfs:
        yield Step(Action.DISABLE_VFS, card.address)


def _removal(vgpu: Vgpu) -> Step:
    if vgpu.uuid:
        return Step(Action.REMOVE_VGPU, vgpu.parent, vgpu.uuid)
    return Step(Action.CLEAR_PROFILE, vgpu.parent)


def _undefinition(vgpu: Vgpu) -> Step:
    return Step(Action.UNDEFINE_VGPU, vgpu.parent, vgpu.uuid or "")


def _undefining(
    state: CardState, rule: Rule, offered: Offered, later: Sequence[Step]
) -> list[Step]:
    """Return the steps for the inactive mdevs that a sliced card will have no room for."""
    if not state.inactive:
        return []
    counts = {kind.profile.id: count for kind, count in _wanted(state, rule, offered).items()}
    changes = rule.profiles or any(step.action not in RESTORING for step in later)
    if state.card.mode is Mode.VENDOR_VFIO:
        counts = {}  # This kernel has no mdevs for the card.
    elif not (counts and changes):
        return []
    held = [vgpu for vgpu in state.inactive if any(harm.holders(state, _undefinition(vgpu)))]
    return list(map(_undefinition, definitions.surplus(state, counts, held)))


def _sliced(state: CardState, rule: Rule, offered: Offered) -> list[Step]:
    card = state.card
    if card.driver == PF_STUB or (
        card.mode is Mode.PASSTHROUGH and not planning.is_host_driver(card.driver)
    ):
        return [Step(Action.RELEASE, card.address)]
    if card.vendor_id != _NVIDIA and card.mode in (Mode.PASSTHROUGH, Mode.SRIOV) and state.max_vfs:
        return _plain_vfs(state, rule, offered)
    wanted = _wanted(state, rule, offered)
    steps = _mig_mode(state, wanted)
    if steps or _lacks_vfs(state):
        # Enabling VFs rebinds the driver, which wipes every MIG instance, so these come after.
        steps.append(Step(Action.ENABLE_VFS, card.address, "all"))
        if _instances(wanted):
            names = ", ".join(f"{n} x {kind.profile.name}" for kind, n in wanted.items())
            steps.append(Step(Action.CARVE_MIG, card.address, names, foreseen=True))
        elif _needs_mixed_sizes(state, wanted):
            steps.append(Step(Action.ENABLE_MIXED_SIZES, card.address, foreseen=True))
        return steps
    if not card.profiles and not (wanted and card.mode is Mode.VENDOR_VFIO):
        raise _Early(
            f"its driver ({card.driver}) offers no vGPU profile; load the vGPU host driver, "
            "or give the card `mode: passthrough`"
        )
    steps = _clearing(state, wanted) if rule.profiles else []
    carving = _carving(state, wanted)
    if any(step.action is Action.CLEAR_MIG for step in carving):
        steps = list(map(_removal, card.vgpus))
    steps += _sizing(state, rule, wanted, steps)
    if card.mode is Mode.VENDOR_VFIO:
        return [*steps, *carving, *_typing(state, wanted, offered, [*steps, *carving])]
    if not (steps or carving):
        _check_room(card, wanted)
    return [*steps, *carving]


def _lacks_vfs(state: CardState) -> bool:
    card = state.card
    return (
        state.has_vgpu_driver
        and int(card.product_id, 16) >= _FIRST_WITH_VF_VGPUS
        and state.max_vfs > 0
        and card.mode is not Mode.MDEV
        and (not card.vfs or state.unbound_vfs > 0)
    )


def _plain_vfs(state: CardState, rule: Rule, offered: Offered) -> list[Step]:
    """Return the steps for plain VFs, whose number sets their size, as in the profile `1of4`."""
    card = state.card
    names = [name for name, _ in rule.profiles] or list(offered.profiles)
    share = re.search(r"1of([1-9]\d{0,3})$", names[0], re.IGNORECASE) if names else None
    if rule.profiles and (share is None or len(names) > 1):
        raise LayoutError(f"{rule.where}: its one profile is a share of the card, such as 1of4")
    count = int(share[1]) if share else len(card.vfs) or rule.slots or state.max_vfs
    if count > state.max_vfs:
        raise LayoutError(f"{rule.where}: it has at most {state.max_vfs} VFs, not {count}")
    if count == len(card.vfs):
        return []
    return [*_teardown(state), Step(Action.ENABLE_VFS, card.address, str(count))]


def _wanted(state: CardState, rule: Rule, offered: Offered) -> Wanted:
    """Return the rule's profiles, or else those that Nova offers, or else the card's default."""
    card = state.card
    kinds = {kind.profile.id: kind for kind in state.types}
    if not kinds:
        return {}
    possible = dataclasses.replace(card, profiles=tuple(kind.profile for kind in state.types))
    named = [(_profile(possible, name, rule, card, offered), n) for name, n in rule.profiles]
    if len(named) > 1:
        mode = Mode.SRIOV_MDEV if _lacks_vfs(state) else card.mode
        planning.check_mix(dataclasses.replace(card, mode=mode, vgpus=()), named, rule)
    present = [
        (found[0], count)
        for name, count in offered.profiles.items()
        if len(found := planning.profiles_named(possible, name)) == 1
    ]
    dropped = {p.id for p, _ in present} - {p.id for p, _ in named}
    # Mdevs of the old profile can stay beside the new one, unless MIG takes their room first.
    evicts = card.mode is Mode.VENDOR_VFIO or (
        not card.vgpus and any(kinds[p.id].mig_profile is not None for p, _ in named)
    )
    if named and dropped and evicts:
        for claim in (claim for claim in state.claims if not claim.on_host):
            raise LayoutError(harm.in_use(claim.holder))
    if not named:
        named = [(p, min(count, p.max_instances or count)) for p, count in present]
    if not named and card.mode is Mode.VENDOR_VFIO and card.profiles:
        profile = planning.default_profile(card)
        named = [(profile, min(card.room_for(profile), len(card.vfs)))]
    wanted = {}
    for profile, count in named:
        most = min(profile.max_instances, state.max_vfs or profile.max_instances)
        count = (rule.slots if len(named) == 1 else None) or count or most
        if count > most > 0:
            raise LayoutError(f"{rule.where}: it holds {most} of {profile.name}, not {count}")
        wanted[kinds[profile.id]] = count
    return wanted


def _profile(possible: Card, name: str, rule: Rule, card: Card, offered: Offered) -> Profile:
    """Return the named profile. Of `DC-4Q` and `DC-1-4Q`, `4Q` is the one that the card has."""
    found = planning.profiles_named(possible, name)
    in_nova = [p for each in offered.profiles for p in planning.profiles_named(possible, each)]
    for known in (card.profiles, in_nova):
        if len(alike := [p for p in found if any(p.id == other.id for other in known)]) == 1:
            return alike[0]
    return planning.find_profile(possible, name, rule)


def _instances(wanted: Wanted) -> Counter[int]:
    needed: Counter[int] = Counter()
    for kind, count in wanted.items():
        if kind.mig_profile is not None:
            needed[kind.mig_profile] += math.ceil(count / kind.per_instance)
    return needed


def _mig_mode(state: CardState, wanted: Wanted) -> list[Step]:
    """Return the steps that turn MIG on or off, which the driver does only without VFs."""
    backed = {kind.mig_profile is not None or bool(kind.profile.mig_slices) for kind in wanted}
    if len(backed) > 1:
        raise LayoutError("a card serves MIG-backed or time-sliced profiles, never both")
    if state.mig is None or backed in (set(), {state.mig.enabled}):
        return []
    action = Action.DISABLE_MIG if state.mig.enabled else Action.ENABLE_MIG
    return [*_teardown(state), Step(action, state.card.address)]


def _clearing(state: CardState, wanted: Wanted) -> list[Step]:
    """Return the steps that remove vGPUs of other profiles. Mdevs in use can stay."""
    ids = {kind.profile.id for kind in wanted}
    others = [vgpu for vgpu in state.card.vgpus if vgpu.profile_id not in ids]
    if state.card.mode is not Mode.VENDOR_VFIO and all(
        state.card.room_for(kind.profile) for kind in wanted
    ):
        others = [
            v for v in others if state.guests_known and not any(harm.holders(state, _removal(v)))
        ]
    return list(map(_removal, others))


def _needs_mixed_sizes(state: CardState, wanted: Wanted) -> bool:
    slices = [kind.profile for kind, count in wanted.items() for _ in range(count)]
    empty = dataclasses.replace(state.card, vgpus=())
    return vgpu_limits.are_mixed(slices) and planning.fit_together(empty, slices, ())


def _size_mode(state: CardState) -> SizeMode:
    """Return what nvidia-smi says, or else whether one size runs or fits beside another."""
    card = state.card
    if state.size_mode is not None:
        return state.size_mode
    is_mixed = card.vgpus and vgpu_limits.are_mixed([p for p in card.profiles if card.room_for(p)])
    return SizeMode.MIXED if is_mixed else SizeMode.EQUAL


def _sizing(state: CardState, rule: Rule, wanted: Wanted, earlier: Sequence[Step]) -> list[Step]:
    """Return the steps that turn mixed-size mode on or off, which takes a card without vGPUs."""
    card, mode = state.card, _size_mode(state)
    counts = {kind.profile.id: count for kind, count in wanted.items()}
    left = [vgpu for vgpu in card.vgpus if _removal(vgpu) not in earlier]
    if _needs_mixed_sizes(state, wanted):
        if mode is SizeMode.ONLY_EQUAL and rule.profiles:
            raise LayoutError(f"{rule.where}: its driver cannot mix sizes; that takes vGPU 17")
        action = Action.ENABLE_MIXED_SIZES if mode is SizeMode.EQUAL else None
    else:
        # In mixed-size mode a card may hold fewer of one profile than it otherwise does.
        lacks_places = mode is SizeMode.MIXED and any(
            count > len(vgpu_limits.mixed_starts(kind.profile, card.memory_mb, card.product_id))
            for kind, count in wanted.items()
            if card.memory_mb and len(wanted) == 1 and not kind.profile.mig_slices
        )
        has_others = any(vgpu.profile_id not in counts for vgpu in left)
        action = Action.DISABLE_MIXED_SIZES if lacks_places and not has_others else None
    if action is None:
        return []
    # mdevctl starts a VF's mdevs as soon as it appears, and nova-compute starts them again.
    steps = [
        Step(Action.STOP_VGPU, vgpu.parent, vgpu.uuid)
        if vgpu.uuid
        and vgpu.uuid in state.defined
        and len(card.live(vgpu.profile_id)) <= counts.get(vgpu.profile_id, 0)
        else _removal(vgpu)
        for vgpu in left
    ]
    if not rule.profiles and any(
        step.action is not Action.STOP_VGPU or any(harm.holders(state, step)) for step in steps
    ):
        return []  # Without a rule, a card that serves is left as it is.
    return [*steps, Step(action, card.address)]


def _carving(state: CardState, wanted: Wanted) -> list[Step]:
    needed, address = _instances(wanted), state.card.address
    if state.mig is None or not needed:
        return []
    kept, steps = state.mig.instances, []
    missing = needed - Counter(instance.profile for instance in kept)
    places = mig.place(sorted(missing.elements()), state.mig.placements, kept)
    if places is None:
        steps.append(Step(Action.CLEAR_MIG, address))
        places = mig.place(sorted(needed.elements()), state.mig.placements)
    if places is None:
        raise LayoutError("its MIG instances cannot be placed together; ask for fewer")
    return [*steps, *(Step(Action.CARVE_MIG, address, f"{p.profile}:{p.start}") for p in places)]


def _typing(
    state: CardState, wanted: Wanted, offered: Offered, earlier: Sequence[Step]
) -> Iterator[Step]:
    """Yield the steps that give VFs their profile: first those of servers, then those offered."""
    card = state.card
    cleared = {step.device for step in earlier if step.action is Action.CLEAR_PROFILE}
    kept = [vgpu for vgpu in card.vgpus if vgpu.parent not in cleared]
    claimed = {claim.address for claim in state.claims}
    free = sorted(
        (vf.address for vf in card.vfs if all(vgpu.parent != vf.address for vgpu in kept)),
        key=lambda address: (address not in claimed, address not in offered.vfs),
    )
    for kind, count in wanted.items():
        missing = max(count - sum(vgpu.profile_id == kind.profile.id for vgpu in kept), 0)
        if missing and not earlier and not any(kind.profile.id in v.creatable for v in card.vfs):
            raise _Early(f"no VF offers {kind.profile.name} now; is the vGPU manager running?")
        yield from (Step(Action.SET_PROFILE, vf, kind.profile.id) for vf in free[:missing])
        del free[:missing]


def _check_room(card: Card, wanted: Wanted) -> None:
    for kind in wanted:
        present = card.profile(kind.profile.id)
        if present is None or not card.room_for(present):
            cause = "is nvidia-smi installed?" if kind.profile.mig_slices else "is its driver up?"
            raise _Early(f"it has no room for {kind.profile.name} now; {cause}")
