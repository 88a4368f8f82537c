"""Work out what Nova's settings offer from a card, whether we wrote them or an operator did."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Iterator, Mapping, Sequence

from nova_gpu.layout import matching
from nova_gpu.layout.novaconf import ComputeSettings
from nova_gpu.model import resource_names
from nova_gpu.model.card import Card, Hypervisor, Mode, Profile
from nova_gpu.model.cloud import CardFacts, Offer, State
from nova_gpu.model.model_names import slug
from nova_gpu.model.pci_address import routing_id

_LARGEST_REMOTEFX_MB = 1024


def card_facts(
    card: Card, settings: ComputeSettings, hypervisor: Hypervisor = Hypervisor.KVM
) -> CardFacts:
    offers, mode = _merge(list(_shared_offers(card, settings, hypervisor))), card.mode
    whole = whole_spec(card, settings.device_specs, hypervisor)
    if hypervisor is Hypervisor.XENSERVER and offers:
        mode = Mode.XENSERVER_VGPU  # Even a whole card is asked for as a vGPU.
    elif whole is not None and not offers:
        mode = Mode.PASSTHROUGH
        offers = (_pci_offer(card, mode, None, 1, card.product_id, whole, settings),)
    last = card.vfs[-1].address if card.vfs else card.address
    rendered = settings.shapes_of(card)
    shapes = rendered.shapes if rendered else ()
    # Another file may have overridden the settings that were rendered.
    met = [s.name for s in shapes if _classes(s.offers) == _classes(offers)]
    return CardFacts(
        address=card.address,
        model=slug(card.model),
        vendor_id=card.vendor_id,
        product_id=card.product_id,
        mode=mode,
        memory_mb=card.memory_mb,
        numa_node=card.numa_node,
        vf_span=max(routing_id(last) - routing_id(card.address), 0),
        offers=() if card.unusable else offers,
        state=State.UNUSABLE if card.unusable else State.OK,
        remotefx=card.remotefx,
        shapes=shapes,
        shape=rendered.now if rendered and rendered.now in met else next(iter(met), None),
    )


def _classes(offers: Sequence[Offer]) -> set[str]:
    return {offer.resource_class for offer in offers}


def whole_spec(
    card: Card, specs: Sequence[Mapping[str, Any]], hypervisor: Hypervisor
) -> Mapping[str, Any] | None:
    """Return the device spec that matches the card itself."""
    if hypervisor is Hypervisor.HYPERV:
        # That driver reports ids in upper case, and Nova compares them with lower case.
        specs = [s for s in specs if all((i or "0").isdigit() for i in matching.ids_of(s))]
    address = resource_names.nova_address(card.address, hypervisor)
    return matching.spec_for(specs, card.vendor_id, card.product_id, address)


def _shared_offers(
    card: Card, settings: ComputeSettings, hypervisor: Hypervisor
) -> Iterator[Offer]:
    if hypervisor is Hypervisor.XENSERVER:
        # Its driver takes the first type alone, from every card that has it.
        profile = card.profile(settings.mdev_types[0].id) if settings.mdev_types else None
        if profile is not None and profile.id == resource_names.XENSERVER_PASSTHROUGH:
            slots = 1 if card.guest else profile.available
            yield Offer("VGPU", slots, card.memory_mb, slug(f"{card.model} {profile.name}"))
        elif profile is not None:
            size_mb = profile.framebuffer_mb or card.memory_mb
            yield Offer("VGPU", card.room_for(profile), size_mb, slug(profile.name))
    elif card.remotefx is not None:
        if settings.remotefx:
            slots = max(card.remotefx.total_mb // _LARGEST_REMOTEFX_MB, 1)
            yield Offer(resource_names.REMOTEFX_CLASS, slots, profile="REMOTEFX")
    elif card.mode.is_pci:
        yield from _vf_offers(card, settings)
    else:
        yield from _mdev_offers(card, settings)


def _mdev_offers(card: Card, settings: ComputeSettings) -> Iterator[Offer]:
    for mdev_type in settings.mdev_types:
        profile = card.profile(mdev_type.id)
        if profile is None:
            continue
        if card.mode is Mode.MDEV:
            if settings.type_of(card.address) is not mdev_type:
                continue
            slots = card.room_for(profile)
        else:
            vfs = [vf for vf in card.vfs if settings.type_of(vf.address) is mdev_type]
            if not vfs:
                continue
            live = {vgpu.parent for vgpu in card.live(profile.id)}
            free = sum(profile.id in vf.creatable for vf in vfs)
            slots = sum(vf.address in live for vf in vfs) + min(free, profile.available)
        yield Offer(mdev_type.resource_class, slots, profile.framebuffer_mb, slug(profile.name))


def _vf_offers(card: Card, settings: ComputeSettings) -> Iterator[Offer]:
    typed = {vgpu.parent: card.profile(vgpu.profile_id) for vgpu in card.vgpus}
    plain = card.profiles[0] if card.mode is Mode.SRIOV and card.profiles else None
    for vf in card.vfs:
        spec = matching.spec_for(
            settings.device_specs, card.vendor_id, vf.product_id, vf.address, card.address
        )
        if spec is not None:
            # A vendor-VFIO VF with no type would fail the boot, so it counts for nothing.
            profile = plain or typed.get(vf.address)
            yield _pci_offer(
                card, card.mode, profile, int(bool(profile)), vf.product_id, spec, settings
            )


def _pci_offer(
    card: Card,
    mode: Mode,
    profile: Profile | None,
    slots: int,
    product_id: str,
    spec: Mapping[str, Any],
    settings: ComputeSettings,
) -> Offer:
    device_type = resource_names.device_type(card, mode)
    device = matching.Device(card.address, card.vendor_id, product_id, device_type, spec)
    pooled = [a for a in settings.aliases if "name" in a and matching.in_pool(a, device)]
    placed = [alias for alias in pooled if matching.in_placement(alias, device)]
    reaching = placed if placed or settings.pci_in_placement else pooled
    aliases = [str(alias["name"]).strip() for alias in reaching]
    ours = resource_names.alias_name(card, profile)
    whole_mb = card.memory_mb if mode is Mode.PASSTHROUGH else None
    return Offer(
        resource_class=device.resource_class,
        slots=slots,
        memory_mb=profile.framebuffer_mb if profile else whole_mb,
        profile=slug(profile.name) if profile else None,
        alias=ours if ours in aliases else next(iter(aliases), None),
    )


def _merge(offers: Sequence[Offer]) -> tuple[Offer, ...]:
    """Return one offer a class, with only what holds for all, since Nova cannot tell them apart."""
    by_class = defaultdict(list)
    for offer in offers:
        by_class[offer.resource_class].append(offer)
    merged = []
    for resource_class, group in sorted(by_class.items()):
        usable = [offer for offer in group if offer.slots] or group
        profiles = {offer.profile for offer in usable}
        merged.append(
            Offer(
                resource_class=resource_class,
                slots=sum(offer.slots for offer in usable),
                memory_mb=min(offer.memory_mb or 0 for offer in usable) or None,
                profile=usable[0].profile if len(profiles) == 1 else None,
                alias=usable[0].alias,
            )
        )
    return tuple(merged)
