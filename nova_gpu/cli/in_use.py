"""Refuse new settings that would, or might, take a device from under a server."""

from __future__ import annotations

from typing import Callable, Collection, Iterator, Sequence

from nova_gpu.discovery.machine import Machine
from nova_gpu.errors import LayoutError, NovaGpuError
from nova_gpu.layout import orphans
from nova_gpu.layout.orphans import OfferedDevice
from nova_gpu.model.card import Card, Hypervisor
from nova_gpu.model.guest import Claim
from nova_gpu.model.layout import Present


def refuse_orphans(
    machine: Machine,
    before: Present,
    after: Present,
    changed: Sequence[Card],
    ask_placement: Callable[[], list[Claim] | None],
    has_nova_conf: bool,
) -> None:
    """Raise LayoutError unless it is known that every server keeps its device.

    Settings that only add to a known nova.conf need no answer, as on a host that is being built.
    """
    offered = orphans.devices(after)
    gone = orphans.withdrawn(orphans.devices(before), offered)
    if not (gone or changed):
        return
    try:
        allocated = ask_placement()
    except NovaGpuError as error:
        if gone or not has_nova_conf:
            raise LayoutError(
                f"nothing was written, because Placement did not say what is in use: {error}"
            ) from error
        allocated = None
    on_libvirt = machine.host.hypervisor.uses_libvirt
    guests_known = machine.domains is not None if on_libvirt else not machine.host.problems
    claims = [*machine.claims(), *(allocated or ())]
    if not on_libvirt:
        claims += _guests(machine.host.cards, gone)
    elif allocated is None:
        claims += _lost_mdevs(machine, gone)
    lost = orphans.orphaned(claims, gone, offered, changed, guests_known)
    # A stopped server is on no card there, and can start on any that still has its type.
    loses_type = machine.host.hypervisor is Hypervisor.XENSERVER and not (
        {each.type_id for each in gone} <= {each.type_id for each in offered}
    )
    if loses_type:
        lost += allocated or ()
    if lost:
        names = sorted({f"{claim.holder} on {claim.address}" for claim in lost})
        raise LayoutError(
            f"nothing was written, because these settings would orphan {', '.join(names)}; "
            "shelve, migrate or delete each first, or keep its card's mode, profile and "
            "resource_class in the layout"
        )
    if loses_type and allocated is None:
        raise LayoutError(
            "nothing was written, because a stopped server may be using this host's vGPU type; "
            "name Placement with --os-cloud and this host with --node-name"
        )
    in_placement = on_libvirt and allocated is not None
    unknown = sorted({d.provider for d in gone if not (in_placement and d.resource_class)})
    if unknown and not guests_known:
        remedy = "mend what could not be read of the host"
        if on_libvirt:
            remedy = "name libvirt with --uri"
            if all(each.resource_class for each in gone):
                remedy += ", or Placement with --os-cloud and this host with --node-name"
        raise LayoutError(
            f"nothing was written, because a server may be using {', '.join(unknown)}; {remedy}"
        )


def _guests(cards: Sequence[Card], gone: Collection[OfferedDevice]) -> Iterator[Claim]:
    """Yield the claims of the guests, where the hypervisor lists them with its cards."""
    for card in cards:
        if any(each.provider == card.address for each in gone):
            for guest in filter(None, (card.guest, *(vgpu.guest for vgpu in card.vgpus))):
                yield Claim(f"guest {guest}", card.address, from_nova=True)


def _lost_mdevs(machine: Machine, gone: Collection[OfferedDevice]) -> Iterator[Claim]:
    """Yield claims for the mdevs that a reboot has removed, which may have been on any parent."""
    live = {vgpu.uuid for function in machine.functions.values() for vgpu in function.vgpus}
    for domain in machine.domains or ():
        for uuid in set(domain.mdevs) - live:
            for each in (each for each in gone if each.type_id):
                yield Claim(domain.label, each.address, uuid, from_nova=domain.from_nova)
