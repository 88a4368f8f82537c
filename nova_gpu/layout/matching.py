"""Match a PCI function against `[pci] device_spec` and `alias`, by Nova's rules."""

from __future__ import annotations

import re
from typing import Any, Iterable, Mapping

from oslo_utils import strutils

from nova_gpu.errors import ConfigError
from nova_gpu.model import resource_names

Entry = Mapping[str, Any]

_ADDRESS_PARTS = ("domain", "bus", "slot", "function")
_LARGEST = (0xFFFF, 0xFF, 0x1F, 7)


def spec_for(
    specs: Iterable[Entry], vendor_id: str, product_id: str, address: str, parent: str | None = None
) -> Entry | None:
    """Return the first spec that matches a function. A PF's exact address also names its VFs."""
    for spec in specs:
        if "devname" in spec or not ids_match(spec, vendor_id, product_id):
            continue
        if _address_matches(spec, address) or (parent and exact_address(spec) == parent):
            return spec
    return None


def ids_match(entry: Entry, vendor_id: str, product_id: str) -> bool:
    return all(
        _hex(entry.get(key, "*")) in (None, int(value, 16))
        for key, value in (("vendor_id", vendor_id), ("product_id", product_id))
    )


def ids_of(entry: Entry) -> tuple[str | None, str | None]:
    """Return the vendor and the product, or None for any."""
    vendor, product = (_hex(entry.get(key, "*")) for key in ("vendor_id", "product_id"))
    return (
        None if vendor is None else f"{vendor:04x}",
        None if product is None else f"{product:04x}",
    )


def type_matches(alias: Entry, device_type: str) -> bool:
    """Return whether the alias takes this device type. Only one that asks for a PF gets one."""
    return bool(alias.get("device_type", device_type.replace("PF", "PCI")) == device_type)


def resource_class(entry: Entry, vendor_id: str, product_id: str) -> str:
    name = str(entry.get("resource_class") or "").upper()
    if not name:
        return resource_names.default_pci_class(vendor_id, product_id)
    if name in ("VGPU", "PGPU", "PCI_DEVICE") or name.startswith("CUSTOM_"):
        return name
    return "CUSTOM_" + re.sub("[^0-9A-Z]+", "_", name)


def is_managed(spec: Entry) -> bool:
    """Return whether libvirt binds the device to vfio-pci for each guest."""
    return is_true(spec.get("managed", True))


def is_true(tag: object) -> bool:
    """Return whether Nova takes this tag of a device spec for true."""
    return strutils.bool_from_string(str(tag))


def exact_address(spec: Entry) -> str | None:
    """Return the one function that the spec names, if it has no wildcard."""
    parts = [part.strip() for part in _address_parts(spec)]
    if not all(re.fullmatch("[0-9a-fA-F]+", part) for part in parts):
        return None
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*(int(part, 16) for part in parts))


def check_address(spec: Entry) -> None:
    """Raise ConfigError for one with which nova-compute would not start."""
    address = spec.get("address") or "*"
    if isinstance(address, dict):
        if not all(isinstance(part, str) for part in address.values()):
            raise ConfigError("each part of its address must be in quotes")
        for regex in _address_parts(spec):
            _regex(regex)
    elif not isinstance(address, str) or address.partition(".")[0].count(":") > 2:
        raise ConfigError(f"address {address!r} is not of the form 0000:3b:00.0")
    elif any((_hex(part) or 0) > most for part, most in zip(_address_parts(spec), _LARGEST)):
        raise ConfigError(f"address {address!r} has a part that is out of range")


def _address_parts(spec: Entry) -> list[str]:
    pattern = spec.get("address") or "*"
    if isinstance(pattern, dict):
        return [str(pattern.get(key, ".*")) for key in _ADDRESS_PARTS]
    slot, _, function = str(pattern).partition(".")
    return [*["*", "*", *slot.split(":")][-3:], function]


def _address_matches(spec: Entry, address: str) -> bool:
    pairs = zip(_address_parts(spec), re.split("[:.]", address))
    if isinstance(spec.get("address") or "*", dict):
        return all(_regex(regex).match(part) for regex, part in pairs)
    return all(_hex(glob) in (None, int(part, 16)) for glob, part in pairs)


def _regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ConfigError(f"[pci] device_spec address {text[:80]!r}: {error}") from error


def _hex(glob: object) -> int | None:
    try:
        return None if str(glob).strip() in ("", "*") else int(str(glob), 16)
    except ValueError:
        raise ConfigError(f"[pci] holds {glob!r} where Nova expects hex digits or *") from None
