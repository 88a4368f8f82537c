"""Checks of the rules by which nova-compute reports PCI devices to Placement.

A PF's VFs share one provider, so they must be alike. This holds for every device, GPU or not.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Iterator, Sequence

from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor.devices import offered
from nova_gpu.doctor.finding import Code, Finding, Severity, error, some
from nova_gpu.doctor.settings import NovaSettings
from nova_gpu.layout import matching
from nova_gpu.layout.matching import Device

_NOT_IN_POOLS = ("vendor_id", "product_id", "address", "devname", "resource_class", "traits")


def check(machine: Machine, settings: NovaSettings) -> Iterator[Finding]:
    if not settings.report_in_placement:
        return
    devices = {a: d for a, d in offered(machine, settings).items() if d.may_be_in_placement}
    by_parent = defaultdict(list)
    for address, device in devices.items():
        if parent := machine.functions[address].physfn:
            by_parent[parent].append(device)
    for parent, vfs in by_parent.items():
        what = f"the VFs of {parent} ({some(settings.line_of(vf).where for vf in vfs)})"
        if parent in devices and machine.card_of(parent) is None:
            message = f"{what} are offered, and so is the PF itself; nova-compute does not start"
            yield error(Code.WHOLE_AND_SLICED, message, "match only the PF or only its VFs")
        yield from _alike(what, vfs, settings)


def _alike(what: str, vfs: Sequence[Device], settings: NovaSettings) -> Iterator[Finding]:
    classes, traits = {vf.resource_class for vf in vfs}, {vf.traits for vf in vfs}
    if any("one_time_use" in vf.spec for vf in vfs) and settings.release >= 32:
        problem, remedy = "have one_time_use, which is only for whole devices", "remove that key"
    elif len(classes) > 1:
        problem, remedy = (
            f"have the classes {some(sorted(classes))}",
            "give them one resource_class",
        )
    elif len(traits) > 1:
        differing = frozenset.union(*traits) - frozenset.intersection(*traits)
        problem = f"differ in the traits {some(sorted(differing))}"
        remedy = "give them the same traits and live_migratable"
    else:
        if len({_tags(vf) for vf in vfs}) > 1:
            yield Finding(
                Code.OPTION_INVALID,
                Severity.ERROR if settings.pci_in_placement else Severity.WARNING,
                f"{what} differ in their tags, so with pci_in_placement the host takes no server "
                "with a PCI device",
                "give them the same tags",
            )
        return
    yield error(Code.OPTION_INVALID, f"{what} {problem}, so nova-compute does not start", remedy)


def _tags(device: Device) -> frozenset[tuple[str, object]]:
    """Return what decides a VF's pool."""
    tags: dict[str, object] = {"dev_type": "type-VF", "remote_managed": "false"}
    for key, value in device.spec.items():
        is_answer = key in ("managed", "live_migratable") and value is not None
        tags[key] = matching.is_true(value) if is_answer else value
    return frozenset((key, value) for key, value in tags.items() if key not in _NOT_IN_POOLS)
