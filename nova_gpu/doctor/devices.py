"""What nova-compute makes of a host with its settings: the PCI devices, and the mdev slots."""

from __future__ import annotations

from collections import Counter

from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor.settings import NovaSettings
from nova_gpu.hardware.pci import PciFunction
from nova_gpu.layout import matching
from nova_gpu.layout.matching import Device
from nova_gpu.model.card import Card


def offered(machine: Machine, settings: NovaSettings) -> dict[str, Device]:
    """Return the functions that the device specs give to Nova, by address."""
    specs = [spec.fields for spec in settings.specs]
    devices = {}
    for address, each in machine.functions.items():
        ids = each.vendor_id, each.product_id
        spec = matching.spec_for(specs, *ids, address, each.physfn)
        if spec is not None:
            kind = device_type(each, machine)
            devices[address] = Device(address, *ids, kind, spec, settings.release)
    return devices


def mdev_slots(machine: Machine, settings: NovaSettings) -> dict[str, int]:
    """Return the total of each mdev parent's provider.

    A type's `max_instances` counts for the whole host. Nova goes through the parents in libvirt's
    order, taken here for that of their addresses, and drops each that would pass the limit.
    """
    parents = [
        (function, kind)
        for address, function in sorted(machine.functions.items())
        if (kind := settings.mdev_type_of(address)) and not function.vendor_vfio
    ]
    totals = {f.address: sum(v.profile_id == kind.id for v in f.vgpus) for f, kind in parents}
    counted: Counter[str] = Counter()
    for function, kind in parents:
        counted[kind.id] += totals[function.address]
    for function, kind in parents:
        for free in (each.available for each in function.types if each.id == kind.id):
            if kind.max_instances and counted[kind.id] + free > kind.max_instances:
                totals[function.address] = 0
            else:
                counted[kind.id] += free
                totals[function.address] += free
    return {address: total for address, total in totals.items() if total}


def has_mdev_type(function: PciFunction, type_id: str) -> bool:
    """Return whether the function is a parent of such mdevs, which a vendor VFIO one never is."""
    ids = (*(each.id for each in function.types), *(each.profile_id for each in function.vgpus))
    return not function.vendor_vfio and type_id in ids


def device_type(function: PciFunction, machine: Machine) -> str:
    """Return Nova's device type. A card that could have VFs is a PF, even with none enabled."""
    if function.physfn:
        return "type-VF"
    card = machine.card_of(function.address)
    return "type-PF" if function.max_vfs or (card and card.sriov_capable) else "type-PCI"


def is_offered(card: Card, machine: Machine, settings: NovaSettings) -> bool:
    """Return whether the settings offer the card, whole or sliced, even if that cannot work."""
    specs = [spec.fields for spec in settings.specs]
    for function in machine.functions.values():
        if card.address not in (function.address, function.physfn):
            continue
        kind = settings.mdev_type_of(function.address)
        if kind and (kind.addresses or has_mdev_type(function, kind.id)):
            return True
        ids = function.vendor_id, function.product_id
        if matching.spec_for(specs, *ids, function.address, function.physfn) is not None:
            return True
    return False
