"""Checks of what `[pci] device_spec` offers against the host's hardware."""

from __future__ import annotations

from typing import Iterator

from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor import aliases
from nova_gpu.doctor.devices import has_mdev_type, is_offered, offered
from nova_gpu.doctor.finding import Code, Finding, Severity, error, some, warning
from nova_gpu.doctor.settings import NovaSettings
from nova_gpu.hardware import catalog
from nova_gpu.layout import matching
from nova_gpu.layout.matching import Device
from nova_gpu.layout.planning import is_host_driver, label, way_to_free
from nova_gpu.model import resource_names
from nova_gpu.model.card import Card, Hypervisor, Mode
from nova_gpu.model.vgpu_names import TypeName, parse_name

_APPLY = "run `nova-gpu layout apply`"


def check(machine: Machine, settings: NovaSettings) -> Iterator[Finding]:
    devices = offered(machine, settings)
    yield from _unmatched(machine, settings)
    yield from _shadowed(machine, devices, settings)
    for card in machine.host.cards:
        own = resource_names.nova_address(card.address, machine.host.hypervisor)
        vfs = [devices[vf.address] for vf in card.vfs if vf.address in devices]
        both = list(_both_ways(card, devices.get(own), vfs, machine, settings))
        yield from both
        if own in devices and not (both or vfs):
            yield from _drivers(card, devices, machine, settings)
        if vfs and card.mode is Mode.VENDOR_VFIO:
            yield from _vendor_vfs(card, vfs, settings)


def _unmatched(machine: Machine, settings: NovaSettings) -> Iterator[Finding]:
    absent, idle, any_match = [], [], False
    for spec in (spec for spec in settings.specs if spec.may_be_gpu):
        address = matching.exact_address(spec.fields)
        if any(
            matching.spec_for([spec.fields], f.vendor_id, f.product_id, f.address, f.physfn)
            is not None
            for f in machine.functions.values()
        ):
            any_match = True
        elif address is None:
            idle.append(spec)
        elif address in machine.functions:
            function = machine.functions[address]
            yield error(
                Code.SPEC_MATCHES_NOTHING,
                f"{spec.setting} matches nothing: {address} is "
                f"{function.vendor_id}:{function.product_id}, and has no VF of the ids given",
                f"correct the ids or the address; if it is to have VFs, {_APPLY}",
            )
        elif machine.host.hypervisor.uses_libvirt and address not in machine.host.unreadable:
            absent.append((address, spec))
    if absent:
        yield error(
            Code.ADDRESS_MISSING,
            f"{absent[0][1].setting} names {some(a for a, _ in absent)}, which this host lacks",
            f"correct the address; for VFs that a reboot has removed, {_APPLY}",
        )
    spare = [card for card in machine.host.cards if not card.host_console]
    any_match |= bool(spare) and all(is_offered(card, machine, settings) for card in spare)
    for spec in idle:
        ids = ":".join(each or "*" for each in matching.ids_of(spec.fields))
        # One file often lists every model in the cloud.
        yield Finding(
            Code.SPEC_MATCHES_NOTHING,
            Severity.INFO if any_match else Severity.WARNING,
            f"{spec.setting} ({ids}) matches no device of this host",
            "compare it with `nova-gpu discover --long`, unless it is meant for other hosts",
        )


def _shadowed(
    machine: Machine, devices: dict[str, Device], settings: NovaSettings
) -> Iterator[Finding]:
    """Report the specs whose devices all go to earlier ones, since Nova takes the first match."""
    used = {id(device.spec) for device in devices.values()}
    for spec in (spec for spec in settings.specs if id(spec.fields) not in used):
        for device in devices.values():
            found = device.vendor_id, device.product_id, device.address
            parent = machine.functions[device.address].physfn
            if matching.spec_for([spec.fields], *found, parent) is not None:
                yield Finding(
                    Code.OPTION_IGNORED,
                    Severity.INFO if spec.fields == device.spec else Severity.WARNING,
                    f"{spec.setting} has no effect, because {settings.line_of(device).where} "
                    f"matches {device.address} first",
                    "remove one of the two, or put the narrower one first",
                )
                break


