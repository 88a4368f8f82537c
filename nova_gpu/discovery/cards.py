"""Assemble cards from the functions on a bus."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from typing import Collection, Mapping, Sequence

from nova_gpu.discovery import classify, profiles
from nova_gpu.hardware import catalog
from nova_gpu.hardware.pci import Bus, PciFunction, is_passthrough_driver
from nova_gpu.model.card import Card, Companion, Mode, Profile, Vgpu, VirtualFunction
from nova_gpu.model.model_names import vendor_name
from nova_gpu.model.pci_address import routing_id
from nova_gpu.model.vgpu_names import parse_name


def find_cards(bus: Bus, extra_cards: Collection[str] = ()) -> tuple[Card, ...]:
    functions = sorted(bus.functions.values(), key=lambda f: routing_id(f.address))
    vfs = defaultdict(list)
    for function in functions:
        vfs[function.physfn].append(function)
    # A full vendor-VFIO card names no type, but another card of the host may name the same one.
    names = {t.id: t.name for f in functions if f.vendor_vfio for t in f.types}
    return tuple(
        _card(function, vfs[function.address], bus, names)
        for function in functions
        if function.physfn is None
        and classify.is_gpu(function, extra_cards)
        and not _is_second_head(function, bus)
    )


def _is_second_head(function: PciFunction, bus: Bus) -> bool:
    """Return whether the function is only the second output of an older ATI or Intel GPU."""
    first = bus.functions.get(function.address[:-1] + "0", function)
    return (
        first.vendor_id == function.vendor_id
        and first.product_id != function.product_id
        and (function.class_code is None or function.class_code >> 8 == 0x0380)
        and classify.is_gpu(first)
    )


def _mode(function: PciFunction, vfs: Sequence[PciFunction]) -> Mode:
    if any(vf.vendor_vfio for vf in vfs):
        return Mode.VENDOR_VFIO
    if any(vf.types or vf.vgpus for vf in vfs):
        return Mode.SRIOV_MDEV
    if function.types or function.vgpus:
        return Mode.MDEV
    return Mode.SRIOV if vfs else Mode.PASSTHROUGH


def _card(
    function: PciFunction, vfs: Sequence[PciFunction], bus: Bus, names: Mapping[str, str]
) -> Card:
    mode = _mode(function, vfs)
    model, memory_mb = catalog.describe(
        function.vendor_id, function.product_id, function.subsystem_id, function.product_name
    )
    memory_mb = function.memory_mb or memory_mb
    unnamed = f"{vendor_name(function.vendor_id).upper()} device {function.product_id}"
    parents = [function] if mode is Mode.MDEV else vfs
    vgpus = [
        dataclasses.replace(vgpu, guest=bus.guests.get(vgpu.uuid or vgpu.parent))
        for parent in parents
        for vgpu in parent.vgpus
    ]
    if mode is not Mode.SRIOV:
        found, memory_mb = profiles.sliced(
            parents, memory_mb, names, one_each=mode is not Mode.MDEV
        )
    elif function.vendor_id == "10de":
        found = []  # An NVIDIA VF is no GPU until the vGPU driver gives it a type.
    else:
        held = [vf.address for vf in vfs if vf.address in bus.guests]
        vgpus = [Vgpu(profiles.PLAIN_VF, address, guest=bus.guests[address]) for address in held]
        found = [profiles.plain_vf(model or unnamed, memory_mb, len(vfs), len(held))]
    if model is None or " / " in model:
        model = family_of(found) or model
    return Card(
        address=function.address,
        vendor_id=function.vendor_id,
        product_id=function.product_id,
        model=model or unnamed,
        mode=mode,
        memory_mb=memory_mb,
        numa_node=function.numa_node,
        driver=function.driver,
        iommu_group=function.iommu_group,
        companions=_companions(function, bus),
        profiles=tuple(found),
        vgpus=tuple(vgpus),
        vfs=tuple(_vf(vf, mode, bus) for vf in vfs),
        sriov_capable=bool(function.max_vfs or vfs),
        host_console=function.boot_vga and not is_passthrough_driver(function.driver),
        guest=bus.guests.get(function.address),
        other_names=catalog.other_names(function),
    )


def family_of(found: Sequence[Profile]) -> str | None:
    """Return the model in the profiles' names, for a card that pci.ids leaves unclear."""
    names = (parse_name(profile.name) for profile in found)
    return next((name.family for name in names if name), None)


def _vf(vf: PciFunction, mode: Mode, bus: Bus) -> VirtualFunction:
    if mode is Mode.SRIOV:
        creatable = [] if vf.address in bus.guests else [profiles.PLAIN_VF]
    else:
        creatable = [] if vf.vgpus else sorted(t.id for t in vf.types if t.available)
    return VirtualFunction(vf.address, vf.product_id, tuple(creatable))


def _companions(function: PciFunction, bus: Bus) -> tuple[Companion, ...]:
    members = set(function.iommu_members)
    for other in bus.functions.values():
        if function.iommu_group is not None:
            if other.iommu_group == function.iommu_group:
                members.add(other.address)
        elif other.address[:-1] == function.address[:-1] and other.physfn is None:
            # Xen's dom0 sees no IOMMU groups, but the functions of a slot still reset together.
            members.add(other.address)
    companions = []
    for address in sorted(members - {function.address}):
        member = bus.functions.get(address)
        kind = classify.kind(member)
        # An APU's slot also has the processor's own USB and audio, under another vendor's id.
        is_foreign = member is not None and member.vendor_id != function.vendor_id
        if is_foreign and function.vendor_id == "1002" and kind in ("usb", "audio"):
            kind = "other"
        companions.append(Companion(address, kind, member.driver if member else None))
    return tuple(companions)
