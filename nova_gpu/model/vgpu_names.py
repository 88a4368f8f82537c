"""What the name of an NVIDIA vGPU type says about it."""

from __future__ import annotations

import re
from dataclasses import dataclass

_NAME = re.compile(r"(?:GRID |NVIDIA )?(.+?)(?:-([1-7]))?-(\d+)([ABCQ])(?:\d|ME)?")


@dataclass(frozen=True)
class TypeName:
    family: str
    framebuffer_mb: int
    series: str
    mig_slices: int | None


def parse_name(name: str) -> TypeName | None:
    """Read `GRID M60-0B`, `NVIDIA A2-4Q` or the MIG-backed `GRID A100D-3-40C`."""
    match = _NAME.fullmatch(name.strip())
    if not match:
        return None
    family, slices, gib, series = match.groups()
    # Size 0 stands for half a gigabyte.
    size_mb = int(gib) * 1024 or 512
    return TypeName(family, size_mb, series, int(slices) if slices else None)
