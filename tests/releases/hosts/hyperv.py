"""Nova's Hyper-V driver, and os-win's reading of PCI devices, over stand-ins for WMI.

Its reporting, `_configure_remotefx`, `_attach_pci_devices` and os-win's checks of a RemoteFX
request are real. Discovery gets its script's answer from a stand-in for powershell.exe.
"""

import contextlib
import json
import os
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

from nova.compute import power_state
from nova.virt import hardware
from nova.virt.hyperv import driver
from os_win import exceptions
from os_win.utils import hostutils10
from os_win.utils.compute import vmutils10

from tests.releases.cloud import domain_of
from tests.releases.hosts.base import Host

V100 = "VEN_10DE&DEV_1DB4&SUBSYS_121410DE&REV_A1"
M60 = "VEN_10DE&DEV_13F2&SUBSYS_115E10DE&REV_A1"
A2 = "VEN_10DE&DEV_25B6&SUBSYS_157E10DE&REV_A1"
# Server 2016, before and after the update that removed RemoteFX, and Server 2022.
WITH_REMOTEFX, PATCHED, SERVER_2022 = (14393, 4283), (14393, 4350), (20348, 2700)


@dataclass
class Device:
    """`use` is dismounted, remotefx or partitionable."""

    ids: str
    bus: int
    use: str = "dismounted"
    video_mb: int = 0
    function: int = 0

    @property
    def id(self):
        bus = "PCIP" if self.use == "dismounted" else "PCI"
        return f"{bus}\\{self.ids}\\4&{self.bus}&0&{self.function}"

    @property
    def location(self):
        return f"PCI bus {self.bus}, device 0, function {self.function}"

    @property
    def address(self):
        return f"0000:{self.bus:02x}:00.{self.function}"


REMOTEFX = "cards: [{mode: remotefx}]"


class HypervHost(Host):
    conf = "compute_driver = hyperv.HyperVDriver\n"

    def __init__(self, name, *devices, windows=WITH_REMOTEFX, layout=""):
        super().__init__(name, layout)
        self.devices = devices
        self.windows = windows
        # By the VM's name: its devices, and its RemoteFX adapter's card, monitors and MiB.
        self.assigned = {}
        self.adapters = {}

    def install(self, cloud):
        self._answer = cloud.folder / self.name / "answer.json"
        self._answer.parent.mkdir()
        shell = self._answer.with_name("powershell.exe")
        shell.write_text(f"#!/bin/sh\nexec cat '{self._answer}'\n")
        shell.chmod(0o700)
        self.source = {"driver": "hyperv"}
        self.environment = {"PATH": f"{shell.parent}{os.pathsep}{os.environ['PATH']}"}
        self.describe()

    @contextlib.contextmanager
    def starting(self, cloud):
        utilities = {"hostutils": _HostUtils(self), "vmutils": _VmUtils(self)}
        utilities["diskutils"] = mock.Mock(get_disk_capacity=lambda _: (500 << 30, 500 << 30))
        real = driver.HyperVDriver.__init__

        def build(hyperv, virtapi):
            real(hyperv, virtapi)
            self._wire(hyperv)

        with contextlib.ExitStack() as stack:
            for target, new in {
                "os_win.utilsfactory._get_class": (
                    lambda class_type, **_: utilities.get(class_type, mock.MagicMock())
                ),
                "nova.virt.hyperv.pathutils.PathUtils": mock.MagicMock(),
                "nova.virt.hyperv.eventhandler.InstanceEventHandler": mock.Mock(),
                "nova.virt.hyperv.driver.HyperVDriver.__init__": build,
            }.items():
                stack.enter_context(mock.patch(target, new))
            yield

    def cards_of(self, server):
        name = domain_of(server)
        shared = [self.adapters[name][0]] if name in self.adapters else []
        return sorted(device.address for device in [*self.assigned.get(name, ()), *shared])

    def having(self, use):
        return [device for device in self.devices if device.use == use]

    def free_mb(self, device):
        return device.video_mb - sum(mb for card, _, mb in self.adapters.values() if card is device)

    def describe(self):
        answer = {
            "name": self.name,
            "build": self.windows[0],
            "revision": self.windows[1],
            "rds_virtualization": True,
            "devices": [
                {"id": d.id, "location": d.location, "pci_class": "0302"} for d in self.devices
            ],
            "dismounted": [{"id": d.id} for d in self.having("dismounted")],
            "assigned": [{"id": d.id, "vm": vm} for vm, ds in self.assigned.items() for d in ds],
            "partitionable": [{"id": d.id, "count": 4} for d in self.having("partitionable")],
            "remotefx": [
                {
                    "id": d.id,
                    "enabled": True,
                    "total_bytes": d.video_mb << 20,
                    "available_bytes": self.free_mb(d) << 20,
                }
                for d in self.having("remotefx")
            ],
        }
        self._answer.write_text(json.dumps(answer))

    def _wire(self, hyperv):
        vmops, report = hyperv._vmops, hyperv._hostops.get_available_resource

        def spawn(context, instance, *arguments):
            vmops._configure_remotefx(instance, 2)
            vmops._attach_pci_devices(instance)
            self.describe()

        def destroy(instance, *arguments):
            self.assigned.pop(instance.name, None)
            self.adapters.pop(instance.name, None)
            self.describe()

        vmops.spawn, vmops.destroy = spawn, destroy
        vmops.get_info = lambda instance: hardware.InstanceInfo(power_state.RUNNING)
        # Both would give this machine's name.
        hyperv.get_available_nodes = lambda refresh=False: [self.name]
        hyperv._hostops.get_available_resource = lambda: {
            **report(),
            "hypervisor_hostname": self.name,
        }


