"""The PCI functions that Nova takes from a host, as Nova sees them."""

from __future__ import annotations

from dataclasses import dataclass

from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor.settings import NovaSettings, PciSetting
from nova_gpu.hardware.pci import PciFunction
from nova_gpu.layout import matching
from nova_gpu.model.card import Card


@dataclass(frozen=True)
class PciDevice:
    address: str
    vendor_id: str
    product_id: str
    device_type: str
    spec: PciSetting

    @property
    def resource_class(self) -> str:
        return matching.resource_class(self.spec.fields, self.vendor_id, self.product_id)


def offered(machine: Machine, settings: NovaSettings) -> dict[str, PciDevice]:
    specs = {id(spec.fields): spec for spec in settings.specs}
    fields = [spec.fields for spec in settings.specs]
    devices = {}
    for address, each in machine.functions.items():
        spec = matching.spec_for(fields, each.vendor_id, each.product_id, address, each.physfn)
        if spec is not None:
            kind = device_type(each, machine)
            devices[address] = PciDevice(
                address, each.vendor_id, each.product_id, kind, specs[id(spec)]
            )
    return devices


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
        if kind and (kind.addresses or any(each.id == kind.id for each in function.types)):
            return True
        ids = function.vendor_id, function.product_id
        if matching.spec_for(specs, *ids, function.address, function.physfn) is not None:
            return True
    return False
