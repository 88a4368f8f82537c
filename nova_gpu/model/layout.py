"""What the operator wants each card to serve."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, field
from typing import Mapping

from nova_gpu.model.card import Card, Mode, Profile
from nova_gpu.model.cloud import Shape
from nova_gpu.model.release import NovaTarget

# The modes that nova.conf offers by a list of vGPU types, of which a host has only one.
TYPED_MODES = (Mode.MDEV, Mode.SRIOV_MDEV, Mode.XENSERVER_VGPU)
SHAPE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,47}")


class Use(str, enum.Enum):
    PASSTHROUGH = "passthrough"
    VGPU = "vgpu"
    OFF = "off"


@dataclass(frozen=True)
class Rule:
    """One entry of the layout: which cards it is for, and what they are to serve.

    `profiles` pairs each wanted profile with its number of slots, or None for all that fit.
    `remotefx` is set only where the rule's mode says so by name. Each of its `shapes` is a rule
    with a `name`. A rule that has both `shapes` and a `name` asks for the shape of that name.
    """

    where: str = "the default layout"
    host: str | None = None
    model: str | None = None
    addresses: tuple[str, ...] = ()
    use: Use | None = None
    profiles: tuple[tuple[str, int | None], ...] = ()
    slots: int | None = None
    resource_class: str | None = None
    remotefx: bool = False
    shapes: tuple[Rule, ...] = ()
    name: str | None = None


@dataclass(frozen=True)
class Layout:
    """Where a setting is None, the cloud's own stays. `notes` tell of keys without effect.

    A layout that is `only_for` one card's address may change no other card.
    """

    rules: tuple[Rule, ...] = ()
    pci_in_placement: bool | None = None
    max_candidates: int | None = None
    notes: tuple[str, ...] = ()
    live_migration: bool | None = None
    only_for: str | None = None


@dataclass(frozen=True)
class Slicing:
    """What a card shows while its vGPU driver has it, and hides while it is passed through."""

    mode: Mode
    profiles: tuple[Profile, ...]
    vfs: int = 0
    vf_product_id: str = ""


@dataclass(frozen=True)
class CardShapes:
    """A card's shapes, as they are kept beside Nova's settings. Those settings are for `now`."""

    address: str
    ids: str
    now: str
    shapes: tuple[Shape, ...]
    slicing: Slicing | None = None


@dataclass(frozen=True)
class Assignment:
    """The functions of one card that Nova is to offer as one kind of slot."""

    card: Card
    mode: Mode
    profile: Profile | None
    functions: tuple[str, ...]
    slots: int
    resource_class: str


@dataclass(frozen=True)
class Unmatched:
    """A vGPU type's address, or a device `spec` of ours, that fits no card as the host is now.

    The function may come back, as a VF does after a reboot. `card` is the one that it would be of.
    A type that is for any parent has no `address`.
    """

    address: str | None
    card: str | None
    type_id: str | None = None
    resource_class: str = "VGPU"
    spec: str | None = None


@dataclass(frozen=True)
class Present:
    """What nova-compute's settings offer before they are rendered.

    `typed` comes from the list of vGPU types that is in effect, whoever wrote it. The other modes
    add up over the files, so those that we have `written` are apart from those `by_hand`.
    `limited_types` have a `max_instances`. `has_other_devices` is whether the operator's specs
    offer any device that could be `reported` to Placement. `unlisted` are the profiles that a
    card has and may not show, by its address.
    """

    typed: tuple[Assignment, ...] = ()
    written: tuple[Assignment, ...] = ()
    by_hand: tuple[Assignment, ...] = ()
    unmatched: tuple[Unmatched, ...] = ()
    has_gpu_settings: bool = False
    types_written: bool = False
    types_by_hand: bool = False
    limited_types: frozenset[str] = frozenset()
    has_other_devices: bool = False
    reported: bool = False
    report_written: bool = False
    scheduled_in_placement: bool = False
    live_migration: bool = False
    shapes: Mapping[str, CardShapes] = field(default_factory=dict)
    unlisted: Mapping[str, tuple[Profile, ...]] = field(default_factory=dict)

    def of(self, card: Card) -> list[Assignment]:
        typed, written, by_hand = (
            [each for each in group if each.card.address == card.address]
            for group in (self.typed, self.written, self.by_hand)
        )
        return [*typed, *(written or by_hand)]


@dataclass(frozen=True)
class LayoutPlan:
    """What our files are to offer, beside whatever the operator's own do.

    `notes` are what the operator should know or do before the plan works. `changed` are the cards
    that will serve something else than they do. With `replaces_types` our list of vGPU types takes
    the place of the operator's, and with `reports` our file puts PCI devices in Placement.
    `possible` has the assignments of all the cards' `shapes`, each as on an empty card.
    """

    assignments: tuple[Assignment, ...]
    notes: tuple[str, ...]
    target: NovaTarget
    pci_in_placement: bool
    reports: bool = False
    changed: tuple[Card, ...] = ()
    unmatched: tuple[Unmatched, ...] = ()
    replaces_types: bool = False
    live_migration: bool = False
    shapes: tuple[CardShapes, ...] = ()
    possible: tuple[Assignment, ...] = ()
