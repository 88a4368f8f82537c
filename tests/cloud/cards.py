"""A vGPU driver with no GPU: two T4s in a made-up sysfs, on which mdevs come and go.

The files `create` and `remove` are links into a FUSE folder, so that a write to one returns only
when it has been carried out, or with an error. Each change is announced as udev would.
"""

import errno
import itertools
import os
import shutil
import socket
import stat
import uuid
from pathlib import Path

from nova_gpu.demo.sysfs import T4, Sysfs, write

ADDRESSES = ("0000:3b:00.0", "0000:5e:00.0")
SYS = Path("/sys")
CONTROLS = SYS / "devices/vgpu-controls"
MDEVS = SYS / "bus/mdev/devices"

PCI = SYS / "devices/pci0000:00"
_GROUPS = SYS / "kernel/iommu_groups"
_SIZES_GB = {f"nvidia-{number}": size_gb for size_gb, number in T4.types.items()}
_NETLINK_KOBJECT_UEVENT, _UDEV_GROUP = 15, 2
_numbers = itertools.count(100)


def type_id(profile):
    """The mdev type of a profile such as 4Q."""
    return f"nvidia-{T4.types[int(profile[:-1])]}"


def add_cards():
    """Complete the demo's sysfs with what libudev, libvirt and mdevctl read."""
    sysfs = Sysfs(SYS)
    for folder in (PCI, MDEVS, CONTROLS, SYS / "bus/pci/drivers/nvidia", SYS / "class/mdev_bus"):
        folder.mkdir(parents=True)
    for address in ADDRESSES:
        sysfs.mdev(address, T4)
        listed = SYS / "bus/pci/devices" / address
        group = (listed / "iommu_group").resolve()
        card = Path(shutil.move(listed, PCI / address))
        _link(listed, card)
        _link(SYS / "class/mdev_bus" / address, card)
        _link(card / "iommu_group", group)
        _link(card / "driver", SYS / "bus/pci/drivers/nvidia")
        _link(card / "subsystem", SYS / "bus/pci")
        facts = f"DRIVER=nvidia\nPCI_CLASS=30200\nPCI_ID={T4.ids.upper()}\nPCI_SLOT_NAME={address}"
        write(card, uevent=facts)
        (card / "config").write_bytes(bytes(256))
        for name in _SIZES_GB:
            kind = card / "mdev_supported_types" / name
            (kind / "devices").mkdir()
            _link(kind / "create", CONTROLS / f"create,{address},{name}")


def create(address, name, text):
    card, mdev_id = PCI / address, str(uuid.UUID(text))
    kind, mdev = card / "mdev_supported_types" / name, card / mdev_id
    if (MDEVS / mdev_id).exists():
        raise OSError(errno.EEXIST, mdev_id)
    if not int((kind / "available_instances").read_text()):
        raise OSError(errno.ENOSPC, name)
    group = _GROUPS / str(next(_numbers))
    (group / "devices").mkdir(parents=True)
    write(mdev, uevent="")
    _link(mdev / "subsystem", SYS / "bus/mdev")
    _link(mdev / "mdev_type", kind)
    _link(mdev / "iommu_group", group)
    _link(mdev / "remove", CONTROLS / f"remove,{address},{mdev_id}")
    for folder in (group / "devices", kind / "devices", MDEVS):
        _link(folder / mdev_id, mdev)
    _count(card)
    _announce("add", mdev)


def remove(address, mdev_id, _text):
    mdev = PCI / address / mdev_id
    (MDEVS / mdev_id).unlink()
    (mdev / "mdev_type/devices" / mdev_id).unlink()
    shutil.rmtree((mdev / "iommu_group").resolve())
    shutil.rmtree(mdev)
    _count(mdev.parent)
    _announce("remove", mdev)


def _count(card):
    """NVIDIA's rule: all the vGPUs on a card have one size."""
    kinds = card / "mdev_supported_types"
    live = {name: len(os.listdir(kinds / name / "devices")) for name in _SIZES_GB}
    for name, size_gb in _SIZES_GB.items():
        room = T4.memory_gb // size_gb - live[name] if live[name] == sum(live.values()) else 0
        draft = kinds / name / "draft"
        draft.write_text(f"{room}\n")
        draft.replace(kinds / name / "available_instances")


def _announce(action, mdev):
    path = f"/{mdev.relative_to(SYS)}"
    facts = [f"ACTION={action}", f"DEVPATH={path}", "SUBSYSTEM=mdev", f"SEQNUM={next(_numbers)}"]
    message = "\0".join([f"{action}@{path}", *facts, ""]).encode()
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_KOBJECT_UEVENT) as netlink:
        netlink.sendto(message, (0, _UDEV_GROUP))


def _link(path, target):
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def serve():
    import fuse

    class Controls(fuse.Operations):
        """A file's name is a function of this module, with its first arguments."""

        def getattr(self, path, _handle=None):
            return {"st_mode": stat.S_IFDIR | 0o755 if path == "/" else stat.S_IFREG | 0o200}

        def truncate(self, _path, _length, _handle=None):
            pass

        def write(self, path, data, _offset, _handle):
            action, *arguments = path[1:].split(",")
            {"create": create, "remove": remove}[action](*arguments, data.decode().strip())
            return len(data)

    options = {"allow_other": True, "default_permissions": True, "direct_io": True}
    fuse.FUSE(Controls(), str(CONTROLS), foreground=True, nothreads=True, **options)


if __name__ == "__main__":
    add_cards()
    serve()
