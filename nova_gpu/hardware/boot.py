"""Tell one run of the kernel from the next."""

from __future__ import annotations

from pathlib import Path


def boot_id(path: Path = Path("/proc/sys/kernel/random/boot_id")) -> str:
    """Empty where the system has none."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
