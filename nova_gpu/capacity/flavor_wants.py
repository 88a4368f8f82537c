"""Which cards a flavor's native extra specs can reach."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import AbstractSet, Mapping

from nova_gpu.model.cloud import CardFacts, Offer

_RESOURCE = re.compile(r"resources([\w-]*):(VGPU|PGPU|CUSTOM_\w+)")


@dataclass(frozen=True)
class Traits:
    required: frozenset[str] = frozenset()
    forbidden: frozenset[str] = frozenset()

    def unmet(self, present: AbstractSet[str]) -> str | None:
        return min((self.required - present) | (self.forbidden & present), default=None)


@dataclass(frozen=True)
class Want:
    """Slots that must all come from one provider. `handle` is a PCI alias or a resource class."""

    handle: str
    by_alias: bool
    slots: int = 1
    traits: Traits = Traits()
    numbered: bool = False

    def reaches(self, card: CardFacts, offer: Offer) -> bool:
        if self.by_alias:
            return card.mode.is_pci and offer.alias == self.handle
        return offer.resource_class == self.handle


def wants_of(extra_specs: Mapping[str, str]) -> list[Want]:
    """Some may be for devices other than GPUs. Nova makes a group of each device of an alias."""
    wants = []
    for key, value in extra_specs.items():
        match = _RESOURCE.fullmatch(key)
        if match and _count(value):
            suffix, name = match.groups()
            traits = traits_of(extra_specs, suffix) if suffix else Traits()
            wants.append(Want(name, False, _count(value), traits, bool(suffix)))
    for item in str(extra_specs.get("pci_passthrough:alias", "")).split(","):
        name, _, count = item.partition(":")
        wants += [Want(name.strip(), True, numbered=True)] * min(_count(count), 1024)
    return wants


def traits_of(extra_specs: Mapping[str, str], suffix: str = "") -> Traits:
    """Without a suffix, those that the host, or a provider of an unnumbered want, must meet."""
    prefix = f"trait{suffix}:"
    named = {key[len(prefix) :]: v for key, v in extra_specs.items() if key.startswith(prefix)}
    return Traits(
        frozenset(name for name, value in named.items() if value == "required"),
        frozenset(name for name, value in named.items() if value == "forbidden"),
    )


def _count(value: object) -> int:
    text = str(value).strip()
    return int(text) if text.isascii() and text.isdigit() else 0
