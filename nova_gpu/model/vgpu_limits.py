"""How many of NVIDIA's vGPUs fit on one card."""

from __future__ import annotations

import functools
import math
from collections import Counter
from typing import Sequence

from nova_gpu.model.card import MAX_VGPUS, MIG_SLICES, Profile

_MEMORY_SLOTS = 8
# NVIDIA numbers each generation's cards from here.
_FIRST_ADA = 0x2600
_FIRST_BLACKWELL = 0x2900


def most(profile: Profile, memory_mb: int | None) -> int | None:
    """Return how many of the profile an empty card holds, or None if a size is not known."""
    if not profile.framebuffer_mb or not memory_mb:
        return None
    if profile.mig_slices is None:
        return min(memory_mb // profile.framebuffer_mb, MAX_VGPUS)
    if profile.name.endswith("ME"):
        return 1  # A card has one set of media engines to give away.
    slots, holds = _instance(profile, memory_mb)
    return min(MIG_SLICES // profile.mig_slices, _MEMORY_SLOTS // max(slots, 1)) * holds


def fit(vgpus: Sequence[Profile], memory_mb: int | None) -> bool:
    """Return whether the card has the memory and the MIG slices for all these vGPUs."""
    if all(each.mig_slices is None for each in vgpus):
        return not memory_mb or sum(each.framebuffer_mb or 0 for each in vgpus) <= memory_mb
    slices = slots = 0
    # Profiles of one size share an instance, whatever their series.
    alike = {(each.mig_slices, each.framebuffer_mb): each for each in vgpus}
    for key, count in Counter((each.mig_slices, each.framebuffer_mb) for each in vgpus).items():
        size, holds = _instance(alike[key], memory_mb)
        slices += math.ceil(count / holds) * (alike[key].mig_slices or 0)
        slots += math.ceil(count / holds) * size
    return slices <= MIG_SLICES and slots <= _MEMORY_SLOTS


def _instance(profile: Profile, memory_mb: int | None) -> tuple[int, int]:
    """Return the memory slots of a profile's MIG instance, and how many vGPUs share it."""
    if not profile.framebuffer_mb or not memory_mb:
        return 0, 1
    if "RTX" not in profile.name or profile.mig_slices is None:
        # Names round up, so that two of 71 GB fit in 141 GB.
        return round(_MEMORY_SLOTS * profile.framebuffer_mb / memory_mb), 1
    # An RTX card has four slices with 96 GB and two with less, and time-slices each instance.
    slots = profile.mig_slices * _MEMORY_SLOTS // (4 if memory_mb >= 96 * 1024 else 2)
    return slots, max(memory_mb * slots // _MEMORY_SLOTS // profile.framebuffer_mb, 1)


def are_mixed(profiles: Sequence[Profile]) -> bool:
    """Return whether a card serves these together only in its mixed-size mode."""
    sizes = {p.framebuffer_mb for p in profiles if p.id.startswith("nvidia-") and not p.mig_slices}
    return len(sizes - {None}) > 1


def have_places(vgpus: Sequence[Profile], memory_mb: int, product_id: str) -> bool:
    """Return whether these vGPUs can all lie in the card's memory in mixed-size mode."""
    sizes = [(each.framebuffer_mb or 0) // 1024 for each in vgpus]
    starts = {size: mixed_starts(each, memory_mb, product_id) for size, each in zip(sizes, vgpus)}

    @functools.lru_cache(maxsize=None)
    def least_end(placed: tuple[int, ...]) -> float:
        """Return the lowest GiB at which vGPUs of these sizes end, trying each as the last."""
        ends = [math.inf if placed else 0]
        for size in set(placed):
            index = placed.index(size)
            free = least_end(placed[:index] + placed[index + 1 :])
            ends += [start + size for start in starts[size] if start >= free]
        return min(ends)

    return least_end(tuple(sorted(sizes))) < math.inf


def mixed_starts(profile: Profile, memory_mb: int, product_id: str) -> list[int]:
    """Return the GiB of the card's memory at which the profile may start in mixed-size mode."""
    total, size = memory_mb // 1024, (profile.framebuffer_mb or 0) // 1024
    count, product = profile.max_instances, int(product_id, 16)
    if count < 2 or product >= _FIRST_BLACKWELL:
        return [total * index // count for index in range(count)]
    # The driver halves the memory until each part is for two vGPUs, one at each end.
    parts = [(0, total)]
    while len(parts) * 4 <= count:
        parts = [half for a, b in parts for half in ((a, (a + b) // 2), ((a + b) // 2, b))]
    starts = [start for first, end in parts for start in (first, end - size)]
    if (total, size) != (48, 1):
        return starts
    if product < _FIRST_ADA:
        return [start for start in starts if start not in (8, 32)]
    return [start for start in starts if start % 6 in (0, 5)]
