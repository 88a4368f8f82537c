"""The names of NVIDIA's vGPU types, by their numbers."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from nova_gpu.model.files import text_or_empty
from nova_gpu.model.vgpu_names import TypeName, parse_name

VGPU_CONFIG = Path("/usr/share/nvidia/vgpu/vgpuConfig.xml")


# These drivers' type numbers run: 1B, 2B, then the Q sizes, then the A sizes.
_SIZES_16 = (1, 2, 4, 8, 16)
_SIZES_24 = (1, 2, 3, 4, 6, 8, 12, 24)
_SIZES_48 = (1, 2, 3, 4, 6, 8, 12, 16, 24, 48)
_FIRST_TYPES = {
    "A40": (555, _SIZES_48),
    "A10": (588, _SIZES_24),
    "A16": (709, _SIZES_16),
    "A2": (742, _SIZES_16),
    "L4": (908, _SIZES_24),
    "L40S": (1145, _SIZES_48),
}


def type_name(type_id: str, vgpu_config: Path = VGPU_CONFIG) -> str | None:
    """Return the name of a type, which sysfs does not give on a full vendor-VFIO card."""
    return _type_names(vgpu_config).get(type_id)


def same_family(name: str) -> list[tuple[str, str, TypeName]]:
    """Return the ID, name and meaning of each known type of the same model as this one."""
    own = parse_name(name)
    return [
        (type_id, other, parsed)
        for type_id, other in _type_names(VGPU_CONFIG).items()
        if own and (parsed := parse_name(other)) and parsed.family == own.family
    ]


@functools.lru_cache(maxsize=None)
def _type_names(vgpu_config: Path) -> dict[str, str]:
    names = {}
    for family, (first, sizes) in _FIRST_TYPES.items():
        kinds = ["1B", "2B", *(f"{gib}{series}" for series in "QA" for gib in sizes)]
        for number, kind in enumerate(kinds, first):
            names[f"nvidia-{number}"] = f"NVIDIA {family}-{kind}"
    text = text_or_empty(vgpu_config)
    for number, name in re.findall(r'<vgpuType id="(\d+)" name="([^"]+)"', text):
        names[f"nvidia-{number}"] = name
    return names
