"""Nova's whole libvirt driver, over the fake libvirt that Nova ships.

Nova and discovery see the same simulated sysfs tree: the node devices here are read from it.
"""

import contextlib
import io
import os
import re
from unittest import mock
from uuid import uuid4
from xml.etree import ElementTree

from nova.tests import fixtures as nova_fixtures
from nova.virt.libvirt import driver

from nova_gpu.demo import sysfs
from nova_gpu.model.resource_names import device_name
from tests.releases.cloud import RELEASE, domain_of
from tests.releases.hosts.base import Host

if RELEASE >= 24:
    from nova.tests.fixtures import libvirt as fakelibvirt
else:
    from nova.tests.unit.virt.libvirt import fake_imagebackend, fakelibvirt

# The least for devices that libvirt must not rebind.
_VERSIONS = {"version": 10_000_000, "hv_version": 8_002_002} if RELEASE >= 31 else {}


class KvmHost(Host):
    """`build` is given the host's `Sysfs`, to put cards in."""

    conf = "compute_driver = libvirt.LibvirtDriver\n[libvirt]\nvirt_type = kvm\n"
    hypervisor_type = "QEMU"

    def __init__(self, name, build, layout=""):
        super().__init__(name, layout)
        self._build = build
        self.installed = False

    def install(self, cloud):
        self.root = cloud.folder / self.name / "sys"
        self._build(sysfs.Sysfs(self.root))
        self.source = {"sysfs_root": self.root}
        _use_fake_libvirt(cloud)
        self._connection = _Connection(self)
        self.installed = True

    @contextlib.contextmanager
    def starting(self, cloud):
        connection, real = self._connection, driver.LibvirtDriver.__init__

        def connect(self, *arguments, **keywords):
            real(self, *arguments, **keywords)
            self._host.get_connection = lambda: connection
            self._create_mdev = connection.create_mdev
            create = self._create_new_mediated_device

            def create_here(*arguments, **keywords):
                with mock.patch("nova.privsep.libvirt.create_mdev", connection.create_mdev):
                    return create(*arguments, **keywords)

            self._create_new_mediated_device = create_here

        with mock.patch.object(driver.LibvirtDriver, "__init__", connect):
            yield

    def host_devices(self, server):
        """The `hostdev` elements of the domain that Nova defined."""
        return self.domain(server).findall("devices/hostdev")

    def domain(self, server):
        return self._connection.domains[domain_of(server)]

    def cards_of(self, server):
        cards = []
        for device in self.host_devices(server):
            source = device.find("source/address").attrib
            if device.get("type") == "mdev":
                address = self._connection.parents[source["uuid"]]
            else:
                parts = (int(source[key], 16) for key in ("domain", "bus", "slot", "function"))
                address = "{:04x}:{:02x}:{:02x}.{:x}".format(*parts)
            cards.append(_link(self.root / "bus/pci/devices" / address / "physfn") or address)
        return sorted(cards)


class XenHost(KvmHost):
    conf = "compute_driver = libvirt.LibvirtDriver\n[libvirt]\nvirt_type = xen\n"
    hypervisor_type = "Xen"

    def install(self, cloud):
        super().install(cloud)
        sysfs.write(self.root / "hypervisor", type="xen")
        # In a dom0 Nova reads this machine's /proc/meminfo.
        cloud.patch("nova.virt.libvirt.host.Host.get_memory_mb_used", lambda self: 1024)


def _use_fake_libvirt(cloud):
    """With no disks, as in Nova's own functional tests."""
    if any(isinstance(host, KvmHost) and host.installed for host in cloud.hosts.values()):
        return
    use = cloud.case.useFixture
    if RELEASE >= 24:
        use(nova_fixtures.LibvirtImageBackendFixture())
        use(nova_fixtures.LibvirtFixture())
        use(nova_fixtures.CGroupsFixture())
        use(nova_fixtures.OSBrickFixture())
    else:
        use(fake_imagebackend.ImageBackendFixture())
        use(fakelibvirt.FakeLibvirtFixture())
    answers = {
        "virt.libvirt.LibvirtDriver._create_image": (False, False),
        "virt.libvirt.LibvirtDriver._get_local_gb_info": {"total": 128, "used": 0, "free": 128},
        "virt.libvirt.LibvirtDriver._get_instance_disk_info_from_config": [],
        "virt.libvirt.host.Host._conn_event_thread": None,
        "virt.libvirt.host.Host.get_online_cpus": set(range(8)),
        "virt.libvirt.utils.is_valid_hostname": True,
        "privsep.utils.supports_direct_io": True,
    }
    for name, answer in answers.items():
        cloud.patch(f"nova.{name}", mock.Mock(return_value=answer))
    cloud.patch("nova.virt.libvirt.utils.file_open", lambda *_: io.BytesIO())


