"""Guests for libvirt's test driver, which is the real library without a daemon."""

import importlib.util
import re
import uuid

from tests import support

_NOVA = '<metadata><n:instance xmlns:n="http://openstack.org/xmlns/libvirt/nova/1.1"/></metadata>'
_PCI = "pci'><source><address domain='0x{}' bus='0x{}' slot='0x{}' function='0x{}'/></source>"
_MDEV = "mdev' model='vfio-pci'><source><address uuid='{}'/></source>"


def domain(name, *devices, running=True, nova=True, ram_gb=4, cpu="", server=None):
    held = [_PCI.format(*re.split("[:.]", d)) if ":" in d else _MDEV.format(d) for d in devices]
    hostdevs = "".join(f"<hostdev mode='subsystem' type='{each}</hostdev>" for each in held)
    return f"""
        <domain type='test' xmlns:test='http://libvirt.org/schemas/domain/test/1.0'>
          <name>{name}</name><uuid>{server or uuid_of(name)}</uuid>{_NOVA if nova else ""}
          <memory unit='GiB'>{ram_gb}</memory><os><type>hvm</type></os>{cpu}
          <devices>{hostdevs}</devices>
          <test:runstate>{1 if running else 5}</test:runstate>
        </domain>"""


def uuid_of(name):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def uri(folder, *domains):
    if importlib.util.find_spec("libvirt") is None:
        support.missing("libvirt-python")
    path = folder / f"libvirt-{len(list(folder.glob('libvirt-*')))}.xml"
    path.write_text(f"<node>{''.join(domains)}</node>")
    return f"test://{path}"


def add_mdev(sysfs, parent, type_id, name="mdev"):
    folder = sysfs.root / "bus/pci/devices" / parent / uuid_of(name)
    folder.mkdir()
    (folder / "mdev_type").symlink_to(f"../mdev_supported_types/{type_id}")
    return folder.name
