"""Work out a card's profiles, with capacity taken from the card and not from its VFs."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from typing import Sequence

from nova_gpu.hardware import nvidia
from nova_gpu.hardware.pci import PciFunction, SliceType
from nova_gpu.model.card import MAX_VGPUS, MIG_SLICES, Profile
from nova_gpu.model.vgpu_names import parse_name

PLAIN_VF = "vf"

# NVIDIA describes a type with `framebuffer=4096M`, Intel's GVT-g with `high_gm_size: 512MB`.
_FRAMEBUFFER = re.compile(r"(?:framebuffer=|high_gm_size: *)(\d+)M")
_MAX_INSTANCES = re.compile(r"max_instance=(\d+)")


@dataclass(frozen=True)
class _Shape:
    name: str
    size_mb: int | None
    stated_max: int | None
    mig_slices: int | None


def plain_vf(model: str, memory_mb: int | None, vfs: int, held: int) -> Profile:
    size_mb = memory_mb // vfs if memory_mb else None
    return Profile(PLAIN_VF, f"{model} 1of{vfs}", size_mb, vfs, vfs - held)


def sliced(
    parents: Sequence[PciFunction], memory_mb: int | None, *, one_each: bool
) -> tuple[list[Profile], int | None]:
    """Return the profiles, and the card's memory, which they can reveal.

    With `one_each` the parents are VFs: each holds one vGPU and offers one more for as long as
    the card has room for any, so their offers say whether a profile fits but not how often.
    """
    live = Counter(vgpu.profile_id for parent in parents for vgpu in parent.vgpus)
    types = {type_id: SliceType(type_id) for type_id in live}
    offered: Counter[str] = Counter()
    for parent in parents:
        for slice_type in parent.types:
            types[slice_type.id] = slice_type
            if not one_each:
                offered[slice_type.id] += slice_type.available
            elif slice_type.available and not parent.vgpus:
                offered[slice_type.id] += 1
    shapes = {type_id: _shape(types[type_id]) for type_id in sorted(types, key=_natural)}
    memory_mb = memory_mb or _revealed_memory_mb(shapes, live)

    found = []
    for type_id, shape in shapes.items():
        counted = live[type_id] + offered[type_id]
        limit = shape.stated_max or _derived_max(shape, memory_mb)
        if one_each:
            # With no size to go by, only the next one is certain.
            peers = sum(n for t, n in live.items() if shapes[t].size_mb == shape.size_mb)
            limit = limit or peers + min(offered[type_id], 1)
            available = min(offered[type_id], _room(shape, limit, memory_mb, shapes, live))
        else:
            available = offered[type_id]
            limit = shape.stated_max or (counted if counted and not live else limit or counted)
        found.append(
            Profile(type_id, shape.name, shape.size_mb, limit, available, shape.mig_slices)
        )
    return found, memory_mb


def _shape(slice_type: SliceType) -> _Shape:
    name = slice_type.name or nvidia.type_name(slice_type.id) or slice_type.id
    parsed = parse_name(name)
    size = _FRAMEBUFFER.search(slice_type.description)
    stated = _MAX_INSTANCES.search(slice_type.description)
    # A MIG card has one set of media engines to give away.
    implied = 1 if parsed and parsed.media_extension else None
    return _Shape(
        name=name,
        size_mb=(int(size[1]) if size else 0) or (parsed.framebuffer_mb if parsed else None),
        stated_max=int(stated[1]) if stated else implied,
        mig_slices=parsed.mig_slices if parsed else None,
    )


def _revealed_memory_mb(shapes: dict[str, _Shape], live: Counter[str]) -> int | None:
    """Return the size of the card by its largest NVIDIA profile, which a busy card may not list."""
    totals = [
        shape.size_mb * (shape.stated_max or 1)
        for type_id, shape in shapes.items()
        if type_id.startswith("nvidia-") and shape.size_mb and (shape.stated_max or not live)
    ]
    return max(totals, default=None)


def _derived_max(shape: _Shape, memory_mb: int | None) -> int | None:
    if not shape.size_mb or not memory_mb:
        return None
    ceiling = MIG_SLICES // shape.mig_slices if shape.mig_slices else MAX_VGPUS
    return min(memory_mb // shape.size_mb, ceiling)


def _room(
    shape: _Shape, limit: int, memory_mb: int | None, shapes: dict[str, _Shape], live: Counter[str]
) -> int:
    residents = [shapes[type_id] for type_id in live.elements()]
    room = limit - sum(other.size_mb == shape.size_mb for other in residents)
    if shape.size_mb and memory_mb:
        free_mb = memory_mb - sum(other.size_mb or 0 for other in residents)
        room = min(room, free_mb // shape.size_mb)
    if shape.mig_slices:
        free_slices = MIG_SLICES - sum(other.mig_slices or 0 for other in residents)
        room = min(room, free_slices // shape.mig_slices)
    return max(room, 0)


def _natural(type_id: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), type_id)
