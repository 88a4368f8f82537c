"""The request groups that a flavor's `resources` and `trait` specs spell out."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Mapping

_KEY = re.compile(r"(resources|trait)([a-zA-Z0-9_-]{0,64}):(.*)")
_STANDARD_CLASS = re.compile(
    "[VP]CPU|MEMORY_MB|DISK_GB|[VP]GPU|VGPU_DISPLAY_HEAD|FPGA|PCI_DEVICE|SRIOV_NET_VF|IPV4_ADDRESS|"
    "MEM_ENCRYPTION_CONTEXT|NUMA_(SOCKET|CORE|THREAD|MEMORY_MB)|NET_BW_[EI]GR_KILOBIT_PER_SEC|"
    "NET_PACKET_RATE_([EI]GR_)?KILOPACKET_PER_SEC"
)


@dataclass
class RequestGroup:
    """What one provider must give, or any of a host's if the group has no suffix.

    `ignored` are the keys of the specs that Nova passes over for their class or their value.
    """

    resources: dict[str, int] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)
    forbidden: set[str] = field(default_factory=set)
    ignored: list[str] = field(default_factory=list)


def groups_of(extra_specs: Mapping[str, str]) -> dict[str, RequestGroup]:
    """Return the groups by suffix. An amount of zero is kept, since it overrides the flavor's."""
    groups: dict[str, RequestGroup] = {}
    for key, value in extra_specs.items():
        if not (match := _KEY.fullmatch(key)):
            continue
        kind, suffix, name = match.groups()
        group = groups.setdefault(suffix, RequestGroup())
        is_class = name.startswith("CUSTOM_") or _STANDARD_CLASS.fullmatch(name)
        amount = whole_number(value) if kind == "resources" and is_class else None
        if amount is not None and amount >= 0:
            group.resources[name] = amount
        elif kind == "trait" and value in ("required", "forbidden"):
            (group.required if value == "required" else group.forbidden).add(name)
        else:
            group.ignored.append(key)
    return groups


def whole_number(text: str) -> int | None:
    try:
        return int(text)
    except ValueError:
        return None
