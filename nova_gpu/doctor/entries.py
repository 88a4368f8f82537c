"""Checks of one device spec or alias by itself, as a release of Nova parses it."""

from __future__ import annotations

import difflib
import re
from typing import Iterator

from oslo_utils import strutils

from nova_gpu.errors import ConfigError
from nova_gpu.layout import matching
from nova_gpu.layout.matching import Entry
from nova_gpu.model.release import OLDEST

# Each key's pattern, and the first release that takes the key.
_ALIAS_KEYS = {
    "name": (".{1,256}", OLDEST),
    "vendor_id": ("[0-9a-fA-F]{4}", OLDEST),
    "product_id": ("[0-9a-fA-F]{4}", OLDEST),
    "device_type": ("type-PCI|type-PF|type-VF", OLDEST),
    "numa_policy": ("required|legacy|preferred|socket", OLDEST),
    "capability_type": ("pci", OLDEST),
    "resource_class": (".*", 27),
    "traits": (".*", 27),
    "live_migratable": (".*", 31),
}
_MATCHING_KEYS = ("vendor_id", "product_id", "address", "devname")
# The tags that mean something to Nova, each with the first release that knows it.
_TAGS = {
    **dict.fromkeys(("physical_network", "trusted", "dev_type", "numa_node"), OLDEST),
    "remote_managed": 25,
    "resource_class": 26,
    "traits": 26,
    "managed": 31,
    "live_migratable": 31,
    "one_time_use": 32,
}
_PLACEMENTS = ("resource_class", "traits")
_YES_OR_NO = ("managed", "live_migratable", "one_time_use")


def check_alias(alias: Entry, release: int) -> None:
    """Raise ConfigError for an alias that Nova refuses."""
    if "name" not in alias:
        raise ConfigError("it has no name")
    keys = {key: pattern for key, (pattern, since) in _ALIAS_KEYS.items() if since <= release}
    for key, value in alias.items():
        if key not in keys:
            raise ConfigError(
                f"in Nova {release} an alias has no key {key[:40]!r}, only {', '.join(keys)}"
            )
        if not isinstance(value, str) or not re.fullmatch(keys[key], value, re.DOTALL):
            shown = repr(value[:40]) if isinstance(value, str) else "not in quotes"
            raise ConfigError(f"{key} is {shown}, and must match {keys[key]}")
    if alias.get("numa_policy") == "socket" and release < 23:
        raise ConfigError("the numa_policy socket came with Nova 23")
    _check_answers(alias, release)


def check_spec(spec: Entry, release: int, reported: bool) -> None:
    """Raise ConfigError for a spec that stops nova-compute. `reported` is report_in_placement."""
    for key in ("vendor_id", "product_id"):
        if not isinstance(spec.get(key, ""), str):
            raise ConfigError(f"{key} must be in quotes")
    if not all(re.fullmatch("[0-9a-f]{4}", each or "0000") for each in matching.ids_of(spec)):
        raise ConfigError("vendor_id and product_id have four hex digits")
    if spec.get("address") and spec.get("devname"):
        raise ConfigError("it has both address and devname")
    matching.check_address(spec)
    _check_answers(spec, release)
    for key, value in spec.items():
        is_kept = key not in _MATCHING_KEYS and not (key in _PLACEMENTS and release >= 26)
        if is_kept and isinstance(value, (list, dict)):
            raise ConfigError(f"{key[:40]} holds a list or an object, where Nova takes one value")
    if reported:
        _check_for_placement(spec)
    elif release >= _TAGS["one_time_use"] and matching.is_true(spec.get("one_time_use")):
        raise ConfigError("one_time_use needs [pci] report_in_placement = true")


def _check_for_placement(spec: Entry) -> None:
    if spec.get("devname"):
        raise ConfigError("with report_in_placement, give an address in the place of devname")
    if spec.get("physical_network"):
        return
    for key in _PLACEMENTS:
        if not isinstance(spec.get(key) or "", str):
            raise ConfigError(f"{key} must be one text in quotes, with commas between names")
    for name in (matching.resource_class(spec, "", ""), *matching.traits(spec)):
        if not re.fullmatch("[A-Z0-9_]{1,255}", name) or name == "CUSTOM_":
            raise ConfigError(
                f"Placement refuses the name {name[:60]!r}; use only letters, digits and _"
            )


def _check_answers(entry: Entry, release: int) -> None:
    for key in (key for key in _YES_OR_NO if release >= _TAGS[key]):
        answer = entry.get(key)
        if answer is not None and not strutils.is_valid_boolstr(str(answer).strip()):
            raise ConfigError(f"{key} is {str(answer)[:40]!r}, and must be yes or no")


def idle_keys(spec: Entry, release: int) -> Iterator[tuple[str, str]]:
    """Yield what has no effect in a spec, each with a remedy. Nova takes any key for a tag."""
    known = [*_MATCHING_KEYS, *(tag for tag, since in _TAGS.items() if since <= release)]
    if not any(spec.get(key) for key in _MATCHING_KEYS):
        what = f"has none of {', '.join(_MATCHING_KEYS)}, and so offers every device"
        yield what, "correct its keys; Nova takes an unknown one for a tag"
        return
    for key in (key for key in spec if key not in known):
        near = difflib.get_close_matches(key.lower(), known, 1, 0.7)
        if key in _TAGS:
            remedy = f"it came with Nova {_TAGS[key]}"
        elif key in _ALIAS_KEYS:
            remedy = "it belongs in an alias"
        else:
            remedy = f"write {near[0]}, if that was meant" if near else "remove it"
        yield f"has the key {key[:40]!r}, which selects nothing in Nova {release}", remedy
    address = spec.get("address")
    for key in address if isinstance(address, dict) else ():
        if key not in matching.ADDRESS_PARTS:
            what = f"has {key[:40]!r} in its address, which selects nothing"
            yield what, f"use only {', '.join(matching.ADDRESS_PARTS)}"
