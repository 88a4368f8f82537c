"""Present a sysfs tree's cards through the fake libvirt that Nova ships."""

import re

from nova.tests.fixtures import libvirt as fake

from nova_gpu.model.card import Mode
from nova_gpu.model.resource_names import device_name


def _address(address):
    domain, bus, slot, function = address.replace(".", ":").split(":")
    return f"<address domain='0x{domain}' bus='0x{bus}' slot='0x{slot}' function='0x{function}'/>"


class Function:
    """Unlike the fake's own devices, it offers fewer mdevs as they are created."""

    mac_address = None

    def __init__(self, card, address, mdevs):
        self.card, self.address, self.mdevs = card, address, mdevs
        self.is_vf = address != card.address
        self.is_capable_of_mdevs = card.mode is (Mode.SRIOV_MDEV if self.is_vf else Mode.MDEV)

    def XMLDesc(self, flags):
        card = self.card
        domain, bus, slot, function = (int(part, 16) for part in re.split("[:.]", self.address))
        more = ""
        if self.is_vf:
            more = f"<capability type='phys_function'>{_address(card.address)}</capability>"
        elif card.vfs:
            vfs = "".join(_address(vf.address) for vf in card.vfs)
            more = f"<capability type='virt_functions'>{vfs}</capability>"
        if self.is_capable_of_mdevs:
            types = "".join(map(self._type, card.profiles))
            more += f"<capability type='mdev_types'>{types}</capability>"
        return f"""<device><name>{device_name(self.address)}</name><parent>computer</parent>
            <capability type='pci'><domain>{domain}</domain><bus>{bus}</bus><slot>{slot}</slot>
            <function>{function}</function><numa node='{card.numa_node}'/>{more}
            <product id='0x{card.product_id}'/><vendor id='0x{card.vendor_id}'/>
            </capability></device>"""

    def _type(self, profile):
        held = list(self.mdevs.values()).count(self.address)
        available = max((1 if self.is_vf else profile.max_instances) - held, 0)
        return (
            f"<type id='{profile.id}'><name>{profile.name}</name><deviceAPI>vfio-pci</deviceAPI>"
            f"<availableInstances>{available}</availableInstances></type>"
        )


def pci_info(cards, mdevs):
    """`mdevs` holds the parent's address of each mdev, by UUID."""
    info = fake.HostPCIDevicesInfo(num_pfs=0, num_vfs=0)
    for card in cards:
        for address in (card.address, *(vf.address for vf in card.vfs)):
            info.devices[device_name(address)] = Function(card, address, mdevs)
    return info
