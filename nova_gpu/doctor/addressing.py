"""Whether a guest's physical address space holds its RAM and its cards' BARs."""

from __future__ import annotations

from typing import Sequence

# What QEMU gives a guest whose CPU is not the host's own.
DEFAULT_BITS = 40
REMEDY = (
    "widen the guest's addresses with [libvirt] cpu_mode = host-passthrough, or from Nova 29 with "
    "the image property hw_maxphysaddr_mode=passthrough or the extra spec hw:maxphysaddr_mode"
)


def window(bar_bytes: Sequence[int]) -> int:
    """Return the address space that BARs take, in whole multiples of the largest's alignment."""
    largest = max(bar_bytes, default=0)
    return -(-sum(bar_bytes) // largest) * largest if largest else 0


def likely_bar(memory_mb: int) -> int:
    """Return the bytes of the BAR that maps all of a card's memory, which is a power of two."""
    return 1 << ((memory_mb << 20) - 1).bit_length()


def bits_needed(ram_mb: int, windows: Sequence[int]) -> int:
    return ((ram_mb << 20) + sum(windows) - 1).bit_length()
