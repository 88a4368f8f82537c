"""A card as it stands, and the steps that bring it to its layout."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Container, Mapping

from nova_gpu.model.card import Card, Profile, Vgpu
from nova_gpu.model.guest import Claim
from nova_gpu.model.layout import Use


class Action(str, enum.Enum):
    UNDEFINE_VGPU = "undefine-vgpu"
    REMOVE_VGPU = "remove-vgpu"
    STOP_VGPU = "stop-vgpu"
    CLEAR_PROFILE = "clear-profile"
    CLEAR_MIG = "clear-mig"
    DISABLE_VFS = "disable-vfs"
    DISABLE_MIG = "disable-mig"
    BIND = "bind"
    RELEASE = "release"
    ENABLE_MIG = "enable-mig"
    ENABLE_VFS = "enable-vfs"
    ENABLE_MIXED_SIZES = "enable-mixed-sizes"
    DISABLE_MIXED_SIZES = "disable-mixed-sizes"
    CARVE_MIG = "carve-mig"
    SET_PROFILE = "set-profile"


# These bring back what a reboot has taken away, which a stopped server needs.
RESTORING = (
    Action.ENABLE_MIG,
    Action.ENABLE_VFS,
    Action.STOP_VGPU,
    Action.ENABLE_MIXED_SIZES,
    Action.CARVE_MIG,
    Action.SET_PROFILE,
)
# These drivers keep a card, and its console, while it has VFs.
INTEL_DRIVERS = ("i915", "xe")
# sriov-manage lends the card to this driver while it works, and leaves it there if it is killed.
PF_STUB = "pci-pf-stub"


class SizeMode(enum.Enum):
    """Whether an NVIDIA card's time-sliced vGPUs may differ in size."""

    EQUAL = "equal"
    MIXED = "mixed"
    ONLY_EQUAL = "only-equal"


@dataclass(frozen=True)
class Step:
    """One change that gives a device a `value`. If only `foreseen`, it waits for those before."""

    action: Action
    device: str
    value: str = ""
    foreseen: bool = False


@dataclass(frozen=True)
class VgpuType:
    """A profile that the card could serve. `per_instance` of them share one MIG instance."""

    profile: Profile
    mig_profile: int | None = None
    per_instance: int = 1


@dataclass(frozen=True)
class MigInstance:
    """A MIG instance, which takes `size` memory slots of the card from `start` on."""

    profile: int
    start: int
    size: int


@dataclass(frozen=True)
class Mig:
    """A card's MIG state. `placements` are all that it allows, known only while it is enabled."""

    enabled: bool
    instances: tuple[MigInstance, ...] = ()
    placements: tuple[MigInstance, ...] = ()


@dataclass(frozen=True)
class CardState:
    """All that planning a change needs to know of a card.

    `guests_known` says that `claims` include every stopped guest. `vf_range` holds the routing IDs
    that its VFs have, or will have. `unbound_vfs` have no driver. `unreadable` says why its MIG
    instances are not known. `inactive` are the mdevs that are defined on it or its VFs, and do not
    exist now. `defined` has the UUID of every defined mdev. `size_mode` is None if it is not known.
    """

    card: Card
    passthrough_driver: str = "vfio-pci"
    max_vfs: int = 0
    vf_range: Container[int] = ()
    unbound_vfs: int = 0
    has_vgpu_driver: bool = False
    types: tuple[VgpuType, ...] = ()
    mig: Mig | None = None
    claims: tuple[Claim, ...] = ()
    guests_known: bool = False
    unreadable: str | None = None
    inactive: tuple[Vgpu, ...] = ()
    defined: frozenset[str | None] = frozenset()
    size_mode: SizeMode | None = None


@dataclass(frozen=True)
class Offered:
    """How Nova's settings hand a card out, which is all that a reboot leaves of its layout.

    `profiles` counts its VFs by profile, where the settings name one. 0 is as many as fit.
    `type_id` is the mdev type for the card's own address. `shape` is the one last rendered.
    """

    use: Use | None = None
    vfs: frozenset[str] = frozenset()
    profiles: Mapping[str, int] = field(default_factory=dict)
    type_id: str | None = None
    shape: str | None = None


@dataclass(frozen=True)
class CardPlan:
    """A card's steps, or else a `refusal`, which may pass as its driver starts if it is `early`.

    One that is `unnamed` is left alone, because neither a rule nor Nova's settings name it.
    One that `withdraws` has steps that take away something that Nova offers.
    """

    card: Card
    steps: tuple[Step, ...] = ()
    refusal: str | None = None
    early: bool = False
    unnamed: bool = False
    withdraws: bool = False
