"""Read PCI functions from libvirt's node devices, over a read-only connection."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from typing import Any, Iterator
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from nova_gpu.errors import DiscoveryError
from nova_gpu.hardware.pci import Bus, PciFunction, SliceType
from nova_gpu.model.card import Problem, Vgpu
from nova_gpu.model.guest import Domain

_MDEV_NAME = re.compile(r"mdev_([0-9a-f]{8}(?:_[0-9a-f]{4}){3}_[0-9a-f]{12})")
_ADDRESS_PARTS = ("domain", "bus", "slot", "function")
_NOVA_METADATA = "{http://openstack.org/xmlns/libvirt/nova/"


def _binding() -> Any:
    try:
        import libvirt
    except ImportError as error:
        raise DiscoveryError(
            "the libvirt driver needs libvirt-python; install nova-gpu's `libvirt` extra, "
            "or your distribution's python3-libvirt"
        ) from error
    return libvirt


@contextlib.contextmanager
def connect(uri: str) -> Iterator[Any]:
    libvirt = _binding()
    # Without a handler libvirt also prints every error that it raises.
    libvirt.registerErrorHandler(lambda *_: None, None)
    try:
        with contextlib.closing(libvirt.openReadOnly(uri)) as connection:
            yield connection
    except libvirt.libvirtError as error:
        raise DiscoveryError(f"libvirt at {uri}: {error}") from error


def read_bus(connection: Any) -> Bus:
    libvirt = _binding()
    by_name: dict[str, PciFunction] = {}
    mdevs: list[Element] = []
    problems = []
    for device in connection.listAllDevices(0):
        name = device.name()
        if not name.startswith(("pci_", "mdev_")):
            continue
        try:
            root = ElementTree.fromstring(device.XMLDesc(0))
            if root.find("capability[@type='pci']") is not None:
                by_name[name] = _function(root)
            elif _is_active(device):
                mdevs.append(root)
        except (libvirt.libvirtError, ParseError, ValueError) as error:
            problems.append(Problem(_address_in(name), str(error)))
    for root in sorted(mdevs, key=lambda mdev: mdev.findtext("name", "")):
        parent_name = root.findtext("parent", "")
        parent = by_name.get(parent_name)
        if parent is not None:
            vgpu = Vgpu(_attribute(root, "capability/type", "id"), parent.address, _uuid(root))
            by_name[parent_name] = dataclasses.replace(parent, vgpus=(*parent.vgpus, vgpu))
    functions = {function.address: function for function in by_name.values()}
    return Bus(functions, tuple(problems), _guests(connection))


def _is_active(device: Any) -> bool:
    """Return whether an mdev is started. Before libvirt 7.8 only such ones are listed."""
    try:
        return bool(device.isActive())
    except (AttributeError, _binding().libvirtError):
        return True


def _function(root: Element) -> PciFunction:
    pci = root.findall("capability[@type='pci']")[0]
    class_code = pci.findtext("class")
    numa_node = _attribute(pci, "numa", "node")
    group = _attribute(pci, "iommuGroup", "number")
    physfn = pci.find("capability[@type='phys_function']/address")
    vfs = "capability[@type='virt_functions']"
    return PciFunction(
        address=_format(*(int(pci.findtext(part, "")) for part in _ADDRESS_PARTS)),
        vendor_id=f"{int(_attribute(pci, 'vendor', 'id'), 16):04x}",
        product_id=f"{int(_attribute(pci, 'product', 'id'), 16):04x}",
        class_code=int(class_code, 16) if class_code else None,
        product_name=pci.findtext("product") or None,
        driver=root.findtext("driver/name"),
        numa_node=int(numa_node) if numa_node not in ("", "-1") else None,
        iommu_group=int(group) if group else None,
        iommu_members=tuple(sorted(map(_address, pci.findall("iommuGroup/address")))),
        physfn=None if physfn is None else _address(physfn),
        max_vfs=int(_attribute(pci, vfs, "maxCount") or len(pci.findall(f"{vfs}/address"))),
        types=tuple(
            SliceType(
                id=element.get("id", ""),
                name=element.findtext("name", ""),
                available=int(element.findtext("availableInstances", "0")),
            )
            for element in pci.findall("capability[@type='mdev_types']/type")
        ),
    )


def read_domains(connection: Any, running_only: bool = False) -> tuple[Domain, ...]:
    libvirt = _binding()
    flags = libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE if running_only else 0
    domains = []
    for domain in connection.listAllDomains(flags):
        try:
            domains.append(_domain(ElementTree.fromstring(domain.XMLDesc(0))))
        except libvirt.libvirtError as error:
            # It may have gone since it was listed. To go on otherwise would call its cards free.
            if error.get_error_code() != libvirt.VIR_ERR_NO_DOMAIN:
                raise
    return tuple(domains)


def _domain(root: Element) -> Domain:
    """Return the domain in this XML, which has an id while it runs and its memory in KiB."""
    bits = _attribute(root, "cpu/maxphysaddr", "bits") or _attribute(
        root, "cpu/maxphysaddr", "limit"
    )
    mode = _attribute(root, "cpu/maxphysaddr", "mode") or _attribute(root, "cpu", "mode")
    pci, mdevs = (
        root.findall(f"devices/hostdev[@type='{kind}']/source/address") for kind in ("pci", "mdev")
    )
    return Domain(
        name=root.findtext("name", ""),
        uuid=root.findtext("uuid", ""),
        running=root.get("id", "-1") != "-1",
        from_nova=any(e.tag.startswith(_NOVA_METADATA) for e in root.findall("metadata/*")),
        addresses=tuple(map(_address, pci)),
        mdevs=tuple(source.get("uuid", "") for source in mdevs),
        ram_mb=int(root.findtext("memory", "0")) // 1024,
        address_bits=int(bits) if bits else None,
        host_address_bits=not bits and mode in ("passthrough", "host-passthrough", "maximum"),
    )


def _guests(connection: Any) -> dict[str, str]:
    running = read_domains(connection, running_only=True)
    return {held: each.name for each in running for held in (*each.addresses, *each.mdevs)}


def _uuid(mdev: Element) -> str | None:
    """Return an mdev's UUID, which before libvirt 7.3 is only in the device's name."""
    named = _MDEV_NAME.match(mdev.findtext("name", ""))
    return mdev.findtext("capability/uuid") or (named[1].replace("_", "-") if named else None)


def _attribute(parent: Element, path: str, name: str) -> str:
    element = parent.find(path)
    return "" if element is None else element.get(name, "")


def _address(element: Element) -> str:
    return _format(*(int(element.get(part, "0"), 16) for part in _ADDRESS_PARTS))


def _address_in(name: str) -> str:
    return re.sub(r"^pci_(\w+)_(\w+)_(\w+)_(\w)$", r"\1:\2:\3.\4", name)


def _format(domain: int, bus: int, slot: int, function: int) -> str:
    return f"{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"
