"""Checks of what `[devices]` and `[mdev_*]` offer against the host's hardware."""

from __future__ import annotations

import os
from typing import Iterator, Mapping, Sequence

from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor.devices import has_mdev_type, is_offered, mdev_slots
from nova_gpu.doctor.finding import Code, Finding, Severity, error, info, some, warning
from nova_gpu.doctor.mdev_types import MdevSection
from nova_gpu.doctor.settings import NovaSettings
from nova_gpu.hardware import mdevctl
from nova_gpu.hardware.pci import PciFunction
from nova_gpu.layout.planning import fit_together, label
from nova_gpu.model import resource_names
from nova_gpu.model.card import Card, Hypervisor, Mode, Profile, Vgpu

_LIST_FEWER = "list only as many VFs as fit in device_addresses, as `nova-gpu layout render` does"


def check(machine: Machine, settings: NovaSettings) -> Iterator[Finding]:
    if machine.host.hypervisor is Hypervisor.XENSERVER:
        for kind in settings.mdev_types[:1]:
            if not any(card.profile(kind.id) for card in machine.host.cards):
                yield _no_such_profile(kind, "any card", machine.host.cards, Severity.ERROR)
        return
    yield from _definitions(machine)
    totals = mdev_slots(machine, settings)
    shared = [address for address, total in totals.items() if total > 1]
    if shared and not settings.builds_one_at_a_time:
        yield info(
            Code.MDEV_BUILD_RACE,
            f"servers that Nova builds at the same moment on {some(shared)} can get the same mdev, "
            "and then all but one fail",
            "set [DEFAULT] max_concurrent_builds = 1 and max_concurrent_snapshots = 1 on this host",
        )
    overstated = set()
    for kind in settings.mdev_types:
        yield from _existence(kind, machine, settings)
        for address, finding in _slots(kind, machine, settings, totals):
            overstated.add(address)
            yield finding
    for card in machine.host.cards:
        if card.mode is Mode.SRIOV_MDEV and card.address not in overstated:
            yield from _together(card, machine, settings)


def _definitions(machine: Machine) -> Iterator[Finding]:
    """Report the defined mdevs that cannot start, since nova-compute tries to start them all."""
    stuck = [
        vgpu
        for vgpu in (mdevctl.defined(machine.root) if machine.root else ())
        if vgpu.profile_id and ":" in vgpu.parent and vgpu.parent not in machine.host.unreadable
        if not _can_start(vgpu, machine.functions.get(vgpu.parent))
    ]
    if stuck:
        yield error(
            Code.MDEV_CANNOT_START,
            f"mdev {some(str(v.uuid) for v in stuck)} is defined as "
            f"{some(v.profile_id for v in stuck)} on {some(v.parent for v in stuck)}, which cannot "
            "hold it now; nova-compute does not start until it can",
            "run `nova-gpu layout apply`, or `mdevctl undefine --uuid UUID` if no server has it",
        )


def _can_start(vgpu: Vgpu, parent: PciFunction | None) -> bool:
    if parent is None or parent.vendor_vfio:
        return False
    is_live = any(each.uuid == vgpu.uuid for each in parent.vgpus)
    return is_live or any(each.id == vgpu.profile_id and each.available for each in parent.types)


def _existence(kind: MdevSection, machine: Machine, settings: NovaSettings) -> Iterator[Finding]:
    functions, cards = machine.functions, machine.host.cards
    if not kind.addresses and not any(has_mdev_type(f, kind.id) for f in functions.values()):
        virtual = machine.root and any(
            path.name == kind.id
            for path in machine.root.glob("devices/virtual/*/*/mdev_supported_types/*")
        )
        if not virtual:
            # One file may serve hosts whose cards are all passed through.
            spoken_for = cards and all(
                card.mode.is_pci and is_offered(card, machine, settings) for card in cards
            )
            severity = Severity.INFO if spoken_for else Severity.ERROR
            yield _no_such_profile(kind, "any device", cards, severity)
    unreadable = machine.host.unreadable
    absent = [a for a in kind.addresses if a not in unreadable and not _exists(a, machine)]
    absent = [
        resource_names.MTTY_NAME if each == resource_names.MTTY_ADDRESS else each for each in absent
    ]
    if absent:
        yield error(
            Code.ADDRESS_MISSING,
            f"{kind.setting} names {some(absent)}, which this host lacks",
            "correct the address; for VFs that a reboot has removed, run `nova-gpu layout apply`",
        )
    unfit = [
        a for a in kind.addresses if a in functions and not has_mdev_type(functions[a], kind.id)
    ]
    if unfit:
        owners = list(filter(None, map(machine.card_of, unfit)))
        yield _no_such_profile(kind, some(unfit), owners, Severity.ERROR)


def _exists(address: str, machine: Machine) -> bool:
    if address in machine.functions:
        return True
    if ":" in address:
        return address == resource_names.MTTY_ADDRESS and machine.root is None
    virtual = f"devices/virtual/{address.replace('_', '/')}"
    return machine.root is None or os.path.exists(machine.root / virtual)


