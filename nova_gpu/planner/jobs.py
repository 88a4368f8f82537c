"""Harvest servers, and what they and the desktops ask of the hosts."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Mapping, Sequence

# Keys of a server's metadata. The broker writes the first and the owner the second.
PARK_AT_KEY = "nova-gpu:park-at"
DONE_AT_KEY = "nova-gpu:done-at"

# For each kind of slot, these add up to all of them.
TERMS = ("ordinary", "desktops", "spares", "harvest", "reserve", "free")

# By the resource class of the host's own, or by the name that a footprint has for a card's slots.
Amounts = Mapping[str, int]


class Phase(str, enum.Enum):
    """Nothing resumes a `SHELVED` server: its owner shelved it, or had stopped it."""

    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    NOTICED = "noticed"
    PARKING = "parking"
    PARKED = "parked"
    RESUMING = "resuming"
    SHELVED = "shelved"
    FAILED = "failed"


@dataclass(frozen=True)
class JobSpec:
    """What a user submits. `user_data` is in base64, and networks are given by ID."""

    flavor: str
    image: str
    boot_volume_gb: int = 0
    networks: Sequence[str] = ()
    security_groups: Sequence[str] = ()
    key_name: str = ""
    user_data: str = ""


@dataclass(frozen=True, eq=False)
class Footprint:
    """What one server of a flavor takes. `cards` has, by host, the cards that it can use."""

    kind: str
    own: Amounts
    slots: int
    cards: Mapping[str, Sequence[str]]

    def room(self, host: str, free: Amounts) -> int:
        count = sum(free[card] for card in self.cards.get(host, ())) // self.slots
        for name, amount in self.own.items():
            if count > 0 and name in free:
                count = min(count, free[name] // amount)
        return max(count, 0)


@dataclass(frozen=True)
class Job:
    """A harvest server, or the wish for one. It has run or waited `since` then.

    It has no `host` until it holds a slot. Before `retry_at` it is neither parked nor started.
    One whose start is `in_doubt` takes no running server's place for its project's share.
    """

    id: str
    project: str
    phase: Phase
    since: float
    footprint: Footprint
    host: str | None = None
    takes: Amounts = field(default_factory=dict)
    volume_backed: bool = False
    stopped: bool = False
    can_shelve: bool = True
    nearly_done: bool = False
    retry_at: float = 0.0
    in_doubt: bool = False


@dataclass(frozen=True)
class SlotShortfall:
    """The slots that a pool lacks, most pressing first. The counts add up.

    Servers are parked for the users who are `waiting`, and for what is wanted `soon`. For what is
    wanted `later`, free slots are only kept from being lent.
    """

    pool: str
    footprint: Footprint
    waiting: int = 0
    soon: int = 0
    later: int = 0


@dataclass(frozen=True)
class HarvestSettings:
    """What the operator has set. `turn_s` is the longest that a parked server should wait."""

    notice_s: float = 60
    min_run_s: float = 600
    turn_s: float = 6 * 3600
    reserve_pct: float = 1


@dataclass(frozen=True)
class Reason:
    code: str
    text: str


@dataclass(frozen=True)
class HarvestPlan:
    """Jobs by ID. One that has notice and is no longer in `park` is let off."""

    park: Mapping[str, Reason]
    start: Mapping[str, Reason]
    holds: Mapping[str, Amounts]
