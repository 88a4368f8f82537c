"""Which cards a flavor's native extra specs can reach."""

from __future__ import annotations

from dataclasses import dataclass
from typing import AbstractSet, Mapping

from nova_gpu.capacity.request_groups import RequestGroup, groups_of, whole_number
from nova_gpu.model.cloud import CardFacts, Offer

HOST_CLASSES = frozenset({"VCPU", "PCPU", "MEMORY_MB", "DISK_GB"})
ALIAS_SPEC = "pci_passthrough:alias"
# No host has so many devices.
_MAX_DEVICES = 1024


@dataclass(frozen=True)
class Traits:
    required: frozenset[str] = frozenset()
    forbidden: frozenset[str] = frozenset()

    def unmet(self, present: AbstractSet[str]) -> str | None:
        return min((self.required - present) | (self.forbidden & present), default=None)


@dataclass(frozen=True)
class Want:
    """Slots that must all come from one provider. `handle` is a PCI alias or a resource class.

    With `beside_host` its group also asks that provider for CPUs, RAM or disk.
    """

    handle: str
    by_alias: bool
    slots: int = 1
    traits: Traits = Traits()
    numbered: bool = False
    beside_host: bool = False

    def reaches(self, card: CardFacts, offer: Offer) -> bool:
        if self.by_alias:
            return card.mode.is_pci and offer.alias == self.handle
        return offer.resource_class == self.handle


def wants_of(extra_specs: Mapping[str, str]) -> list[Want]:
    """Some may be for devices other than GPUs. Nova makes a group of each device of an alias."""
    wants = []
    for suffix, group in groups_of(extra_specs).items():
        traits = _traits(group) if suffix else Traits()
        beside_host = bool(suffix) and any(map(group.resources.get, HOST_CLASSES))
        wants += [
            Want(name, False, slots, traits, bool(suffix), beside_host)
            for name, slots in group.resources.items()
            if slots and (name in ("VGPU", "PGPU") or name.startswith("CUSTOM_"))
        ]
    for name, count in aliases_of(extra_specs):
        # Nova refuses an alias without a count, but its flavor is plainly one for that device.
        devices = bool(name) if count is None else min(count, _MAX_DEVICES)
        wants += [Want(name, True, numbered=True)] * devices
    return wants


def aliases_of(extra_specs: Mapping[str, str]) -> list[tuple[str, int | None]]:
    """Return each PCI alias that a flavor names, with its count if Nova can read that."""
    items = str(extra_specs[ALIAS_SPEC]).split(",") if ALIAS_SPEC in extra_specs else []
    parts = (item.partition(":") for item in items)
    return [(name.strip(), whole_number(count)) for name, _, count in parts]


def traits_of(extra_specs: Mapping[str, str]) -> Traits:
    """Return the traits that the host, or a provider of an unnumbered want, must meet."""
    return _traits(groups_of(extra_specs).get("", RequestGroup()))


def _traits(group: RequestGroup) -> Traits:
    return Traits(frozenset(group.required), frozenset(group.forbidden))
