"""Match a PCI function against `[pci] device_spec` and `alias`, by Nova's rules."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any, Iterable, Mapping

import os_resource_classes
import os_traits
from oslo_utils import strutils

from nova_gpu.errors import ConfigError
from nova_gpu.model import resource_names
from nova_gpu.model.release import NEWEST

Entry = Mapping[str, Any]

ADDRESS_PARTS = ("domain", "bus", "slot", "function")
_LARGEST = (0xFFFF, 0xFF, 0x1F, 7)
# Nova passes over a function whose domain has more digits, as those behind Intel's VMD do.
_ADDRESS = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


@dataclass(frozen=True)
class Device:
    """A function that a device spec gives to Nova. `device_type` is what the hardware is."""

    address: str
    vendor_id: str
    product_id: str
    device_type: str
    spec: Entry
    release: int = NEWEST

    @property
    def pool_type(self) -> str:
        """The type by which aliases find it, which a spec's `dev_type` tag replaces."""
        return str(self.spec.get("dev_type", self.device_type))

    @property
    def resource_class(self) -> str:
        return resource_class(self.spec, self.vendor_id, self.product_id)

    @property
    def may_be_in_placement(self) -> bool:
        """Whether Nova would report it. It leaves NICs to Neutron."""
        return not self.spec.get("physical_network")

    @property
    def traits(self) -> frozenset[str]:
        """The traits of its provider, with those that Nova adds."""
        tags = ("live_migratable", "one_time_use") if self.release >= 32 else ()
        added = {f"HW_PCI_{tag.upper()}" for tag in tags if is_true(self.spec.get(tag))}
        return traits(self.spec) | added | {"COMPUTE_MANAGED_PCI_DEVICE", "OWNER_NOVA"}


def spec_for(
    specs: Iterable[Entry], vendor_id: str, product_id: str, address: str, parent: str | None = None
) -> Entry | None:
    """Return the first spec that matches a function. A PF's exact address also names its VFs."""
    for spec in specs if _ADDRESS.fullmatch(address) else ():
        if _address_matches(spec, address) or (parent and exact_address(spec) == parent):
            is_nics = spec.get("devname") or is_true(spec.get("remote_managed"))
            if not is_nics and ids_match(spec, vendor_id, product_id):
                return spec
    return None


def in_pool(alias: Entry, device: Device) -> bool:
    """Return whether the alias takes the device where Placement plays no part."""
    return (
        ids_match(alias, device.vendor_id, device.product_id)
        and type_matches(alias, device.pool_type)
        and _migratable(alias) in (None, _migratable(device.spec))
        # Nova looks for this key among the spec's tags, as for any other that it does not know.
        and alias.get("capability_type") in (None, device.spec.get("capability_type"))
    )


def in_placement(alias: Entry, device: Device) -> bool:
    """Return whether the device's provider has the alias's class and traits."""
    wanted = resource_class(alias, device.vendor_id, device.product_id)
    names_a_class = bool(alias.get("resource_class")) or all(ids_of(alias))
    has_class = names_a_class and device.may_be_in_placement and wanted == device.resource_class
    return has_class and traits(alias) <= device.traits


def ids_match(entry: Entry, vendor_id: str, product_id: str) -> bool:
    return all(a in (None, b) for a, b in zip(ids_of(entry), (vendor_id, product_id)))


def ids_of(entry: Entry) -> tuple[str | None, str | None]:
    """Return the vendor and the product, or None for any."""
    vendor = _hex(str(entry.get("vendor_id", "*")).strip())
    product = _hex(str(entry.get("product_id", "*")))
    return (
        None if vendor is None else f"{vendor:04x}",
        None if product is None else f"{product:04x}",
    )


def type_matches(alias: Entry, device_type: str) -> bool:
    """Return whether the alias takes this device type. Only one that asks for a PF gets one."""
    asked = alias.get("device_type")
    if asked is None:
        return device_type not in ("type-PF", "vdpa")
    return str(asked).lower() == device_type.lower()


