"""Random hosts, each shown twice from one description: as sysfs, and as libvirt's node devices."""

import dataclasses
import random
import re
import uuid
from typing import Optional

from nova_gpu.demo.sysfs import A10, A100, L40S, T4, Model, Sysfs, write

FLEX, NIC, NIC_VF, AUDIO = "8086:56c0", "8086:1572", "8086:154c", "10de:1aef"


@dataclasses.dataclass
class Function:
    """A PCI function. It is `usable` if a guest can have it as it is.

    `types` gives each mdev type's free slots, and `live` the types of its mdevs.
    """

    address: str
    ids: str
    driver: str
    usable: bool = False
    parent: Optional[str] = None
    total_vfs: int = 0
    class_code: int = 0x030200
    model: Optional[Model] = None
    types: dict = dataclasses.field(default_factory=dict)
    live: list = dataclasses.field(default_factory=list)
    vendor_type: Optional[int] = None

    @property
    def card(self):
        return self.parent or self.address

    @property
    def name(self):
        return "pci_" + re.sub("[:.]", "_", self.address)

    @property
    def device_type(self):
        return "type-VF" if self.parent else "type-PF" if self.total_vfs else "type-PCI"

    def size_gb(self, type_id):
        return next(gb for gb, number in self.model.types.items() if type_id.endswith(str(number)))

    def mdevs(self):
        seeds = (f"{self.address}{index}" for index in range(len(self.live)))
        return [(uuid.uuid5(uuid.NAMESPACE_OID, s), kind) for s, kind in zip(seeds, self.live)]


def generate(seed):
    dice = random.Random(seed)
    kinds = (_whole, _whole, _mdev, _mdev, _sriov_mdev, _vendor_vfio, _plain_vfs, _nic)
    buses = sorted(dice.sample(("17", "3b", "5e", "af", "d8"), dice.randint(1, 3)))
    first = dice.choice(kinds[:-1])
    makers = [first, *(dice.choice((first, dice.choice(kinds))) for _ in buses[1:])]
    return [each for bus, make in zip(buses, makers) for each in make(dice, f"0000:{bus}:00.0")]


def _whole(dice, address):
    model, total_vfs = dice.choice(((A100, 0), (T4, 0), (T4, 16)))
    card = Function(address, model.ids, "vfio-pci", True, total_vfs=total_vfs)
    audio = Function(address[:-1] + "1", AUDIO, "vfio-pci", True, class_code=0x040300)
    return [card, audio] if dice.random() < 0.2 else [card]


def _free(model, size_gb, count):
    """All of a card's vGPUs have one size."""
    return {
        f"nvidia-{number}": model.memory_gb // gb - count if not count or gb == size_gb else 0
        for gb, number in model.types.items()
    }


def _mdev(dice, address):
    size_gb, count = dice.choice((4, 8)), dice.choice((0, 0, 1, 2))
    live = [f"nvidia-{T4.types[size_gb]}"] * count
    types = _free(T4, size_gb, count)
    return [Function(address, T4.ids, "nvidia", model=T4, types=types, live=live)]


def _with_vfs(card, count, ids=None, **facts):
    card.total_vfs = count
    addresses = (f"{card.address[:-4]}{n // 8:02x}.{n % 8}" for n in range(4, 4 + count))
    shared = {"class_code": card.class_code, "parent": card.address, **facts}
    return [card, *(Function(address, ids or card.ids, **shared) for address in addresses)]


def _sriov_mdev(dice, address):
    size_gb, count = dice.choice((8, 12)), dice.choice((0, 0, 1, 2))
    card = Function(address, A10.ids, "nvidia")
    functions = _with_vfs(card, dice.choice((3, 6)), driver="nvidia", model=A10)
    held = dice.sample(functions[1:], count)
    for vf in functions[1:]:
        vf.live = [f"nvidia-{A10.types[size_gb]}"] * (vf in held)
        vf.types = {k: min(n, not vf.live) + 0 for k, n in _free(A10, size_gb, count).items()}
    return functions


