"""Design a flavor for each kind of slot that a cloud has."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Iterable, Iterator, Mapping, Sequence

from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.model.card import Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, State
from nova_gpu.model.flavor import Flavor, HostSize, Size
from nova_gpu.model.model_names import slug
from nova_gpu.model.resource_names import REMOTEFX_CLASS
from nova_gpu.operations import flavor_pinning
from nova_gpu.operations.flavor_pinning import PinnedHost, has_mostly_huge_pages

DEFAULT_DISK_GB = 100
_CARD_COUNTS = (1, 2, 4, 8)
_RAM_STEP_MB = 256
_REMOTEFX_VRAM_MB = {"1920x1200": 256, "2560x1600": 512, "3840x2160": 1024}
_NOUNS = {"gpu": "GPU", "vgpu": "vGPU", "remotefx": "RemoteFX display"}
_LABEL_SPECS = {"gpu": "gpu:model", "vgpu": "gpu:profile"}
# For a card whose profiles share one class, so that a flavor cannot ask for either.
_MIXED = "-MIXED"


@dataclass(frozen=True, order=True)
class _Kind:
    """A kind of slot. `handle` is what Nova is asked for: an alias, or else a resource class."""

    family: str
    label: str
    by_alias: bool
    handle: str


@dataclass(frozen=True)
class _Supply:
    """The slots of one kind on one card, and the part of its host that goes with each.

    `card` is in the shape that has those slots.
    """

    host: GpuHost
    card: CardFacts
    slots: int
    memory_mb: int | None
    share: Fraction


def design(
    hosts: Iterable[GpuHost],
    sizes: Mapping[str, HostSize],
    existing: Mapping[str, Mapping[str, str]],
    disk_gb: int = DEFAULT_DISK_GB,
) -> tuple[list[Flavor], list[str]]:
    """Return the flavors, and notes on the cards, hosts and room that they leave out.

    `existing` holds the extra specs of present flavors by name, so that names stay as they are.
    """
    supplies: dict[_Kind, dict[tuple[str, str], _Supply]] = defaultdict(dict)
    notes = []
    for host in hosts:
        serving = [card for card in host.cards.values() if _slots(card) or card.shapes]
        notes += [
            f"No flavor for {host.name} {card.address}: Nova cannot attach it; "
            "`nova-gpu discover` says why"
            for card in host.cards.values()
            if card.state is State.UNUSABLE and not card.shapes
        ]
        for card in (shaped for each in serving for shaped in _in_each_shape(each)):
            for offer in card.offers:
                if card.mode.is_pci and not offer.alias:
                    notes.append(
                        f"No flavor for {host.name} {card.address}: no [pci] alias matches it"
                    )
                elif offer.slots:
                    share = Fraction(1, len(serving) * _slots(card))
                    for kind in _kinds(card, offer):
                        supply = _Supply(host, card, offer.slots, offer.memory_mb, share)
                        # Of a card's shapes with one profile, that with the most slots counts.
                        supplies[kind].setdefault((host.uuid, card.address), supply)
    flavors: list[Flavor] = []
    for kind, name in _names(list(supplies), existing).items():
        # Any host that is added later may have another profile in Nova's one standard class.
        shares_handle = kind.handle == "VGPU" or any(
            other.handle == kind.handle and other != kind for other in supplies
        )
        own = list(supplies[kind].values())
        flavors += _flavors(kind, name, own, sizes, shares_handle, disk_gb, notes)
    return sorted(flavors, key=lambda flavor: flavor.name), notes


def handles_of(extra_specs: Mapping[str, str]) -> frozenset[str]:
    """Return the resource classes and PCI aliases that a flavor asks for."""
    remotefx = [REMOTEFX_CLASS] if extra_specs.get("os:resolution") else []
    return frozenset([*remotefx, *(want.handle for want in wants_of(extra_specs))])


def _slots(card: CardFacts) -> int:
    return sum(offer.slots for offer in card.offers)


def _in_each_shape(card: CardFacts) -> list[CardFacts]:
    """Return the card in each shape, so that flavors do not depend on the one that it has now."""
    shaped = [replace(card, mode=shape.mode, offers=shape.offers) for shape in card.shapes]
    return sorted(shaped if card.shape else [*shaped, card], key=_slots, reverse=True)


def _kinds(card: CardFacts, offer: Offer) -> Iterator[_Kind]:
    if offer.resource_class == REMOTEFX_CLASS and card.remotefx is not None:
        for resolution, _ in card.remotefx.max_monitors:
            if resolution in _REMOTEFX_VRAM_MB:
                yield _Kind("remotefx", resolution, False, REMOTEFX_CLASS)
        return
    handle = bool(offer.alias), offer.alias or offer.resource_class
    if card.mode is Mode.PASSTHROUGH:
        yield _Kind("gpu", card.model, *handle)
    else:
        yield _Kind("vgpu", offer.profile or card.model + _MIXED, *handle)


def _request(kind: _Kind, count: int) -> dict[str, str]:
    if kind.family == "remotefx":
        return {
            "os:resolution": kind.label,
            "os:monitors": "1",
            "os:vram": str(_REMOTEFX_VRAM_MB[kind.label]),
        }
    if kind.by_alias:
        return {"pci_passthrough:alias": f"{kind.handle}:{count}"}
    return {f"resources:{kind.handle}": str(count)}


def _names(kinds: Sequence[_Kind], existing: Mapping[str, Mapping[str, str]]) -> dict[_Kind, str]:
    """Return each kind's flavor name. A model's second way of being offered is in its name."""

    def plain(kind: _Kind) -> str:
        return f"{kind.family}.{kind.label.lower()}"

    def long(kind: _Kind) -> str:
        return f"{plain(kind)}.{slug(kind.handle).lower()}"

    def seniority(kind: _Kind) -> tuple[bool, _Kind]:
        return kind.handle not in handles_of(existing.get(plain(kind), {})), kind

    names: dict[_Kind, str] = {}
    for kind in sorted(kinds, key=seniority):
        taken = plain(kind) in names.values() or long(kind) in existing
        names[kind] = long(kind) if taken else plain(kind)
    return names


def _flavors(
    kind: _Kind,
    name: str,
    supplies: Sequence[_Supply],
    sizes: Mapping[str, HostSize],
    shares_handle: bool,
    disk_gb: int,
    notes: list[str],
) -> Iterator[Flavor]:
    """Yield the flavors of one kind of slot, and add to the `notes`."""
    # One flavor cannot use both pinned and shared CPUs.
    pinned = all(sizes[supply.host.uuid].pinned for supply in supplies)
    odd = _with_odd_memory(supplies) if pinned else {}
    if odd:
        notes.append(
            f"{name} is not made for {', '.join(sorted(odd.values()))}: one pinned flavor cannot "
            "suit hosts both with and without huge pages, so make another by hand"
        )
    by_host = defaultdict(list)
    for supply in supplies:
        if sizes[supply.host.uuid].pinned == pinned and supply.host.uuid not in odd:
            by_host[supply.host.uuid].append(supply)
    memory_mb = min(supply.memory_mb or 0 for supply in supplies)
    for count in _CARD_COUNTS if kind.family == "gpu" else (1,):
        able = [(sizes[uuid], own) for uuid, own in by_host.items() if len(own) >= count]
        parts = [(size, min(supply.share for supply in own) * count) for size, own in able]
        if not parts:
            return
        specs = _request(kind, count)
        if count > 1:
            specs["group_policy"] = "none"
        if shares_handle and kind.family in _LABEL_SPECS and not kind.label.endswith(_MIXED):
            specs[_LABEL_SPECS[kind.family]] = kind.label
        what = f"{count} x {kind.label} {_NOUNS[kind.family]}"
        flavor = Flavor(
            name=name if count == 1 else f"{name}.x{count}",
            size=_smallest(parts, disk_gb),
            extra_specs=specs,
            description=f"{what} with {memory_mb} MiB of video memory" if memory_mb else what,
        )
        if pinned:
            share = flavor.size
            flavor = flavor_pinning.pinned(flavor, [_pinned_host(*each, count) for each in able])
            if flavor.size != share:
                notes.append(
                    f"{flavor.name} has {flavor.size.vcpus} vCPU and {flavor.size.ram_mb} MiB of "
                    f"its share of {share.vcpus} vCPU and {share.ram_mb} MiB: with more, the NUMA "
                    "nodes of its cards would not hold a server for each"
                )
        yield flavor


def _with_odd_memory(supplies: Sequence[_Supply]) -> dict[str, str]:
    """Return the hosts with huge pages, or the rest if those have most slots, as names by UUID."""
    slots: Counter[bool] = Counter()
    for supply in supplies:
        slots[has_mostly_huge_pages(supply.host)] += supply.slots
    huge = slots[True] > slots[False]
    return {s.host.uuid: s.host.name for s in supplies if has_mostly_huge_pages(s.host) != huge}


def _pinned_host(size: HostSize, supplies: Sequence[_Supply], count: int) -> PinnedHost:
    servers = sum(supply.slots for supply in supplies) // count
    host, own = supplies[0].host, {supply.card.address: supply.card for supply in supplies}
    return PinnedHost(replace(host, cards={**host.cards, **own}), size, set(own), servers)


def _smallest(parts: Sequence[tuple[HostSize, Fraction]], disk_gb: int) -> Size:
    """Return the size at which every slot of every host can be in use at once."""
    ram_mb = min(int(host.ram_mb * share) for host, share in parts)
    disks = [int(host.disk_gb * share) for host, share in parts if host.disk_gb is not None]
    return Size(
        vcpus=max(min(int(host.vcpus * share) for host, share in parts), 1),
        ram_mb=ram_mb - ram_mb % _RAM_STEP_MB or max(ram_mb, 1),
        disk_gb=min([disk_gb, *(max(disk, 1) for disk in disks)]),
    )
