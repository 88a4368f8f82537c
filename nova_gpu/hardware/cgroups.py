"""Find a host's CPU cgroup controller, where Nova's libvirt driver looks for it."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path

from nova_gpu.hardware import tools
from nova_gpu.model.files import text_or_empty


def lacks_cpu_controller(sysfs_root: Path) -> bool:
    """Return whether Nova finds none here, and so fails every boot with a `quota:cpu_` spec.

    A captured tree that leaves out the cgroups is not judged.
    """
    folder = sysfs_root / "fs/cgroup"
    if tools.is_kernels(sysfs_root):
        mounts = text_or_empty(Path("/proc/self/mounts")).splitlines()
        version_1 = [line.split()[3] for line in mounts]
    elif folder.is_dir():
        version_1 = [path.name for path in folder.glob("*")]
    else:
        return False
    if any("cpu" in controllers.split(",") for controllers in version_1):
        return False
    return (
        "cpu" not in text_or_empty(folder / "cgroup.controllers").split()
        or _nova_ignores_version_2()
    )


def _nova_ignores_version_2() -> bool:
    """Return whether Nova's source lacks cgroup v2, which vendors add to older releases too."""
    try:
        driver = metadata.distribution("nova").locate_file("nova/virt/libvirt/host.py")
    except metadata.PackageNotFoundError:
        return False
    source = text_or_empty(Path(str(driver)))
    return bool(source) and "cgroup.controllers" not in source
