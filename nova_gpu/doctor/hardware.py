"""Checks of a host's cards that hold however they are offered."""

from __future__ import annotations

from typing import Iterator, Sequence

from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor import addressing
from nova_gpu.doctor.devices import is_offered, offered
from nova_gpu.doctor.finding import Code, Finding, Severity, error, info, some, warning
from nova_gpu.doctor.settings import NovaSettings
from nova_gpu.hardware import catalog, sysfs
from nova_gpu.layout.planning import is_host_driver, label, way_to_free
from nova_gpu.model.card import Hypervisor, Mode

_LIVE_MIGRATION = {"libvirt": 10_000_000, "QEMU": 8_002_002}


def check(machine: Machine, settings: NovaSettings | None) -> Iterator[Finding]:
    """Report the cards' faults. Without settings, any but the console may be meant for servers."""
    host = machine.host
    for problem in host.problems:
        yield warning(
            Code.DEVICE_UNREADABLE,
            f"cannot read {problem.device}: {problem.message}",
            "look for it in the kernel's log; nothing was checked of it",
        )
    for card in host.cards:
        if card.unusable:
            yield info(Code.CARD_OUT_OF_SERVICE, f"Nova cannot attach {label(card)}", card.unusable)
    if not host.hypervisor.uses_libvirt:
        return
    spare = [card for card in host.cards if not card.host_console]
    used = [c for c in host.cards if settings and is_offered(c, machine, settings)]
    if settings is not None and settings.is_compute:
        for card in (card for card in spare if card not in used):
            yield info(
                Code.CARD_NOT_OFFERED,
                f"no setting offers {label(card)}",
                "if it should serve, give it a rule in the layout and run `nova-gpu layout render`",
            )
    elif settings is None:
        used = spare
        yield from _companions(machine)
    given = list(offered(machine, settings)) if settings else []
    if settings is None:
        given = [card.address for card in spare if card.mode is Mode.PASSTHROUGH]
    yield from _resets(machine, given)
    if host.hypervisor is Hypervisor.KVM:
        yield from _migration(machine, settings) if settings else ()
        yield from _superchips(machine, given)
        empty = machine.root is not None and sysfs.has_no_iommu_groups(machine.root)
        # An mdev of the card itself is isolated by the card.
        lacking = [c for c in host.cards if (empty or c.iommu_group is None) and c.driver != "mtty"]
        needing = [card for card in lacking if card in used and card.mode is not Mode.MDEV]
        if needing or any(card in spare for card in lacking):
            yield Finding(
                Code.IOMMU_OFF,
                Severity.ERROR if needing else Severity.INFO,
                f"the IOMMU is off, so no guest can have {some(map(label, needing or lacking))} "
                "whole, or a VF of it",
                "turn on VT-d or AMD-Vi in the firmware, boot with intel_iommu=on on Intel, "
                "and reboot",
            )
        if settings is not None and not settings.host_address_bits:
            yield from _address_space(machine, settings)


def _resets(machine: Machine, given: Sequence[str]) -> Iterator[Finding]:
    """Report the cards and VFs for guests that the kernel cannot reset between them."""
    own = [address for address in given if machine.card_of(address)]
    if lacking := sysfs.unresettable(machine.root, own) if machine.root else []:
        yield warning(
            Code.CARD_NOT_RESET,
            f"the kernel has no reset_method for {some(lacking)}, so a server may get the memory "
            "and the state that the last one left",
            "if reset_method was emptied, write `default` to it; if the card has none, give it to "
            "one project only, or reboot the host between projects",
        )


def _migration(machine: Machine, settings: NovaSettings) -> Iterator[Finding]:
    """Report a spec that answers about live migration, either way, to too old a hypervisor."""
    old = [name for name, version in machine.versions.items() if version < _LIVE_MIGRATION[name]]
    for spec in settings.specs if old and settings.release >= 31 else ():
        if spec.fields.get("live_migratable") is not None:
            yield error(
                Code.OPTION_INVALID,
                f"{spec.setting} has live_migratable, with which nova-compute does not start on "
                f"this host's {' and '.join(old)}",
                "upgrade to libvirt 10 and QEMU 8.2.2, or remove the key; in the layout it comes "
                "from live_migration",
            )
            return


def _superchips(machine: Machine, given: Sequence[str]) -> Iterator[Finding]:
    for card in machine.host.cards:
        driver = catalog.vfio_driver(card.vendor_id, card.product_id)
        if card.address in given and card.driver == "vfio-pci" and driver != card.driver:
            yield error(
                Code.CARD_DRIVER,
                f"{label(card)} is on vfio-pci, which gives a guest none of its memory",
                f"bind it to {driver}: run `nova-gpu layout apply`",
            )


def _companions(machine: Machine) -> Iterator[Finding]:
    """Report the functions that would keep a card on vfio-pci from being passed through."""
    for card in machine.host.cards:
        for other in card.companions if card.driver and not is_host_driver(card.driver) else ():
            if other.kind != "bridge" and is_host_driver(other.driver):
                yield error(
                    Code.GROUP_DRIVER,
                    f"{other.address} ({other.kind}) must leave the host with {label(card)}, and "
                    f"is bound to {other.driver}",
                    way_to_free(card, other),
                )


def _address_space(machine: Machine, settings: NovaSettings) -> Iterator[Finding]:
    """Report a host whose whole cards would not all fit in one guest's address space."""
    devices = offered(machine, settings)
    whole = [card.address for card in machine.host.cards if card.address in devices]
    windows = sorted(filter(None, (window_of(machine, address) for address in whole)))
    bits = addressing.DEFAULT_BITS
    if windows and addressing.bits_needed(1024, windows) > bits:
        fit = sum(
            addressing.bits_needed(1024, windows[: n + 1]) <= bits for n in range(len(windows))
        )
        yield Finding(
            Code.BARS_TOO_LARGE,
            Severity.INFO if fit else Severity.WARNING,
            f"each card's BARs take up to {windows[-1] >> 30} GiB of a guest's address space, so "
            f"QEMU's default of {bits} bits holds at most {fit} of this host's {len(windows)}, and "
            "fewer beside much RAM",
            addressing.REMEDY,
        )


def window_of(machine: Machine, address: str) -> int:
    """Return the address space that a function's BARs take, or 0 if they cannot be read."""
    return addressing.window(sysfs.bar_bytes(machine.root, address)) if machine.root else 0