def resource_class(entry: Entry, vendor_id: str, product_id: str) -> str:
    name = str(entry.get("resource_class") or "").upper()
    if not name:
        return resource_names.default_pci_class(vendor_id, product_id)
    if name in os_resource_classes.STANDARDS or os_resource_classes.is_custom(name):
        return name
    return str(os_resource_classes.normalize_name(name))


def traits(entry: Entry) -> frozenset[str]:
    """Return the traits as Nova names them. It keeps a space after a comma, as an underscore."""
    return _traits(str(entry.get("traits") or ""))


@functools.lru_cache(maxsize=1024)
def _traits(text: str) -> frozenset[str]:
    standard, others = os_traits.check_traits(text.split(",") if text else ())
    custom = (name.upper() for name in others)
    return frozenset(
        (*standard, *(n if os_traits.is_custom(n) else os_traits.normalize_name(n) for n in custom))
    )


def is_managed(spec: Entry) -> bool:
    """Return whether libvirt binds the device to vfio-pci for each guest."""
    return spec.get("managed") is None or is_true(spec["managed"])


def is_true(tag: object) -> bool:
    """Return whether Nova takes this tag of a device spec for true."""
    return strutils.bool_from_string(str(tag))


def _migratable(entry: Entry) -> bool | None:
    answer = entry.get("live_migratable")
    return None if answer is None else is_true(answer)


def exact_address(spec: Entry) -> str | None:
    """Return the one function that the spec names, if it has no wildcard."""
    if not _has_regexes(spec):
        return _exact(str(spec.get("address") or "*"))
    address = "{}:{}:{}.{}".format(*_regexes(spec))
    return address if _ADDRESS.fullmatch(address) else None


@functools.lru_cache(maxsize=4096)
def _exact(glob: str) -> str | None:
    numbers = [number for number in _numbers(glob) if number is not None and number >= 0]
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*numbers) if len(numbers) == 4 else None


def check_address(spec: Entry) -> None:
    """Raise ConfigError for one with which nova-compute would not start."""
    address = spec.get("address") or "*"
    if isinstance(address, dict):
        if not all(isinstance(address.get(key, ""), str) for key in ADDRESS_PARTS):
            raise ConfigError("each part of its address must be in quotes")
        for regex in _regexes(spec):
            _regex(regex)
    elif not isinstance(address, str) or address.partition(".")[0].count(":") > 2:
        raise ConfigError(f"address {address!r} is not of the form 0000:3b:00.0")
    elif any((number or 0) > most for number, most in zip(_numbers(address), _LARGEST)):
        raise ConfigError(f"address {address!r} has a part that is out of range")


def _has_regexes(spec: Entry) -> bool:
    return isinstance(spec.get("address") or "*", dict)


def _regexes(spec: Entry) -> list[str]:
    return [str(spec["address"].get(key, ".*")) for key in ADDRESS_PARTS]


@functools.lru_cache(maxsize=4096)
def _numbers(glob: str) -> tuple[int | None, ...]:
    """Return the four parts of an address, with None for each that may be anything."""
    slot, _, function = glob.partition(".")
    parts = [part.strip() or "*" for part in ["", "", *slot.split(":")][-3:]]
    return tuple(map(_hex, (*parts, (function or "*").strip())))


def _address_matches(spec: Entry, address: str) -> bool:
    if _has_regexes(spec):
        pairs = zip(_regexes(spec), re.split("[:.]", address))
        return all(_regex(regex).match(part) for regex, part in pairs)
    glob = str(spec.get("address") or "*")
    if exact := _exact(glob):
        return exact == address
    return all(a in (None, b) for a, b in zip(_numbers(glob), _numbers(address)))


def _regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ConfigError(f"[pci] device_spec address {text[:80]!r}: {error}") from error


def _hex(glob: str) -> int | None:
    try:
        return None if glob == "*" else int(glob, 16)
    except ValueError:
        raise ConfigError(f"[pci] holds {glob[:40]!r} where Nova expects hex digits or *") from None