class _Connection(fakelibvirt.Connection):
    def __init__(self, host):
        super().__init__(
            "qemu:///system",
            hostname=host.name,
            host_info=fakelibvirt.HostInfo(2, 1, 2, 2, kB_mem=32 << 20),
            pci_info=_Bus(host.root / "bus/pci/devices"),
            **_VERSIONS,
        )
        self._type = host.hypervisor_type
        self.domains = {}
        self.parents = {}

    def getType(self):
        return self._type

    def defineXML(self, xml):
        domain = ElementTree.fromstring(xml)
        self.domains[domain.findtext("name")] = domain
        return super().defineXML(xml)

    def create_mdev(self, parent, type_id, uuid=None):
        """As the kernel does, and Nova's fake does not, take it from the available instances."""
        uuid = uuid or str(uuid4())
        address = "{}:{}:{}.{}".format(*re.split("[_:.]", parent)[-4:])
        self.parents[uuid] = address
        folder = self.pci_info.folder / address / "mdev_supported_types" / type_id
        sysfs.write(folder, available_instances=int(_read(folder / "available_instances")) - 1)
        (folder / "devices" / uuid).mkdir(parents=True)
        name = f"mdev_{uuid.replace('-', '_')}"
        self.mdev_info.devices[name] = fakelibvirt.FakeMdevDevice(
            dev_name=name, type_id=type_id, parent=device_name(address)
        )
        return uuid


class _Bus(fakelibvirt.HostPCIDevicesInfo):
    def __init__(self, folder):
        self.folder = folder
        self.devices = {device_name(path.name): _Device(path) for path in sorted(folder.iterdir())}

    def get_all_mdev_capable_devices(self):
        return [name for name, device in self.devices.items() if device.mdev_types()]


class _Device:
    def __init__(self, path):
        self._path = path

    def mdev_types(self):
        return sorted(self._path.glob("mdev_supported_types/*"))

    def XMLDesc(self, flags):
        path = self._path
        domain, bus, slot, function = (int(part, 16) for part in re.split("[:.]", path.name))
        return f"""<device>
          <name>{device_name(path.name)}</name>
          <parent>computer</parent>
          <capability type='pci'>
            <domain>{domain}</domain><bus>{bus}</bus><slot>{slot}</slot>
            <function>{function}</function>
            <product id='{_read(path / "device")}'/><vendor id='{_read(path / "vendor")}'/>
            <numa node='{_read(path / "numa_node")}'/>
            {"".join(self._capabilities())}
          </capability>
        </device>"""

    def _capabilities(self):
        related = {"phys_function": "physfn", "virt_functions": "virtfn*"}
        for kind, pattern in related.items():
            addresses = "".join(_address(_link(link)) for link in self._path.glob(pattern))
            if addresses:
                yield f"<capability type='{kind}'>{addresses}</capability>"
        types = "".join(
            f"<type id='{folder.name}'><name>{_read(folder / 'name')}</name>"
            "<deviceAPI>vfio-pci</deviceAPI>"
            f"<availableInstances>{_read(folder / 'available_instances')}</availableInstances>"
            "</type>"
            for folder in self.mdev_types()
        )
        if types:
            yield f"<capability type='mdev_types'>{types}</capability>"

    def dettach(self):
        pass

    reset = reAttach = dettach


def _address(address):
    parts = re.split("[:.]", address)
    return "<address domain='0x{}' bus='0x{}' slot='0x{}' function='0x{}'/>".format(*parts)


def _read(path):
    return path.read_text().strip()


def _link(path):
    return os.path.basename(os.readlink(path)) if path.is_symlink() else None