def _vendor_vfio(dice, address):
    size_gb = dice.choice((12, 24))
    card = Function(address, L40S.ids, "nvidia")
    functions = _with_vfs(card, dice.choice((4, 6)), driver="nvidia", vendor_type=0)
    for vf in functions[1 : 1 + L40S.memory_gb // size_gb]:
        vf.vendor_type, vf.usable = L40S.types[size_gb], True
    return functions


def _plain_vfs(dice, address):
    card = Function(address, FLEX, "i915", class_code=0x038000)
    return _with_vfs(card, dice.randint(2, 3), driver="vfio-pci", usable=True)


def _nic(dice, address):
    card = Function(address, NIC, "i40e", class_code=0x020000)
    return _with_vfs(card, 2, NIC_VF, driver="iavf", usable=True)


def write_sysfs(functions, root):
    sysfs, folder = Sysfs(root), root / "bus/pci/devices"
    for each in functions:
        path = sysfs.function(each.address, each.ids, each.class_code, each.driver)
        if each.total_vfs:
            enabled = sum(other.parent == each.address for other in functions)
            write(path, sriov_totalvfs=each.total_vfs, sriov_numvfs=enabled)
        if each.parent:
            index = len(list((folder / each.parent).glob("virtfn*")))
            (path / "physfn").symlink_to(f"../{each.parent}")
            (folder / each.parent / f"virtfn{index}").symlink_to(f"../{each.address}")
        if each.vendor_type is not None:
            listed = "ID    : vGPU Name"
            write(path / "nvidia", current_vgpu_type=each.vendor_type, creatable_vgpu_types=listed)
        for type_id, free in each.types.items():
            size_gb = each.size_gb(type_id)
            write(
                path / "mdev_supported_types" / type_id,
                name=f"{each.model.family}-{size_gb}Q",
                description=f"framebuffer={size_gb * 1024}M, "
                f"max_instance={each.model.memory_gb // size_gb}",
                available_instances=free,
            )
        for mdev, type_id in each.mdevs():
            write(path / str(mdev))
            write(path / f"mdev_supported_types/{type_id}/devices")
            (path / f"{mdev}/mdev_type").symlink_to(f"../mdev_supported_types/{type_id}")
            (path / f"mdev_supported_types/{type_id}/devices/{mdev}").symlink_to(f"../../../{mdev}")
    return root


class NodeDevice:
    """What Nova uses of libvirt's class for one."""

    def __init__(self, name, parent, capabilities, inner):
        self.name, self.parent, self.listCaps = lambda: name, lambda: parent, lambda: capabilities
        self._xml = f"<device><name>{name}</name><parent>{parent}</parent>{inner}</device>"

    def XMLDesc(self, flags):
        return self._xml


class Connection:
    def __init__(self, functions):
        self._devices = [_pci_device(each, functions) for each in functions]
        for each in functions:
            for mdev, type_id in each.mdevs():
                inner = f"""<capability type='mdev'><type id='{type_id}'/>
                    <iommuGroup number='1'/></capability>"""
                name = f"mdev_{mdev}".replace("-", "_")
                self._devices.append(NodeDevice(name, each.name, ["mdev"], inner))

    def listAllDevices(self, flags):
        return self._devices

    def listDevices(self, capability, flags):
        return [each.name() for each in self._devices if capability in each.listCaps()]

    def nodeDeviceLookupByName(self, name):
        return next(each for each in self._devices if each.name() == name)


def _pci_device(function, functions):
    def address(text):
        parts = re.split("[:.]", text)
        return "<address domain='0x{}' bus='0x{}' slot='0x{}' function='0x{}'/>".format(*parts)

    numbers = (int(part, 16) for part in re.split("[:.]", function.address))
    inner = "<domain>{}</domain><bus>{}</bus><slot>{}</slot><function>{}</function>".format(
        *numbers
    )
    inner += "<vendor id='0x{}'/><product id='0x{}'/>".format(*function.ids.split(":"))
    if function.parent:
        inner += f"<capability type='phys_function'>{address(function.parent)}</capability>"
    if function.total_vfs:
        vfs = "".join(address(f.address) for f in functions if f.parent == function.address)
        inner += f"<capability type='virt_functions'>{vfs}</capability>"
    types = "".join(
        f"<type id='{type_id}'><name>{type_id}</name><deviceAPI>vfio-pci</deviceAPI>"
        f"<availableInstances>{free}</availableInstances></type>"
        for type_id, free in function.types.items()
    )
    inner += f"<capability type='mdev_types'>{types}</capability>" if types else ""
    inner = f"<capability type='pci'>{inner}<numa node='0'/></capability>"
    return NodeDevice(function.name, "computer", ["pci", "mdev_types"][: 1 + bool(types)], inner)
