"""Why Nova would refuse every server of a flavor, whatever its hosts."""

from __future__ import annotations

from typing import Mapping

from nova_gpu.capacity import guest_topology, placement_request
from nova_gpu.capacity.flavor_wants import ALIAS_SPEC, aliases_of
from nova_gpu.capacity.spec_values import choice, is_true, parsed
from nova_gpu.errors import ExtraSpecError
from nova_gpu.model.flavor import Flavor
from nova_gpu.model.numa import MAX_CPUS

_CPU_LEVELS = ("sockets", "cores", "threads")
_MAX_USB_PORTS = 15
_NUMBER = "a whole number"


def why_refused(flavor: Flavor, pci_in_placement: bool | None = None) -> str | None:
    """Return the first fault that Nova's API, Placement or the libvirt driver would stop at.

    `pci_in_placement` is the scheduler's option, where that is known.
    """
    try:
        guest_topology.cells_of(flavor)
        _check_cpu_shape(flavor)
        _check_devices(flavor.extra_specs)
        _check_groups(flavor, pci_in_placement)
    except ExtraSpecError as error:
        return str(error)
    return None


def _check_cpu_shape(flavor: Flavor) -> None:
    specs, vcpus = flavor.extra_specs, flavor.size.vcpus
    for level in _CPU_LEVELS:
        parsed(specs, f"hw:cpu_{level}", int, _NUMBER)
    sockets, cores, threads = (
        parsed(specs, f"hw:cpu_max_{level}", int, _NUMBER) or vcpus for level in _CPU_LEVELS
    )
    if min(sockets, cores, threads) > 0 and max(sockets, cores, threads) >= vcpus:
        return
    divisors = [n for n in range(1, min(vcpus, MAX_CPUS) + 1) if vcpus % n == 0]
    pairs = (s * c for s in divisors for c in divisors if s <= sockets and c <= cores)
    if not any(vcpus % pair == 0 and vcpus // pair <= threads for pair in pairs):
        raise ExtraSpecError(
            f"no sockets, cores and threads within hw:cpu_max_* make {vcpus} vCPUs"
        )


def _check_devices(specs: Mapping[str, str]) -> None:
    if any(count is None for _, count in aliases_of(specs)):
        raise ExtraSpecError(
            f"{ALIAS_SPEC}={specs[ALIAS_SPEC]!r} is not valid; expected NAME:COUNT, and a comma "
            "between several"
        )
    if is_true(specs, "hw:mem_encryption"):
        choice(specs, "hw:mem_encryption_model")
    choice(specs, "hw:usb_model")
    parsed(specs, "hw:serial_port_count", lambda text: int(text or 0), _NUMBER)
    ports = parsed(specs, "hw:redirected_usb_ports", lambda text: int(text or 0), _NUMBER)
    if not 0 <= (ports or 0) <= _MAX_USB_PORTS:
        raise ExtraSpecError(f"hw:redirected_usb_ports must be from 0 to {_MAX_USB_PORTS}")


def _check_groups(flavor: Flavor, pci_in_placement: bool | None) -> None:
    specs, groups = flavor.extra_specs, placement_request.request_of(flavor)
    implied = {trait for trait, _ in placement_request.implied_traits(specs)}
    if both := implied & groups[""].forbidden:
        raise ExtraSpecError(f"trait:{min(both)} is forbidden, and another spec requires it")
    for suffix, group in groups.items():
        if (group.required or group.forbidden) and not group.resources:
            trait = min(group.required | group.forbidden)
            raise ExtraSpecError(f"trait{suffix}:{trait} needs a resources{suffix}: spec beside it")
    devices = sum(max(count or 0, 0) for _, count in aliases_of(specs))
    suffixed = sum(bool(group.resources) for suffix, group in groups.items() if suffix)
    if not (suffixed or groups[""].resources or (devices and pci_in_placement is not False)):
        raise ExtraSpecError("its resources: specs leave it nothing to ask of Placement")
    suffixed += devices if pci_in_placement else 0
    # Nova supplies the policy itself unless the flavor spells out two groups, even empty ones.
    if len(groups) > 2 and suffixed > 1 and specs.get("group_policy") not in ("none", "isolate"):
        raise ExtraSpecError("several numbered groups need group_policy=none or isolate")
