"""Read PCI functions from a sysfs tree.

The agent reads thousands of attributes at each poll, so paths are strings: pathlib would take
longer than the kernel does.
"""

from __future__ import annotations

import errno
import os
import re
from pathlib import Path
from typing import Dict, Iterable, Tuple

from nova_gpu.errors import DiscoveryError
from nova_gpu.hardware.pci import Bus, PciFunction, SliceType
from nova_gpu.model.card import Problem, Vgpu
from nova_gpu.model.pci_address import pci_address, routing_id
from nova_gpu.model.resource_names import MTTY_ADDRESS

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CREATABLE = re.compile(r"^\s*(\d+)\s*:\s*(\S.*?)\s*$", re.MULTILINE)
_PAGE_BYTES = 65536

# By the address of a card and the ID of a type, with none available. Its VFs all list the same.
_CardTypes = Dict[Tuple[str, str], SliceType]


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
    card_types: _CardTypes = {}
    for name in names:
        try:
            function = _function(f"{devices}/{name}", card_types)
        except (OSError, ValueError) as error:
            problems.append(Problem(name, str(error)))
        else:
            functions[function.address] = function
    mtty = root / "devices/virtual/mtty/mtty"
    if mtty.is_dir():
        functions[MTTY_ADDRESS] = _read_mtty(mtty)
    return Bus(functions, tuple(problems))


def _function(path: str, card_types: _CardTypes) -> PciFunction:
    address = pci_address(os.path.basename(path))
    numa_node = _number(f"{path}/numa_node")
    group = _link(f"{path}/iommu_group")
    vram_bytes = _number(f"{path}/mem_info_vram_total")
    subsystem = _number(f"{path}/subsystem_device", 16)
    vendor_vfio = os.path.exists(f"{path}/nvidia/current_vgpu_type")
    physfn = _link(f"{path}/physfn")
    vendor_id, product_id = _required_hex(f"{path}/vendor"), _required_hex(f"{path}/device")
    if vendor_vfio:
        types, vgpus = _vendor_vgpus(path, address)
    else:
        types, vgpus = _mdevs(path, address, physfn, card_types)
    return PciFunction(
        address=address,
        vendor_id=f"{vendor_id:04x}",
        product_id=f"{product_id:04x}",
        class_code=_required_hex(f"{path}/class"),
        subsystem_id=None if subsystem is None else f"{subsystem:04x}",
        driver=_link(f"{path}/driver"),
        numa_node=None if numa_node == -1 else numa_node,
        iommu_group=int(group) if group else None,
        iommu_members=tuple(_entries(f"{path}/iommu_group/devices")),
        physfn=physfn,
        max_vfs=_number(f"{path}/sriov_totalvfs") or 0,
        memory_mb=vram_bytes >> 20 if vram_bytes else None,
        boot_vga=_text(f"{path}/boot_vga") == "1",
        vendor_vfio=vendor_vfio,
        types=tuple(types),
        vgpus=tuple(vgpus),
        # Only AMD tells its models apart by it.
        revision=_number(f"{path}/revision", 16) if vendor_id == 0x1002 else None,
    )


def vf_range(root: Path, function: PciFunction) -> range:
    """Return the routing IDs of a PF's VFs, enabled or not. A copy may say only how many."""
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
    """Return the sizes of a function's own six BARs, or none if they cannot be read."""
    try:
        lines = _text(root / "bus/pci/devices" / address / "resource").splitlines()[:6]
        regions = [[int(word, 16) for word in line.split()[:2]] for line in lines]
        return [end - start + 1 for start, end in regions if end > start]
    except (OSError, ValueError):
        return []


def unresettable(root: Path, addresses: Iterable[str]) -> list[str]:
    """Return those of the functions that the kernel has no way to reset.

    The kernel then leaves out `reset` and `reset_method`, or the latter is empty. A copy of sysfs
    in which no function has either says nothing.
    """
    devices = root / "bus/pci/devices"
    if not any(devices.glob("*/reset_method")) and not any(devices.glob("*/reset")):
        return []

    def has_reset(path: Path) -> bool:
        listed = path / "reset_method"  # Since Linux 5.15.
        return bool(_text(listed)) if listed.exists() else (path / "reset").exists()

    return [address for address in addresses if not has_reset(devices / address)]


def has_no_iommu_groups(root: Path) -> bool:
    """Return whether the folder of IOMMU groups is empty. A copy that lacks it says nothing."""
    groups = root / "kernel/iommu_groups"
    return groups.is_dir() and not _entries(groups)


def is_xen(root: Path) -> bool:
    return _text(root / "hypervisor/type") == "xen"


def _read_mtty(path: Path) -> PciFunction:
    """Return mtty as the serial card that its guests see. Only `extra_cards` makes it a GPU."""
    types, vgpus = _mdevs(str(path), MTTY_ADDRESS, None, {})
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


def _mdevs(
    path: str, address: str, physfn: str | None, card_types: _CardTypes
) -> tuple[list[SliceType], list[Vgpu]]:
    folder = f"{path}/mdev_supported_types"
    linked = ((n, _link(f"{path}/{n}/mdev_type")) for n in _entries(path) if _UUID.fullmatch(n))
    live = {uuid: type_id for uuid, type_id in linked if type_id}
    # A VF holds one vGPU, and then has room for no other.
    full = bool(physfn and live)
    types = []
    for name in _entries(folder):
        key = (physfn or address, name)
        if key not in card_types:
            texts = (_text(f"{folder}/{name}/{attribute}") for attribute in ("name", "description"))
            card_types[key] = SliceType(name, next(texts), next(texts))
        known = card_types[key]
        available = None if full else _number(f"{folder}/{name}/available_instances")
        types.append(
            SliceType(name, known.name, known.description, available) if available else known
        )
    if not (full or (physfn and any(each.available for each in types))):
        # Captured trees often keep only one of the two links between an mdev and its type.
        live = {**{u: t.id for t in types for u in _entries(f"{folder}/{t.id}/devices")}, **live}
    return types, [Vgpu(type_id, address, uuid) for uuid, type_id in sorted(live.items())]


def _vendor_vgpus(path: str, address: str) -> tuple[list[SliceType], list[Vgpu]]:
    current = _number(f"{path}/nvidia/current_vgpu_type")
    types = [
        SliceType(id=f"nvidia-{number}", name=name, available=0 if current else 1)
        for number, name in _CREATABLE.findall(_text(f"{path}/nvidia/creatable_vgpu_types"))
    ]
    return types, [Vgpu(f"nvidia-{current}", address)] if current else []


def _text(path: Path | str) -> str:
    """Return an attribute, or nothing where this device or kernel does not have it."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return ""
    try:
        return os.read(descriptor, _PAGE_BYTES).decode(errors="replace").strip()
    finally:
        os.close(descriptor)


def _number(path: Path | str, base: int = 10) -> int | None:
    text = _text(path)
    try:
        return int(text, base) if text else None
    except ValueError:
        raise ValueError(f"{Path(path).name} holds {text[:40]!r}, which is not a number") from None


def _required_hex(path: Path | str) -> int:
    number = _number(path, 16)
    if number is None:
        raise ValueError(f"{Path(path).name} is missing or empty")
    return number


def _link(path: Path | str) -> str | None:
    try:
        return os.readlink(path).rstrip("/").rpartition("/")[2]
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL):
            return None
        raise


def _entries(path: Path | str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except (FileNotFoundError, NotADirectoryError):
        return []
