"""NVIDIA's vGPU types by their numbers, for a vendor-VFIO card that is full and lists none."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from nova_gpu.hardware import vgpu_numbers
from nova_gpu.model.files import text_or_empty
from nova_gpu.model.vgpu_names import TypeName, parse_name

VGPU_CONFIG = Path("/usr/share/nvidia/vgpu/vgpuConfig.xml")


def type_name(type_id: str, vgpu_config: Path | None = None) -> str | None:
    return _table(vgpu_config or VGPU_CONFIG)[0].get(type_id)


def max_instances(type_id: str) -> int | None:
    """Return how many of a type a card holds, if the driver's own table can be read."""
    return _table(VGPU_CONFIG)[1].get(type_id)


def same_family(name: str) -> list[tuple[str, str, TypeName]]:
    """Return the ID, name and meaning of each known type of the same model as this one."""
    own = parse_name(name)
    return _families(VGPU_CONFIG).get(own.family, []) if own else []


@functools.lru_cache(maxsize=None)
def _families(vgpu_config: Path) -> dict[str, list[tuple[str, str, TypeName]]]:
    families: dict[str, list[tuple[str, str, TypeName]]] = {}
    for type_id, name in _table(vgpu_config)[0].items():
        if parsed := parse_name(name):
            families.setdefault(parsed.family, []).append((type_id, name, parsed))
    return families


@functools.lru_cache(maxsize=None)
def _table(vgpu_config: Path) -> tuple[dict[str, str], dict[str, int]]:
    """Return the types' names and limits. The installed driver's word wins over ours."""
    text = text_or_empty(vgpu_config)
    named = [*vgpu_numbers.names(), *re.findall(r'<vgpuType id="(\d+)" name="([^"]+)"', text)]
    limits = re.findall(r'<supportedVgpu vgpuId="(\d+)">\s*<maxVgpus>(\d+)<', text)
    return (
        {f"nvidia-{number}": name for number, name in named},
        {f"nvidia-{number}": int(most) for number, most in limits},
    )
