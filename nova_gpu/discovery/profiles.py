"""Work out a card's profiles, with capacity taken from the card and not from its VFs."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from typing import Mapping, Sequence

from nova_gpu.hardware import nvidia
from nova_gpu.hardware.pci import PciFunction, SliceType
from nova_gpu.model import vgpu_limits
from nova_gpu.model.card import Profile
from nova_gpu.model.vgpu_names import parse_name

PLAIN_VF = "vf"

# NVIDIA describes a type with `framebuffer=4096M`, Intel's GVT-g with `high_gm_size: 512MB`.
_FRAMEBUFFER = re.compile(r"(?:framebuffer=|high_gm_size: *)(\d+)M")
_MAX_INSTANCES = re.compile(r"max_instance=(\d+)")


def plain_vf(model: str, memory_mb: int | None, vfs: int, held: int) -> Profile:
    size_mb = memory_mb // vfs if memory_mb else None
    return Profile(PLAIN_VF, f"{model} 1of{vfs}", size_mb, vfs, vfs - held)


def sliced(
    parents: Sequence[PciFunction],
    memory_mb: int | None,
    names: Mapping[str, str],
    *,
    one_each: bool,
) -> tuple[list[Profile], int | None]:
    """Return the profiles, and the card's memory, which they can reveal.

    With `one_each` the parents are VFs: each holds one vGPU and offers one more for as long as
    the card has room for any, so their offers say whether a profile fits but not how often.
    `names` are for the types that the card runs and no longer lists.
    """
    live = Counter(vgpu.profile_id for parent in parents for vgpu in parent.vgpus)
    types = {type_id: SliceType(type_id, names.get(type_id, "")) for type_id in live}
    offered: Counter[str] = Counter()
    for parent in parents:
        for slice_type in parent.types:
            types[slice_type.id] = slice_type
            if not one_each:
                offered[slice_type.id] += slice_type.available
            elif slice_type.available and not parent.vgpus:
                offered[slice_type.id] += 1
    stated = {type_id: _stated(types[type_id]) for type_id in sorted(types, key=_natural)}
    residents = [stated[type_id] for type_id in live.elements()]
    memory_mb = memory_mb or _revealed_memory_mb(list(stated.values()), is_idle=not live)

    found = []
    for type_id, profile in stated.items():
        counted = live[type_id] + offered[type_id]
        limit = profile.max_instances or vgpu_limits.most(profile, memory_mb)
        if one_each:
            # With no size to go by, only the next one is certain.
            limit = limit or len(_peers(profile, residents)) + min(offered[type_id], 1)
            profile = dataclasses.replace(profile, max_instances=limit)
            room = _room(profile, offered[type_id], residents, memory_mb, parents[0].product_id)
        else:
            room = offered[type_id]
            limit = profile.max_instances or (counted if counted and not live else limit or counted)
        found.append(dataclasses.replace(profile, max_instances=limit, available=room))
    return found, memory_mb


def _stated(slice_type: SliceType) -> Profile:
    """Return a type as its driver describes it. A limit that it does not state is 0."""
    name = slice_type.name or nvidia.type_name(slice_type.id) or slice_type.id
    parsed = parse_name(name)
    size = _FRAMEBUFFER.search(slice_type.description)
    limit = _MAX_INSTANCES.search(slice_type.description)
    return Profile(
        id=slice_type.id,
        name=name,
        framebuffer_mb=(int(size[1]) if size else 0) or (parsed.framebuffer_mb if parsed else None),
        max_instances=int(limit[1]) if limit else nvidia.max_instances(slice_type.id) or 0,
        available=0,
        mig_slices=parsed.mig_slices if parsed else None,
    )


def _revealed_memory_mb(stated: Sequence[Profile], is_idle: bool) -> int | None:
    """Return the size of the card by its largest NVIDIA profile, which a busy card may not list."""
    sized = [p for p in stated if p.id.startswith("nvidia-") and p.framebuffer_mb]
    family = nvidia.same_family(sized[0].name) if sized else []
    totals = [parsed.framebuffer_mb for _, _, parsed in family] or [
        (p.framebuffer_mb or 0) * (p.max_instances or 1)
        for p in sized
        if p.max_instances or is_idle
    ]
    return max(totals, default=None)


def _peers(profile: Profile, residents: Sequence[Profile]) -> list[Profile]:
    shape = profile.framebuffer_mb, profile.mig_slices
    return [other for other in residents if (other.framebuffer_mb, other.mig_slices) == shape]


def _room(
    profile: Profile,
    free_vfs: int,
    residents: Sequence[Profile],
    memory_mb: int | None,
    product_id: str,
) -> int:
    limit = profile.max_instances
    if free_vfs and memory_mb and vgpu_limits.are_mixed([profile, *residents]):
        limit = len(vgpu_limits.mixed_starts(profile, memory_mb, product_id))
    room = max(min(free_vfs, limit - len(_peers(profile, residents))), 0)
    while room and not vgpu_limits.fit([*residents, *[profile] * room], memory_mb):
        room -= 1
    return room


def _natural(type_id: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), type_id)
