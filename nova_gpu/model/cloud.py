"""The cloud's GPU hosts, as Placement describes them."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Mapping

from nova_gpu.model.card import Hypervisor, Mode, RemoteFx
from nova_gpu.model.numa import NumaNode


class State(str, enum.Enum):
    OK = "ok"
    CORDONED = "cordoned"
    SICK = "sick"
    MISSING = "missing"
    UNUSABLE = "unusable"
    CHANGING = "changing"


@dataclass(frozen=True)
class Offer:
    """One kind of slot that Nova is configured to hand out from a card.

    `numa_policy` is that of its alias, where the alias sets one.
    """

    resource_class: str
    slots: int
    memory_mb: int | None = None
    profile: str | None = None
    alias: str | None = None
    numa_policy: str | None = None


@dataclass(frozen=True)
class Shape:
    """One thing that its host's layout file lets a card serve, and what Nova would then offer."""

    name: str
    mode: Mode
    offers: tuple[Offer, ...]


class ChangeStage(str, enum.Enum):
    ASKED = "asked"  # The card takes no new server, and its host waits for it to be empty.
    STARTED = "started"  # Only the host can end it now.
    FAILED = "failed"  # The card is as it was, or else cordoned.


@dataclass(frozen=True)
class ShapeChange:
    """A card's change to the `shape` of that name, which reached its stage at the time `since`."""

    shape: str
    stage: ChangeStage
    since: float
    reason: str = ""


@dataclass(frozen=True)
class CardFacts:
    """What the agent publishes about a card. `shape` names the one of its `shapes` that it has."""

    address: str
    model: str = ""
    vendor_id: str = ""
    product_id: str = ""
    mode: Mode = Mode.PASSTHROUGH
    memory_mb: int | None = None
    numa_node: int | None = None
    vf_span: int = 0
    offers: tuple[Offer, ...] = ()
    state: State = State.OK
    remotefx: RemoteFx | None = None
    # For people: the scheduler treats cards alike that differ only in these.
    faults: tuple[str, ...] = field(default=(), compare=False)
    cordon_reason: str | None = field(default=None, compare=False)
    shapes: tuple[Shape, ...] = field(default=(), compare=False)
    shape: str | None = field(default=None, compare=False)
    change: ShapeChange | None = field(default=None, compare=False)

    @property
    def is_ailing(self) -> bool:
        """Whether it is out of service for another reason than a change of its shape."""
        return self.state not in (State.OK, State.CHANGING)

    def offer(self, resource_class: str) -> Offer | None:
        return next((o for o in self.offers if o.resource_class == resource_class), None)


@dataclass(frozen=True)
class Provider:
    """A provider of Nova's that holds slots of one card."""

    uuid: str
    card: str
    resource_class: str
    capacity: int
    used: int
    traits: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Stock:
    """A compute node's own inventory of one class. The capacity includes overcommit."""

    capacity: int
    used: int = 0

    @property
    def free(self) -> int:
        return max(self.capacity - self.used, 0)


@dataclass(frozen=True)
class GpuHost:
    """One compute node. Cards are keyed by address and providers by UUID.

    `pooled_use` counts, by class, the slots in use that Nova keeps on the node and not on a card.
    `stock` and `traits` are those of the node's own provider. `left_over` are the mdev providers
    that Nova has kept although its settings do not name them; none is among `providers`.
    `numa_nodes` and `nova_release` are absent where the agent cannot see them.
    `changer_heartbeat` is when the service that changes its cards' shapes last reported.
    """

    uuid: str
    name: str
    hypervisor: Hypervisor = Hypervisor.KVM
    heartbeat: float = 0.0
    cards: Mapping[str, CardFacts] = field(default_factory=dict)
    providers: Mapping[str, Provider] = field(default_factory=dict)
    pooled_use: Mapping[str, int] = field(default_factory=dict)
    stock: Mapping[str, Stock] = field(default_factory=dict)
    traits: frozenset[str] = frozenset()
    lacks_cpu_controller: bool = False
    left_over: Mapping[str, Provider] = field(default_factory=dict)
    numa_nodes: tuple[NumaNode, ...] = ()
    nova_release: int | None = None
    changer_heartbeat: float = 0.0

    @property
    def all_providers(self) -> list[Provider]:
        """Every provider on which a server may hold a slot, the left-over ones too."""
        return [*self.providers.values(), *self.left_over.values()]

    def providers_of(self, address: str, resource_class: str) -> list[Provider]:
        return [
            provider
            for provider in self.providers.values()
            if provider.card == address and provider.resource_class == resource_class
        ]
