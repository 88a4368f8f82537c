"""Read a Windows Plug and Play device as a PCI function."""

from __future__ import annotations

import dataclasses
import re
from typing import Any, Mapping

from nova_gpu.hardware import catalog
from nova_gpu.hardware.pci import DISMOUNTED, PciFunction
from nova_gpu.model.pci_address import pci_address

_IDS = re.compile(r"VEN_([0-9A-F]{4})&DEV_([0-9A-F]{4})(?:&SUBSYS_([0-9A-F]{4}))?")
_VGA = 0x030000


def key(device_id: str) -> str:
    r"""Return the part that is the same in each spelling of a device's id.

    Those are `PCI\ids\instance`, `PCIP\ids\instance` once dismounted, `pci#ids#instance` for
    RemoteFX, and `\\?\PCI#ids#instance#{interface}` for partitioning.
    """
    match = re.search(r"VEN_[^\\#]*(?:[\\#][^\\#]*)?", device_id.upper())
    return match[0].replace("#", "\\") if match else device_id.upper()


def identify(device: Mapping[str, Any]) -> PciFunction:
    """Return what the device is, with no address yet. Raise ValueError for an unreadable ID."""
    device_id = str(device.get("id")).upper()
    ids = _IDS.search(device_id)
    if not ids:
        raise ValueError("its id names no PCI vendor and product")
    vendor_id, product_id = ids[1].lower(), ids[2].lower()
    driver = DISMOUNTED if device_id.startswith("PCIP\\") else device.get("service") or None
    display = device.get("class") == "Display"
    class_code = _VGA if display else None
    if device.get("pci_class"):
        class_code = int(str(device["pci_class"]), 16) << 8
    # Only the vendor's driver knows the model. Windows' own names are generic, and translated.
    named = display and driver not in (None, DISMOUNTED, "BasicDisplay")
    name = catalog.pci_ids_name(vendor_id, product_id) or (device.get("name") if named else None)
    return PciFunction(
        address="",
        vendor_id=vendor_id,
        product_id=product_id,
        class_code=class_code,
        subsystem_id=ids[3].lower() if ids[3] else None,
        product_name=name,
        driver=driver,
    )


def locate(function: PciFunction, device: Mapping[str, Any]) -> PciFunction:
    """Add where the device is. Raises ValueError."""
    numbers = _location(device)
    if len(numbers) not in (3, 4):
        reason = device.get("error") or f"Windows gives its location as {device.get('location')!r}"
        raise ValueError(f"its PCI address is unknown: {reason}")
    segment, bus, slot, number = [0, *numbers][-4:]
    node = device.get("numa_node")
    return dataclasses.replace(
        function,
        address=pci_address(f"{segment:04x}:{bus:02x}:{slot:02x}.{number:x}"),
        numa_node=node if isinstance(node, int) and 0 <= node < 0xFFFF else None,
    )


def hidden_from_nova(device: Mapping[str, Any]) -> str | None:
    """Return why Nova would not list this device even when dismounted.

    os-win wants exactly three numbers in the location, and takes `device << 16 | function` for
    the slot, which Nova refuses above 0x1f.
    """
    numbers = _location(device)
    if len(numbers) != 3:
        return "Nova's Hyper-V driver cannot read a PCI address that has a segment number"
    if numbers[1]:
        return "Nova's Hyper-V driver misreads a PCI address whose device number is not 0"
    return None


def _location(device: Mapping[str, Any]) -> list[int]:
    """Return the numbers of `PCI [segment 1] bus 59, device 0, function 0`, in any language."""
    return [int(number) for number in re.findall("[0-9]+", str(device.get("location") or ""))]
