"""Checks of libvirt's domains against the hardware, the settings and the allocations."""

from __future__ import annotations

from typing import Container, Iterator

from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor import addressing
from nova_gpu.doctor.audit import Audit
from nova_gpu.doctor.devices import offered
from nova_gpu.doctor.finding import Code, Finding, Severity, error, some, warning
from nova_gpu.doctor.hardware import window_of
from nova_gpu.doctor.settings import NovaSettings
from nova_gpu.model.card import Hypervisor
from nova_gpu.model.guest import Domain

_REATTACH = (
    "run `nova-gpu layout apply` and restart nova-compute; then hard-reboot the server, or shelve "
    "and unshelve it"
)


def check(machine: Machine, settings: NovaSettings | None) -> Iterator[Finding]:
    """Report domains whose devices are missing or do not fit. `settings` are nova-compute's."""
    live = {vgpu.uuid: vgpu for each in machine.functions.values() for vgpu in each.vgpus}
    unreadable = machine.host.unreadable
    devices = offered(machine, settings) if settings else {}
    for domain in machine.domains or ():
        absent = [a for a in domain.addresses if a not in machine.functions and a not in unreadable]
        absent += [f"mdev {uuid}" for uuid in domain.mdevs if not _is_live(uuid, live, machine)]
        if absent:
            yield Finding(
                Code.GUEST_DEVICE_MISSING,
                Severity.ERROR if domain.running else Severity.WARNING,
                f"{domain.label} is defined with {some(absent)}, which this host lacks",
                _REATTACH,
            )
        if settings is not None and domain.from_nova:
            lost = [a for a in domain.addresses if machine.card_of(a) and a not in devices]
            for vgpu in (live[uuid] for uuid in domain.mdevs if uuid in live):
                kind = settings.mdev_type_of(vgpu.parent)
                if kind is None or kind.id != vgpu.profile_id:
                    lost.append(f"{vgpu.profile_id} on {vgpu.parent}")
            if lost:
                yield error(
                    Code.GUEST_DEVICE_NOT_OFFERED,
                    f"{domain.label} has {some(lost)}, which the settings no longer offer; Nova "
                    "may then fail to delete it",
                    "restore the settings until the server is shelved, migrated or deleted",
                )
        if machine.host.hypervisor is Hypervisor.KVM and not domain.host_address_bits:
            windows = [window_of(machine, address) for address in domain.addresses]
            needed = addressing.bits_needed(domain.ram_mb, windows)
            width = domain.address_bits or addressing.DEFAULT_BITS
            if any(windows) and needed > width:
                yield warning(
                    Code.BARS_TOO_LARGE,
                    f"{domain.label} needs {needed} address bits for its RAM and its cards' BARs, "
                    f"and has {width}; it will miss some cards",
                    addressing.REMEDY,
                )


def _is_live(uuid: str, live: Container[str | None], machine: Machine) -> bool:
    """Return whether the mdev exists, even on a parent that is no PCI function."""
    if uuid in live:
        return True
    return machine.root is not None and (machine.root / "bus/mdev/devices" / uuid).exists()


def against_cloud(
    machine: Machine, settings: NovaSettings | None, audit: Audit, node: str
) -> Iterator[Finding]:
    held: dict[str, set[str]] = {}
    for allocation in audit.allocations.get(node, ()):
        held.setdefault(allocation.consumer, set()).add(allocation.address)
    unreadable = machine.host.unreadable
    for consumer, addresses in held.items():
        if gone := sorted(addresses - machine.functions.keys() - unreadable):
            yield error(
                Code.ALLOCATION_WITHOUT_DEVICE,
                f"server {consumer} is allocated {some(gone)}, which {node} lacks",
                _REATTACH,
            )
    if machine.domains is None:
        return
    domains = {domain.uuid: domain for domain in machine.domains}
    tracked = audit.tracked.get(node, frozenset())
    handed_out = set(offered(machine, settings)) if settings else set()
    host = next((h for h in audit.snapshot.hosts.values() if h.name == node), None)
    aliases = {o.alias for card in host.cards.values() for o in card.offers} if host else set()
    aliases |= {alias.name for alias in settings.aliases if alias.may_be_gpu} if settings else set()
    for server in audit.servers.values():
        # Suspending unplugs the devices, and a stopped server gets them when it starts.
        if server.node != node or not server.settled or server.status not in ("ACTIVE", "PAUSED"):
            continue
        has = _providers(domains.get(server.id), machine)
        allocated = {a for a in held.get(server.id, ()) if machine.card_of(a)}
        lacks = sorted(allocated - {name for names in has.values() for name in names})
        asked = [
            w.handle for w in wants_of(server.extra_specs) if w.by_alias and w.handle in aliases
        ]
        domain = domains.get(server.id)
        if not lacks and len(asked) > len(domain.addresses if domain else ()):
            lacks = [f"the devices of alias {asked[0]}"]
        if lacks:
            yield error(
                Code.ALLOCATION_WITHOUT_DEVICE,
                f"server {server.id} is {server.status} on {node} without {some(lacks)}"
                + ("" if domain else "; libvirt has no domain for it"),
                _REATTACH,
            )
    for domain in machine.domains:
        owner = audit.servers.get(domain.uuid)
        if not (owner.settled if owner else domain.running):
            continue
        unaccounted = [
            address
            for address, names in _providers(domain, machine).items()
            if not names & held.get(domain.uuid, set())
            and (names & tracked or (owner is None and address in handed_out))
        ]
        if unaccounted:
            yield error(
                Code.DEVICE_WITHOUT_ALLOCATION,
                f"{domain.label} has {some(unaccounted)} on {node} without an allocation, so "
                "Nova may hand it out again",
                "run `nova-manage placement heal_allocations`, or shelve and unshelve the server"
                if owner
                else "remove that domain, or take the device out of Nova's settings",
            )


def _providers(domain: Domain | None, machine: Machine) -> dict[str, set[str]]:
    """Return a domain's GPU functions, each with those after which its provider may be named."""
    if domain is None:
        return {}
    found = {
        address: {address, card.address}
        for address in domain.addresses
        if (card := machine.card_of(address))
    }
    for card in machine.host.cards:
        found.update((v.parent, {v.parent}) for v in card.vgpus if v.uuid in domain.mdevs)
    return found
