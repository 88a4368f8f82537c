"""What a host's processes have open, and how they were started."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Iterator

from nova_gpu.hardware.tools import is_kernels
from nova_gpu.model.files import text_or_empty

_OWN = Path("/proc")
_DEVICES = ("/dev/vfio/", "/dev/dri/", "/dev/nvidia")
# The vGPU host driver's own daemons have every card open, and let go when they are asked to.
_DRIVER_DAEMONS = ("nvidia-vgpu-mgr", "nvidia-vgpud")


def boot_id() -> str:
    """Return the name of this run of the kernel, or nothing where the system has none."""
    return text_or_empty(_OWN / "sys/kernel/random/boot_id").strip()


def proc_beside(sysfs_root: Path) -> Path:
    """Return the /proc that goes with a sysfs. A copy has only one that was copied with it."""
    if is_kernels(sysfs_root):
        return _OWN
    beside = sysfs_root.resolve().parent / "proc"
    return sysfs_root / "proc" if beside == _OWN else beside


def open_devices(proc: Path) -> dict[str, str]:
    """Return each open GPU device file, with a process that has it. Only root sees them all."""
    found = {}
    for folder in _processes(proc):
        with contextlib.suppress(OSError):
            name = (folder / "comm").read_text(errors="replace").strip()
            for descriptor in () if name in _DRIVER_DAEMONS else os.listdir(folder / "fd"):
                with contextlib.suppress(OSError):
                    target = os.readlink(folder / "fd" / descriptor)
                    if target.startswith(_DEVICES):
                        found[target] = f"process {folder.name} ({name})"
    return found


def device_files(device: Path, proc: Path) -> Iterator[str]:
    """Yield the files in /dev of the PCI function or mdev that has this folder in sysfs."""
    if (device / "iommu_group").is_symlink():
        yield f"/dev/vfio/{os.path.basename(os.readlink(device / 'iommu_group'))}"
    yield from (f"/dev/vfio/devices/{path.name}" for path in device.glob("vfio-dev/vfio*"))
    yield from (f"/dev/dri/{path.name}" for path in device.glob("drm/*"))
    text = text_or_empty(proc / "driver/nvidia/gpus" / device.name / "information")
    yield from (f"/dev/nvidia{minor}" for minor in re.findall(r"Device Minor:\s*(\d+)", text))


def command_lines(proc: Path) -> list[list[str]]:
    # A worker that renames itself, and uWSGI's --pyargv, put several words in one.
    texts = (text_or_empty(folder / "cmdline") for folder in _processes(proc))
    return [text.replace("\0", " ").split() for text in texts]


def may_be_running(proc: Path, program: str) -> bool:
    """Return False only if every process is visible, and none is the program."""
    # The kernel's own threads are hidden in a container, and by hidepid.
    sees_all = text_or_empty(proc / "2/comm").strip() == "kthreadd"
    # An interpreter and its options come before a script's name.
    names = (os.path.basename(word) for words in command_lines(proc) for word in words[:3])
    return not sees_all or any(name.rstrip(":") == program for name in names)


def _processes(proc: Path) -> list[Path]:
    return [path for path in proc.glob("[0-9]*") if path.name.isdigit()]