def _no_such_profile(
    kind: MdevSection, where: str, cards: Sequence[Card], severity: Severity
) -> Finding:
    if any(card.mode is Mode.VENDOR_VFIO for card in cards):
        remedy = "this kernel has no mdevs for it; offer its VFs as `nova-gpu layout render` does"
    elif any(card.mode is Mode.SRIOV_MDEV and card.profile(kind.id) for card in cards):
        remedy = "name the card's VFs, which hold its vGPUs"
    elif any(card.profiles for card in cards):
        known = (f"{p.id} ({p.name})" for card in cards for p in card.profiles)
        remedy = f"choose one that `nova-gpu discover` lists: {some(known, 6)}"
    else:
        remedy = "load the vGPU host driver, and run `nova-gpu layout apply`"
    message = f"{kind.id[:80]} ({kind.setting.where}) is no profile of {where} on this host"
    return Finding(Code.PROFILE_MISSING, severity, message, remedy)


def _parents(card: Card, kind: MdevSection, machine: Machine, settings: NovaSettings) -> list[str]:
    addresses = [card.address] if card.mode is Mode.MDEV else [vf.address for vf in card.vfs]
    return [
        address
        for address in addresses
        if settings.mdev_type_of(address) is kind
        and has_mdev_type(machine.functions[address], kind.id)
    ]


def _advertised(card: Card, profile: Profile, parents: Sequence[str]) -> int:
    """Return the slots that Nova counts on these VFs. Each free one says 1 while any fits."""
    live = {vgpu.parent for vgpu in card.live(profile.id)}
    return sum(
        vf.address in parents and (vf.address in live or profile.id in vf.creatable)
        for vf in card.vfs
    )


def _slots(
    kind: MdevSection, machine: Machine, settings: NovaSettings, totals: Mapping[str, int]
) -> Iterator[tuple[str, Finding]]:
    cards = [
        (card, profile, parents)
        for card in machine.host.cards
        if (profile := card.profile(kind.id))
        and (parents := _parents(card, kind, machine, settings))
    ]
    limit = kind.max_instances
    spread = len(cards) > 1 and limit and limit <= sum(c.room_for(p) for c, p, _ in cards)
    lost = [c for c, p, own in cards if limit and c.room_for(p) and not totals.keys() & set(own)]
    if lost:
        yield (
            lost[0].address,
            Finding(
                Code.OPTION_INVALID,
                Severity.ERROR if len(lost) == len(cards) else Severity.WARNING,
                f"max_instances of {kind.id} is {limit}, so Nova offers nothing of "
                f"{some(map(label, lost))}",
                "remove max_instances, which counts for the whole host; Nova drops each card or VF "
                "that would pass it, and all of them once more mdevs exist",
            ),
        )
    for card, profile, parents in cards:
        room = card.room_for(profile)
        if not room:
            cause = "its driver offers none"
            if card.vgpus:
                cause = "its other vGPUs fill it"
            elif profile.mig_slices:
                cause = "it has no MIG instance of that size"
            message = f"{label(card)} has no room for {profile.name}: {cause}"
            remedy = "name the profile in the layout, and run `nova-gpu layout apply`"
            yield card.address, warning(Code.PROFILE_NO_ROOM, message, remedy)
        if card.mode is not Mode.SRIOV_MDEV or not profile.framebuffer_mb:
            continue
        slots = _advertised(card, profile, parents)
        holds = room - sum(vgpu.parent not in parents for vgpu in card.live(profile.id))
        # A full card advertises nothing, and overstates itself again as soon as a server leaves.
        is_now = slots > holds
        if not (is_now or profile.mig_slices):
            slots, holds = len(parents), profile.max_instances
        slots = min(slots, limit or slots)
        if slots <= holds:
            continue
        beside = " beside its other vGPUs" if holds < profile.max_instances and card.vgpus else ""
        message = f"{slots} slots of {profile.name} on {label(card)}, which holds {holds}{beside}"
        if spread:
            message = f"max_instances counts for the whole host, so Nova may put {message}"
            yield card.address, info(Code.SLOTS_OVERSTATED, message, _LIST_FEWER)
        elif is_now:
            yield card.address, error(Code.SLOTS_OVERSTATED, f"Nova offers {message}", _LIST_FEWER)
        else:
            message = f"once the card has room, Nova will offer {message}"
            yield card.address, warning(Code.SLOTS_OVERSTATED, message, _LIST_FEWER)


def _together(card: Card, machine: Machine, settings: NovaSettings) -> Iterator[Finding]:
    """Report profiles that each fit on the card alone, and not beside each other."""
    slices = [
        profile
        for kind in settings.mdev_types
        if (profile := card.profile(kind.id))
        for _ in range(_advertised(card, profile, _parents(card, kind, machine, settings)))[
            : kind.max_instances
        ]
    ]
    ids = {profile.id for profile in slices}
    if len(ids) > 1 and not fit_together(card, slices, ids):
        yield error(
            Code.SLOTS_OVERSTATED,
            f"Nova offers {len(slices)} slots of {some(p.name for p in slices)} on {label(card)}, "
            "which together do not fit",
            _LIST_FEWER,
        )