class _HostUtils(hostutils10.HostUtils10):
    def __init__(self, host):
        self._machine = host
        self._conn_attr = self._conn_cimv2 = _Wmi(host)

    def get_windows_version(self):
        return f"10.0.{self._machine.windows[0]}"

    def get_cpus_info(self):
        cores = {"NumberOfCores": 8, "NumberOfLogicalProcessors": 16}
        return [{"Architecture": 9, "Name": "Xeon", "Manufacturer": "GenuineIntel", **cores}]

    def is_cpu_feature_present(self, feature):
        return False

    def get_memory_info(self):
        return 64 << 20, 60 << 20

    def get_numa_nodes(self):
        return []

    def check_server_feature(self, feature):
        return True


class _Wmi:
    def __init__(self, host):
        self._host = host

    def Msvm_PciExpress(self):
        return [
            SimpleNamespace(DeviceInstancePath=device.id, DeviceID=f"Microsoft:0\\{device.id}")
            for device in self._host.having("dismounted")
        ]

    def Win32_PnPEntity(self, DeviceID):
        (device,) = (device for device in self._host.devices if device.id == DeviceID)
        properties = [
            SimpleNamespace(KeyName="DEVPKEY_Device_LocationInfo", Data=device.location),
            SimpleNamespace(KeyName="DEVPKEY_Device_Address", Data=device.function),
        ]
        return [SimpleNamespace(GetDeviceProperties=lambda: (0, properties))]

    def Msvm_Physical3dGraphicsProcessor(self, EnabledForVirtualization):
        return [
            SimpleNamespace(
                Name=device.id,
                DriverVersion="1",
                DirectXVersion="11.0",
                TotalVideoMemory=device.video_mb << 20,
                AvailableVideoMemory=self._host.free_mb(device) << 20,
            )
            for device in self._host.having("remotefx")
        ]


class _VmUtils(vmutils10.VMUtils10):
    def __init__(self, host):
        self._machine = host

    def list_instance_notes(self):
        return []

    def list_instances(self):
        return []

    def add_pci_device(self, vm_name, vendor_id, product_id):
        """Like os-win's, it takes the first free device that has these ids."""
        host = self._machine
        taken = [device for devices in host.assigned.values() for device in devices]
        for device in host.having("dismounted"):
            if f"VEN_{vendor_id}&DEV_{product_id}&".upper() in device.id and device not in taken:
                host.assigned.setdefault(vm_name, []).append(device)
                return
        raise exceptions.PciDeviceNotFound(vendor_id=vendor_id, product_id=product_id)

    def enable_remotefx_video_adapter(self, vm_name, monitors, resolution, vram_bytes=None):
        self._validate_remotefx_params(monitors, resolution, vram_bytes)
        host = self._machine
        card, wanted_mb = max(host.having("remotefx"), key=host.free_mb), vram_bytes >> 20
        if host.free_mb(card) < wanted_mb:
            raise exceptions.HyperVRemoteFXException("not enough video memory to start the VM")
        host.adapters[vm_name] = card, monitors, wanted_mb