def _both_ways(
    card: Card,
    whole: Device | None,
    vfs: list[Device],
    machine: Machine,
    settings: NovaSettings,
) -> Iterator[Finding]:
    parents = [machine.functions.get(a) for a in (card.address, *(vf.address for vf in card.vfs))]
    mdevs = [
        kind.id
        for parent in filter(None, parents)
        if (kind := settings.mdev_type_of(parent.address))
        and (kind.addresses or has_mdev_type(parent, kind.id))
    ]
    severity = Severity.ERROR
    if mdevs and (whole or vfs):
        how = (
            f"offers {'it whole' if whole else 'its VFs'}, and [devices] offers {some(mdevs)} on it"
        )
    elif whole and vfs:
        how = "offers it whole, and its VFs too"
        # Outside Placement, Nova withdraws a PF while a VF of it is taken, and the reverse.
        asked = any(aliases.reaches(alias, whole, settings) for alias in settings.aliases)
        severity = severity if asked or settings.report_in_placement else Severity.INFO
    elif whole and (card.vgpus or card.vfs):
        how = f"offers it whole, while it has {len(card.vgpus)} vGPU(s) and {len(card.vfs)} VF(s)"
    else:
        return
    yield Finding(
        Code.WHOLE_AND_SLICED,
        severity,
        f"{label(card)}: {settings.line_of(whole or vfs[0])} {how}",
        "give the card one mode, and name its functions by address, as `nova-gpu layout render` "
        f"does; then {_APPLY}",
    )


def _drivers(
    card: Card, devices: dict[str, Device], machine: Machine, settings: NovaSettings
) -> Iterator[Finding]:
    if not machine.host.hypervisor.uses_libvirt:
        return
    is_xen = machine.host.hypervisor is Hypervisor.XEN
    wanted = "pciback" if is_xen else catalog.vfio_driver(card.vendor_id, card.product_id)
    managed = matching.is_managed(devices[card.address].spec)
    if is_host_driver(card.driver) or (card.driver is None and not managed):
        danger = (
            "libvirt unbinds it at each boot, which hangs if the host is using it"
            if managed
            else "with managed=no nothing rebinds it"
        )
        yield Finding(
            Code.CARD_DRIVER,
            Severity.WARNING if managed else Severity.ERROR,
            f"{label(card)} is offered whole but has {card.driver or 'no driver'}; {danger}",
            "take the host's console out of device_spec"
            if card.host_console
            else f"bind it to {wanted}: {_APPLY}",
        )
    for other in card.companions:
        member = devices.get(other.address)
        if member and machine.card_of(other.address):
            if card.address < other.address and card.iommu_group is not None:
                yield warning(
                    Code.GROUP_SHARED,
                    f"{label(card)} shares IOMMU group {card.iommu_group} with {other.address}, "
                    "so they cannot go to different servers",
                    "turn on ACS in the firmware, move a card, or offer them only together",
                )
        elif other.kind != "bridge" and is_host_driver(other.driver):
            asked = member and any(aliases.reaches(a, member, settings) for a in settings.aliases)
            yield Finding(
                Code.GROUP_DRIVER,
                Severity.INFO if asked else Severity.ERROR,
                f"{other.address} ({other.kind}) must leave the host with {label(card)}, and is "
                f"bound to {other.driver}" + ("; a flavor has to ask for both" if asked else ""),
                way_to_free(card, other),
            )


def _vendor_vfs(card: Card, vfs: list[Device], settings: NovaSettings) -> Iterator[Finding]:
    typed = {vgpu.parent: card.profile(vgpu.profile_id) for vgpu in card.vgpus}
    bare = [vf.address for vf in vfs if vf.address not in typed]
    if bare:
        yield error(
            Code.SLOTS_OVERSTATED,
            f"Nova offers {len(vfs)} VF(s) of {label(card)}, and {len(bare)} of them have no vGPU "
            f"profile: {some(bare)}",
            f"{_APPLY} to set the profiles, and list only as many VFs as the card holds",
        )
    for vf in [vf for vf in vfs if matching.is_managed(vf.spec) or settings.release < 31][:1]:
        yield error(
            Code.VF_MANAGED,
            f"{settings.line_of(vf)} lets libvirt unbind the VFs of {label(card)} from NVIDIA's "
            "driver",
            'add "managed": "no", which needs Nova 31',
        )
    for vf in vfs:
        profile = typed.get(vf.address)
        sold = parse_name(vf.resource_class.partition(resource_names.VF_CLASS)[2].replace("_", "-"))
        actual = parse_name(profile.name) if profile else None
        if sold and actual and _size(sold) != _size(actual):
            yield error(
                Code.PROFILE_DIFFERS,
                f"{vf.address} has {actual.framebuffer_mb} MiB of series {actual.series}, and "
                f"{settings.line_of(vf)} offers it as {vf.resource_class}",
                f"{_APPLY}, and then `nova-gpu layout render --write`",
            )
            return


def _size(name: TypeName) -> tuple[int, str]:
    return name.framebuffer_mb, name.series
