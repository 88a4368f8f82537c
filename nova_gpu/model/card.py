"""What discovery finds on a host."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

# The most that one of NVIDIA's cards has.
MIG_SLICES = 7
MAX_VGPUS = 32


class Hypervisor(str, enum.Enum):
    KVM = "kvm"
    XEN = "xen"
    XENSERVER = "xenserver"
    HYPERV = "hyperv"

    @property
    def uses_libvirt(self) -> bool:
        return self in (Hypervisor.KVM, Hypervisor.XEN)


class Mode(str, enum.Enum):
    """How a card reaches a guest."""

    PASSTHROUGH = "passthrough"
    MDEV = "mdev"
    SRIOV_MDEV = "sriov-mdev"
    SRIOV = "sriov"
    VENDOR_VFIO = "vendor-vfio"
    XENSERVER_VGPU = "xenserver-vgpu"
    PARTITION = "partition"
    REMOTEFX = "remotefx"

    @property
    def is_pci(self) -> bool:
        """Whether a flavor asks for it through a PCI alias."""
        return self in (Mode.PASSTHROUGH, Mode.SRIOV, Mode.VENDOR_VFIO)


@dataclass(frozen=True)
class Profile:
    """A way to slice a card. The counts are for the whole card, never a sum over its VFs."""

    id: str
    name: str
    framebuffer_mb: int | None
    max_instances: int
    available: int
    mig_slices: int | None = None


@dataclass(frozen=True)
class Vgpu:
    """A slice that exists now, on the card itself or on one of its VFs."""

    profile_id: str
    parent: str
    uuid: str | None = None
    guest: str | None = None


@dataclass(frozen=True)
class VirtualFunction:
    address: str
    product_id: str
    creatable: tuple[str, ...] = ()


@dataclass(frozen=True)
class Companion:
    """Another function in a card's IOMMU group, which must leave the host with the card."""

    address: str
    kind: str
    driver: str | None = None


@dataclass(frozen=True)
class RemoteFx:
    """A card's RemoteFX memory. `max_monitors` pairs each supported resolution with its limit."""

    total_mb: int
    available_mb: int
    max_monitors: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Card:
    """One physical GPU. A board with four GPUs is four cards.

    `unusable` says why Nova cannot attach it as it is now, and what would change that.
    `other_names` are what tools call it beside `model`.
    """

    address: str
    vendor_id: str
    product_id: str
    model: str
    mode: Mode
    memory_mb: int | None = None
    numa_node: int | None = None
    driver: str | None = None
    iommu_group: int | None = None
    companions: tuple[Companion, ...] = ()
    profiles: tuple[Profile, ...] = ()
    vgpus: tuple[Vgpu, ...] = ()
    vfs: tuple[VirtualFunction, ...] = ()
    sriov_capable: bool = False
    host_console: bool = False
    guest: str | None = None
    group: str | None = None
    remotefx: RemoteFx | None = None
    unusable: str | None = None
    other_names: tuple[str, ...] = field(default=(), compare=False)

    def profile(self, profile_id: str) -> Profile | None:
        return next((p for p in self.profiles if p.id == profile_id), None)

    def live(self, profile_id: str) -> list[Vgpu]:
        return [vgpu for vgpu in self.vgpus if vgpu.profile_id == profile_id]

    def room_for(self, profile: Profile) -> int:
        """Return how many of this profile the card can hold beside other profiles' live vGPUs."""
        return len(self.live(profile.id)) + profile.available


def label(card: Card) -> str:
    return f"{card.address} ({card.model})"


@dataclass(frozen=True)
class Problem:
    """A device that could not be read."""

    device: str
    message: str


@dataclass(frozen=True)
class Host:
    """A host and its cards. `name` is Nova's for it. A pool may list a member that is down."""

    hypervisor: Hypervisor
    cards: tuple[Card, ...]
    problems: tuple[Problem, ...] = ()
    name: str | None = None
    reachable: bool = True

    @property
    def unreadable(self) -> set[str]:
        """The devices that could not be read, which must not be taken for missing."""
        return {problem.device for problem in self.problems}
