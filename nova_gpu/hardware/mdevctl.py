"""Read the mdevs that mdevctl has defined, which outlast a reboot and any change of their card."""

from __future__ import annotations

import json
from pathlib import Path

from nova_gpu.model.card import Vgpu


def defined(sysfs_root: Path) -> list[Vgpu]:
    """Return every defined mdev, live or not. One that cannot be read has an empty profile ID.

    mdevctl keeps a file for each, named by its UUID, in a folder named by its parent.
    """
    files = sorted((sysfs_root.resolve().parent / "etc/mdevctl.d").glob("*/*"))
    return [
        Vgpu(_type_of(path), path.parent.name, path.name)
        for path in files
        if path.parent.name != "scripts.d"
    ]


def _type_of(path: Path) -> str:
    try:
        return str(json.loads(path.read_bytes())["mdev_type"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""
