"""What is wrong with a card, and who is on it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping

from nova_gpu.model.card import Card
from nova_gpu.model.cloud import State
from nova_gpu.model.reading import Reading


@dataclass(frozen=True)
class Fault:
    """A fault of a card. `boot` names the run of the host's kernel in which it was last seen."""

    code: str
    since: float
    boot: str = ""


@dataclass(frozen=True)
class Streak:
    """The first and the latest of unbroken readings that agree."""

    first: float
    last: float


@dataclass(frozen=True)
class Health:
    """A card's faults. `accepted_errors` counts its uncorrected errors at its last recovery."""

    faults: tuple[Fault, ...] = ()
    uuid: str | None = None
    accepted_errors: float = 0
    was_cleared: bool = False
    hot: Streak | None = None
    well: Streak | None = None

    @property
    def codes(self) -> tuple[str, ...]:
        return tuple(sorted(fault.code for fault in self.faults))


@dataclass(frozen=True)
class Server:
    """A server on a card. Placement knows its ID and project, and a hypervisor its `guest` name."""

    id: str | None = None
    project: str | None = None
    guest: str | None = None


@dataclass(frozen=True)
class Standing:
    """What Placement says of a card. `servers` is None where it does not track the card's use."""

    faults: tuple[str, ...] = ()
    sick_by_hand: bool = False
    cordoned: bool = False
    reason: str | None = None
    servers: tuple[Server, ...] | None = None
    changing: bool = False


@dataclass(frozen=True)
class CardStatus:
    """All that is known of one card. `xids` counts its Xids by number."""

    host: str
    reading: Reading
    card: Card | None = None
    health: Health = Health()
    standing: Standing | None = None
    servers: tuple[Server, ...] = ()
    xids: Mapping[int, int] = field(default_factory=dict)
    passthrough: bool = False
    measurable: bool = False
    missing: bool = False

    @property
    def address(self) -> str:
        return self.reading.address

    @property
    def model(self) -> str:
        return self.card.model if self.card else self.reading.model or "unknown"

    @property
    def sick(self) -> bool:
        return bool(self.health.faults or (self.standing and self.standing.sick_by_hand))

    @property
    def state(self) -> State:
        if self.missing:
            return State.MISSING
        if self.card and self.card.unusable:
            return State.UNUSABLE
        if self.sick:
            return State.SICK
        if self.standing and self.standing.cordoned:
            return State.CORDONED
        return State.CHANGING if self.standing and self.standing.changing else State.OK

    @property
    def assigned(self) -> bool | None:
        """Whether a guest has the whole card, or None if there is no telling."""
        if not self.passthrough:
            return False
        if self.servers or self.reading.assigned:
            return True
        tracked = self.standing is not None and self.standing.servers is not None
        return False if tracked else self.reading.assigned
