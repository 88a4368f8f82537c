"""Gather what planning a change needs to know of a card."""

from __future__ import annotations

import dataclasses
from collections import Counter
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from nova_gpu.hardware import catalog, mdevctl, nvidia, processes, slicing, sysfs
from nova_gpu.hardware.pci import PciFunction
from nova_gpu.hardware.tools import ToolError, Tools
from nova_gpu.layout import matching
from nova_gpu.layout.novaconf import ComputeSettings
from nova_gpu.layout.planning import is_host_driver
from nova_gpu.model import vgpu_limits
from nova_gpu.model.card import Card, Host, Hypervisor, Mode, Profile
from nova_gpu.model.change import CardState, Offered, VgpuType
from nova_gpu.model.guest import Claim, Domain
from nova_gpu.model.layout import Use
from nova_gpu.model.pci_address import pci_address, routing_id
from nova_gpu.model.resource_names import VF_CLASS


class StateReader:
    """The reader of cards' states for one run. It remembers the profiles that a change hides."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._proc = processes.proc_beside(tools.root)
        self._types: dict[str, dict[str, VgpuType]] = {}
        self._asked: set[str] = set()

    def read(
        self,
        host: Host,
        functions: Mapping[str, PciFunction],
        claims: Sequence[Claim],
        guests_known: bool,
    ) -> list[CardState]:
        root = self._tools.root
        in_use = processes.open_devices(self._proc)
        live = {(vgpu.parent, vgpu.uuid) for card in host.cards for vgpu in card.vgpus}
        defined = list(mdevctl.defined(root))
        inactive = [
            vgpu
            for vgpu in defined
            if vgpu.profile_id and (vgpu.parent, vgpu.uuid) not in live
            if any(_addresses([vgpu.parent]))
        ]
        states = []
        for card in host.cards:
            on_nvidia = card.driver == "nvidia"
            vf_range = sysfs.vf_range(root, functions[card.address])
            own = {card.address, *(vf.address for vf in card.vfs)}
            own |= {c.address for c in card.companions if c.address[:-1] == card.address[:-1]}
            absent = {*(c.address for c in claims), *(v.parent for v in inactive)} - {*functions}
            own |= {address for address in absent if routing_id(address) in vf_range}
            held = [claim for claim in claims if claim.address in own]
            try:
                mig = slicing.mig_state(self._tools, card.address) if on_nvidia else None
                unreadable = None
            except ToolError as error:
                mig, unreadable = None, str(error)
            has_sizes = on_nvidia and card.vfs and not (mig and mig.enabled)
            states.append(
                CardState(
                    card=card,
                    passthrough_driver=(
                        "pciback"
                        if host.hypervisor is Hypervisor.XEN
                        else catalog.vfio_driver(card.vendor_id, card.product_id)
                    ),
                    max_vfs=functions[card.address].max_vfs,
                    vf_range=vf_range,
                    unbound_vfs=sum(functions[vf.address].driver is None for vf in card.vfs),
                    has_vgpu_driver=on_nvidia and (root / "module/nvidia_vgpu_vfio").is_dir(),
                    types=self._types_of(card),
                    mig=mig,
                    claims=(*held, *self._opened(card, own - absent, in_use)),
                    guests_known=guests_known,
                    unreadable=unreadable,
                    inactive=tuple(vgpu for vgpu in inactive if vgpu.parent in own),
                    defined=frozenset(vgpu.uuid for vgpu in defined),
                    size_mode=slicing.size_mode(self._tools, card.address) if has_sizes else None,
                )
            )
        return states

    def _types_of(self, card: Card) -> tuple[VgpuType, ...]:
        known = self._types.setdefault(card.address, {})
        if card.driver == "nvidia" and card.address not in self._asked:
            listed = slicing.vgpu_types(self._tools, card.address)
            known.update((kind.profile.id, kind) for kind in listed)
            if listed:
                self._asked.add(card.address)
        for profile in (*card.profiles, *unlisted(card)):
            known.setdefault(profile.id, VgpuType(profile))
        return tuple(known.values())

    def _opened(self, card: Card, own: set[str], in_use: Mapping[str, str]) -> Iterator[Claim]:
        root = self._tools.root
        devices: list[tuple[str, str | None]] = [(address, None) for address in sorted(own)]
        devices += [(vgpu.parent, vgpu.uuid) for vgpu in card.vgpus if vgpu.uuid]
        for address, mdev in devices if in_use else ():
            folder = root / "bus/pci/devices" / address / (mdev or "")
            for name in processes.device_files(folder, self._proc):
                if name in in_use:
                    on_host = not name.startswith("/dev/vfio/")
                    yield Claim(in_use[name], address, mdev, open=True, on_host=on_host)


def unlisted(card: Card) -> Iterator[Profile]:
    """Yield the other profiles of a vendor-VFIO card, which lists only its own when it is full."""
    if card.mode is not Mode.VENDOR_VFIO or not card.profiles or not card.memory_mb:
        return
    for type_id, name, parsed in nvidia.same_family(card.profiles[0].name):
        profile = Profile(type_id, name, parsed.framebuffer_mb, 0, 0, parsed.mig_slices)
        most = nvidia.max_instances(type_id) or vgpu_limits.most(profile, card.memory_mb) or 0
        yield dataclasses.replace(profile, max_instances=most)


def lost_mdevs(
    cards: Sequence[Card], domains: Sequence[Domain], root: Path, settings: ComputeSettings
) -> Iterator[Claim]:
    """Yield claims for the domains' mdevs that a reboot has removed.

    A domain names no parent. mdevctl may remember it, or it may be any that Nova makes mdevs on.
    """
    live = {vgpu.uuid for card in cards for vgpu in card.vgpus}
    possible = [address for kind in settings.mdev_types for address in kind.addresses]
    if settings.default_type:
        possible += [card.address for card in cards if is_host_driver(card.driver)]
    for domain in domains:
        for uuid in sorted(set(domain.mdevs) - live):
            defined = [vgpu.parent for vgpu in mdevctl.defined(root) if vgpu.uuid == uuid]
            yield from (Claim(domain.label, each, uuid) for each in _addresses(defined or possible))


def offered(state: CardState, settings: ComputeSettings) -> Offered:
    shapes, own = settings.shapes_of(state.card), settings.type_of(state.card.address)
    return dataclasses.replace(
        _offered(state, settings),
        shape=shapes.now if shapes else None,
        type_id=own.id if own else None,
    )


def _offered(state: CardState, settings: ComputeSettings) -> Offered:
    named: dict[str, str | None] = {}
    for mdev_type in settings.mdev_types:
        named.update((address, mdev_type.id) for address in _addresses(mdev_type.addresses))
    for spec in settings.device_specs:
        name = str(spec.get("resource_class") or "")
        profile = name[len(VF_CLASS) :] if name.startswith(VF_CLASS) else None
        named.update((a, profile) for a in _addresses([matching.exact_address(spec) or ""]))
    others = {other.address for other in state.card.companions}
    vfs = {a: p for a, p in named.items() if routing_id(a) in state.vf_range and a not in others}
    card = state.card
    own = matching.spec_for(settings.device_specs, card.vendor_id, card.product_id, card.address)
    # NVIDIA's VFs have their card's ids, and only a spec for them forbids rebinding.
    for_vfs = state.has_vgpu_driver and own is not None and not matching.is_managed(own)
    use = None if own is None else Use.PASSTHROUGH
    if vfs or for_vfs or any(card.address in kind.addresses for kind in settings.mdev_types):
        use = Use.VGPU
    elif default := settings.default_type and settings.default_type.id:
        kind = next((kind for kind in state.types if kind.profile.id == default), None)
        if kind and (card.profiles or not own):
            # The settings give no count, which is no reason to carve a card anew.
            carved = {each.profile for each in state.mig.instances} if state.mig else set()
            return Offered(Use.VGPU, profiles={} if carved - {kind.mig_profile} else {default: 0})
        if own is None and default.startswith("nvidia-") and card.vendor_id == "10de":
            # Its vGPU driver may have failed to load, which is no reason to pass it through.
            waits = card.driver is None or is_host_driver(card.driver)
            # A card whose profiles are known lacks this one, and a carved card is in use as it is.
            serves_otherwise = state.types or (state.mig and state.mig.instances)
            use = Use.VGPU if waits and not (card.host_console or serves_otherwise) else None
    return Offered(use, frozenset(vfs), Counter(filter(None, vfs.values())))


def _addresses(texts: Sequence[str]) -> Iterator[str]:
    for text in texts:
        try:
            yield pci_address(text)
        except ValueError:
            continue  # A virtual parent, or a fault that the doctor reports.
