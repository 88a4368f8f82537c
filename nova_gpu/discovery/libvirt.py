"""Discovery from libvirt, which also knows the guest that holds each device."""

from __future__ import annotations

import dataclasses
import re
from concurrent import futures
from pathlib import Path
from typing import Any, Callable, TypeVar

from nova_gpu.discovery.cards import find_cards
from nova_gpu.discovery.driver import Driver, Source
from nova_gpu.errors import DiscoveryError
from nova_gpu.hardware import libvirt, sysfs, threads
from nova_gpu.hardware.pci import Bus, PciFunction
from nova_gpu.model.card import Host, Hypervisor
from nova_gpu.model.guest import Domain

_LOCAL_URI = re.compile(r"(qemu|xen)(\+unix)?:///.*")
_LOCAL_SYSFS = Path("/sys")
# A call that hangs keeps its thread and its connection, which libvirtd has only so many of.
_MAX_HUNG_READINGS = 3

_T = TypeVar("_T")


class LibvirtDriver(Driver):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._readings: list[futures.Future[Any]] = []

    def discover(self) -> list[Host]:
        return [self.read()[0]]

    def read(self) -> tuple[Host, Bus]:
        return self._in_time(self._read)

    def domains(self) -> tuple[str, tuple[Domain, ...]]:
        """Return the host's name, and its guests, stopped ones too."""
        return self._in_time(_domains)

    def versions(self) -> dict[str, int]:
        """Return the versions of libvirt and of its QEMU, where 8.2.2 is 8_002_002."""
        return self._in_time(_versions)

    def _in_time(self, read: Callable[[str], _T]) -> _T:
        """Return a reading within the time-out. libvirt's calls have none, so a thread reads."""
        uri = self.source.uri or _own_uri(self.source.sysfs_root or _LOCAL_SYSFS)
        self._readings = [reading for reading in self._readings if not reading.done()]
        if len(self._readings) >= _MAX_HUNG_READINGS:
            futures.wait(self._readings, self.source.timeout_s, futures.FIRST_COMPLETED)
        if sum(not reading.done() for reading in self._readings) < _MAX_HUNG_READINGS:
            reading = threads.start("libvirt", lambda: read(uri))
            self._readings.append(reading)
            if futures.wait([reading], self.source.timeout_s).done:
                return reading.result()
        raise DiscoveryError(
            f"libvirt at {uri} did not answer within {self.source.timeout_s:g} s; "
            "check that libvirtd is not stuck, with `virsh nodedev-list`"
        )

    def _read(self, uri: str) -> tuple[Host, Bus]:
        with libvirt.connect(uri) as connection:
            bus = libvirt.read_bus(connection)
            name = connection.getHostname()
            hypervisor = Hypervisor.XEN if connection.getType() == "Xen" else Hypervisor.KVM
        root = self.source.sysfs_root or (_LOCAL_SYSFS if is_local(uri) else None)
        if root is not None:
            bus = _complete(bus, sysfs.read_bus(root))
        return Host(hypervisor, find_cards(bus, self.source.extra_cards), bus.problems, name), bus


def is_local(uri: str) -> bool:
    return bool(_LOCAL_URI.fullmatch(uri))


def _domains(uri: str) -> tuple[str, tuple[Domain, ...]]:
    with libvirt.connect(uri) as connection:
        return connection.getHostname(), libvirt.read_domains(connection)


def _versions(uri: str) -> dict[str, int]:
    with libvirt.connect(uri) as connection:
        qemu = {"QEMU": connection.getVersion()} if connection.getType() == "QEMU" else {}
        return {"libvirt": connection.getLibVersion(), **qemu}


def _own_uri(root: Path) -> str:
    """Return this host's URI. In a dom0 the QEMU driver answers too, but lacks Xen's domains."""
    return "xen:///system" if sysfs.is_xen(root) else "qemu:///system"


def _complete(bus: Bus, kernel: Bus) -> Bus:
    functions = {
        address: _with_kernel_facts(function, kernel.functions.get(address))
        for address, function in bus.functions.items()
    }
    return dataclasses.replace(bus, functions=functions)


def _with_kernel_facts(function: PciFunction, kernel: PciFunction | None) -> PciFunction:
    """Add only what libvirt's XML has no place for."""
    if kernel is None:
        return function
    descriptions = {t.id: t.description for t in kernel.types}
    types = tuple(
        dataclasses.replace(t, description=descriptions.get(t.id, "")) for t in function.types
    )
    return dataclasses.replace(
        function,
        class_code=function.class_code or kernel.class_code,
        subsystem_id=kernel.subsystem_id,
        revision=kernel.revision,
        memory_mb=kernel.memory_mb,
        boot_vga=kernel.boot_vga,
        vendor_vfio=kernel.vendor_vfio,
        types=kernel.types if kernel.vendor_vfio else types,
        vgpus=kernel.vgpus if kernel.vendor_vfio else function.vgpus,
    )
