"""PCI addresses, in the forms that people and Placement write them."""

from __future__ import annotations

import re

_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}):([01][0-9a-f])\.([0-7])")


def pci_address(text: str) -> str:
    """Return `dddd:bb:ss.f` in lower case. Raises ValueError for anything else."""
    match = _ADDRESS.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a PCI address such as 0000:3b:00.0")
    domain, bus, slot, function = match.groups()
    return f"{int(domain or '0', 16):04x}:{bus}:{slot}.{function}"


def routing_id(address: str) -> int:
    """Return the number by which SR-IOV places a card's VFs after it."""
    domain, bus, slot, function = (int(part, 16) for part in re.split("[:.]", address))
    return domain << 16 | bus << 8 | slot << 3 | function
