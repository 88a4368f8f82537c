"""Read PCI functions from a sysfs tree."""

from __future__ import annotations

import os
import re
from pathlib import Path

from nova_gpu.errors import DiscoveryError
from nova_gpu.hardware.pci import Bus, PciFunction, SliceType
from nova_gpu.model.card import Problem, Vgpu
from nova_gpu.model.names import pci_address, routing_id
from nova_gpu.model.naming import MTTY_ADDRESS

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CREATABLE = re.compile(r"^\s*(\d+)\s*:\s*(\S.*?)\s*$", re.MULTILINE)
_PAGE_BYTES = 65536


def read_bus(root: Path) -> Bus:
    devices = root / "bus/pci/devices"
    try:
        names = sorted(os.listdir(devices))
    except OSError as error:
        raise DiscoveryError(
            f"cannot list {devices}: {error.strerror}; "
            "the sysfs root is the folder that plays the part of /sys"
        ) from error
    functions, problems = {}, []
    for name in names:
        try:
            function = read_function(devices / name)
        except (OSError, ValueError) as error:
            problems.append(Problem(name, str(error)))
        else:
            functions[function.address] = function
    mtty = root / "devices/virtual/mtty/mtty"
    if mtty.is_dir():
        functions[MTTY_ADDRESS] = _read_mtty(mtty)
    return Bus(functions, tuple(problems))


def read_function(path: Path) -> PciFunction:
    address = pci_address(path.name)
    numa_node = _number(path / "numa_node")
    group = _link(path / "iommu_group")
    vram_bytes = _number(path / "mem_info_vram_total")
    subsystem = _number(path / "subsystem_device", 16)
    vendor_vfio = (path / "nvidia/current_vgpu_type").exists()
    types, vgpus = (_vendor_vgpus if vendor_vfio else _mdevs)(path, address)
    return PciFunction(
        address=address,
        vendor_id=f"{_required_hex(path / 'vendor'):04x}",
        product_id=f"{_required_hex(path / 'device'):04x}",
        class_code=_required_hex(path / "class"),
        subsystem_id=None if subsystem is None else f"{subsystem:04x}",
        driver=_link(path / "driver"),
        numa_node=None if numa_node == -1 else numa_node,
        iommu_group=int(group) if group else None,
        iommu_members=tuple(_entries(path / "iommu_group/devices")),
        physfn=_link(path / "physfn"),
        max_vfs=_number(path / "sriov_totalvfs") or 0,
        memory_mb=vram_bytes >> 20 if vram_bytes else None,
        boot_vga=_text(path / "boot_vga") == "1",
        vendor_vfio=vendor_vfio,
        types=tuple(types),
        vgpus=tuple(vgpus),
    )


def vf_range(root: Path, function: PciFunction) -> range:
    """The routing IDs of a PF's VFs, enabled or not. A copied tree may say only how many."""
    path = root / "bus/pci/devices" / function.address
    try:
        offset, stride = _number(path / "sriov_offset"), _number(path / "sriov_stride") or 1
    except (OSError, ValueError):
        offset, stride = None, 1
    own = routing_id(function.address)
    if offset:
        return range(own + offset, own + offset + stride * function.max_vfs, stride)
    return range(own + 1, (own | 0xFF) + 1) if function.max_vfs else range(0)


def bar_bytes(root: Path, address: str) -> list[int]:
    """The sizes of a function's own six BARs, or none if they cannot be read."""
    try:
        lines = _text(root / "bus/pci/devices" / address / "resource").splitlines()[:6]
        regions = [[int(word, 16) for word in line.split()[:2]] for line in lines]
        return [end - start + 1 for start, end in regions if end > start]
    except (OSError, ValueError):
        return []


def has_no_iommu_groups(root: Path) -> bool:
    """A copied tree may lack the whole folder, which says nothing."""
    groups = root / "kernel/iommu_groups"
    return groups.is_dir() and not _entries(groups)


def is_xen(root: Path) -> bool:
    return _text(root / "hypervisor/type") == "xen"


def _read_mtty(path: Path) -> PciFunction:
    """As the serial card that its guests see, so it is a GPU only through `extra_cards`."""
    types, vgpus = _mdevs(path, MTTY_ADDRESS)
    return PciFunction(
        MTTY_ADDRESS,
        "4348",
        "3253",
        class_code=0x070002,
        product_name="mtty",
        driver="mtty",
        types=tuple(types),
        vgpus=tuple(vgpus),
    )


def _mdevs(path: Path, address: str) -> tuple[list[SliceType], list[Vgpu]]:
    folder = path / "mdev_supported_types"
    types = [
        SliceType(
            id=name,
            name=_text(folder / name / "name"),
            description=_text(folder / name / "description"),
            available=_number(folder / name / "available_instances") or 0,
        )
        for name in _entries(folder)
    ]
    # Captured trees often keep only one of the two links between an mdev and its type.
    live = {uuid: t.id for t in types for uuid in _entries(folder / t.id / "devices")}
    for name in filter(_UUID.fullmatch, _entries(path)):
        type_id = _link(path / name / "mdev_type")
        if type_id:
            live[name] = type_id
    return types, [Vgpu(type_id, address, uuid) for uuid, type_id in sorted(live.items())]


def _vendor_vgpus(path: Path, address: str) -> tuple[list[SliceType], list[Vgpu]]:
    current = _number(path / "nvidia/current_vgpu_type")
    types = [
        SliceType(id=f"nvidia-{number}", name=name, available=0 if current else 1)
        for number, name in _CREATABLE.findall(_text(path / "nvidia/creatable_vgpu_types"))
    ]
    return types, [Vgpu(f"nvidia-{current}", address)] if current else []


def _text(path: Path) -> str:
    """An attribute, or nothing where this device or kernel does not have it."""
    try:
        with path.open("rb") as attribute:
            return attribute.read(_PAGE_BYTES).decode(errors="replace").strip()
    except FileNotFoundError:
        return ""


def _number(path: Path, base: int = 10) -> int | None:
    text = _text(path)
    try:
        return int(text, base) if text else None
    except ValueError:
        raise ValueError(f"{path.name} holds {text[:40]!r}, which is not a number") from None


def _required_hex(path: Path) -> int:
    number = _number(path, 16)
    if number is None:
        raise ValueError(f"{path.name} is missing or empty")
    return number


def _link(path: Path) -> str | None:
    return os.path.basename(os.readlink(path).rstrip("/")) if path.is_symlink() else None


def _entries(path: Path) -> list[str]:
    return sorted(os.listdir(path)) if path.is_dir() else []
