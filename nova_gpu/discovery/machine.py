"""All that one reading knows of a host: beside its cards, its other functions and its guests."""

from __future__ import annotations

import contextlib
import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Iterator, Mapping

from nova_gpu.discovery.cards import find_cards
from nova_gpu.discovery.driver import Source, load_driver
from nova_gpu.discovery.libvirt import LibvirtDriver, is_local
from nova_gpu.errors import DiscoveryError
from nova_gpu.hardware import sysfs, tools
from nova_gpu.hardware.pci import PciFunction
from nova_gpu.model import resource_names
from nova_gpu.model.card import Card, Host, Hypervisor
from nova_gpu.model.guest import Claim, Domain


@dataclass(frozen=True)
class Machine:
    """A host with its PCI functions and libvirt's `domains`, which are None if it was not asked.

    `root` is its sysfs, if it has one. Some hypervisors list only the functions that are GPUs.
    `versions` are those of libvirt and QEMU, as far as they were told.
    """

    host: Host
    functions: Mapping[str, PciFunction] = field(default_factory=dict)
    domains: tuple[Domain, ...] | None = None
    root: Path | None = None
    versions: Mapping[str, int] = field(default_factory=dict)

    def card_of(self, address: str) -> Card | None:
        """Return the card that is this function, or has it for a VF."""
        function = self.functions.get(address)
        wanted = (function and function.physfn) or address
        return next((card for card in self.host.cards if card.address == wanted), None)

    def claims(self) -> Iterator[Claim]:
        parents = {vgpu.uuid: f.address for f in self.functions.values() for vgpu in f.vgpus}
        for domain in self.domains or ():
            held: list[tuple[str, str | None]] = [(address, None) for address in domain.addresses]
            held += [(parents[uuid], uuid) for uuid in domain.mdevs if uuid in parents]
            for address, mdev in held:
                yield Claim(domain.label, address, mdev, None, domain.running, domain.from_nova)


def read_machines(driver: str | None, source: Source, note: Callable[[str], None]) -> list[Machine]:
    """Return a source's machines, preferring sysfs to libvirt, whose devices lag behind."""
    if driver not in (None, "sysfs", "libvirt") or (driver == "sysfs" and source.uri):
        with contextlib.closing(load_driver(driver, source)) as loaded:
            hosts = loaded.discover()
        for down in (host for host in hosts if not host.reachable):
            note(f"{down.name} is down, and is left out")
        return [Machine(host, _functions_of(host)) for host in hosts if host.reachable]
    libvirt = LibvirtDriver(source)
    if source.uri and not source.sysfs_root and not is_local(source.uri):
        host, bus = libvirt.read()
        return [Machine(host, bus.functions, libvirt.domains()[1], None, _versions(libvirt))]
    root = source.sysfs_root or Path("/sys")
    machine = read_sysfs(root, source.extra_cards)
    asked = bool(source.uri) or driver == "libvirt"
    if asked or (driver is None and machine.host.cards and tools.is_kernels(root)):
        try:
            name, domains = libvirt.domains()
        except DiscoveryError as error:
            if asked:
                raise
            note(f"Going on without the guests: {error}")
        else:
            host = dataclasses.replace(machine.host, name=name)
            machine = Machine(host, machine.functions, domains, root, _versions(libvirt))
    return [machine]


def _versions(libvirt: LibvirtDriver) -> Mapping[str, int]:
    try:
        return libvirt.versions()
    except DiscoveryError:
        return {}  # libvirtd tells no version where it finds no emulator.


def read_sysfs(root: Path, extra_cards: tuple[str, ...] = ()) -> Machine:
    bus = sysfs.read_bus(root)
    hypervisor = Hypervisor.XEN if sysfs.is_xen(root) else Hypervisor.KVM
    host = Host(hypervisor, find_cards(bus, extra_cards), bus.problems)
    return Machine(host, bus.functions, root=root)


def _functions_of(host: Host) -> dict[str, PciFunction]:
    return {
        address: PciFunction(address, card.vendor_id, card.product_id)
        for card in host.cards
        for address in [resource_names.nova_address(card.address, host.hypervisor)]
    }
