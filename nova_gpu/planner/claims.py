"""A claim is anything that wants GPUs or has some that it could give up. A plan answers them."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field
from typing import Collection, Mapping, Sequence

from nova_gpu.planner.inventory import (
    SLACK_S,
    Amounts,
    ChangeableCard,
    Footprint,
    MeasuredDurations,
)


class Rank(enum.IntEnum):
    """Who goes first. Harvest servers are parked for any claim that ranks before the reserve."""

    RESERVATION = 5
    USER = 10  # Somebody waits for it, so even a server that has only just started is parked.
    SPARE = 20
    MOVE = 30  # A server that must leave its host.
    WAITING = 40  # In the waiting line.
    RESERVE = 80  # Kept free when it is free.
    HARVEST = 90  # Shared evenly between owners.


class Yields(enum.Enum):
    """How a claim that has slots gives them up. Deletion serves only its own owner's claims."""

    NEVER = enum.auto()
    BY_DELETION = enum.auto()
    BY_SHELVING = enum.auto()
    BY_MOVING = enum.auto()  # Live, and only to room that nobody wants.


class State(enum.Enum):
    WANTED = enum.auto()
    PARKED = enum.auto()  # It has run before, and goes ahead of its owner's new ones.
    COMING = enum.auto()  # It has been started. Without a host, Placement may not show it yet.
    RUNNING = enum.auto()
    NOTICED = enum.auto()
    LEAVING = enum.auto()


@dataclass(frozen=True)
class Reason:
    code: str
    text: str


NOT_NEEDED = Reason("not-needed", "its slot is no longer needed, or cannot be had now")


@dataclass(frozen=True)
class Claim:
    """A wish for `count` servers, or one server that `takes` some of a `host`.

    It has waited or run `since` then. Before `start` it is neither started nor parked, though
    room is made for it in time. At its `end` it yields. No more than `at_once` are started in one
    plan. The `reason` is recorded for whatever is done on its behalf.
    """

    id: str
    owner: str
    footprint: Footprint
    rank: Rank
    reason: Reason = field(default=Reason("", ""))
    count: int = 1
    since: float = 0
    start: float = 0
    end: float = math.inf
    at_once: int | None = None
    state: State = State.WANTED
    yields: Yields = Yields.NEVER
    host: str | None = None
    takes: Amounts = field(default_factory=dict)
    # The rest matters only to a claim that yields by shelving.
    notice_ends_at: float = math.inf
    park_s: float = 0  # How long it is likely to take to park.
    stopped: bool = False
    nearly_done: bool = False
    # Nova has refused its like, so it takes no running server's place for its owner's share.
    in_doubt: bool = False

    @property
    def is_lasting(self) -> bool:
        """Whether its servers have no end, and so must keep off the room that is reserved."""
        return self.rank not in (Rank.RESERVATION, Rank.HARVEST)


@dataclass(frozen=True)
class PlanSettings:
    """What the operator has set. `turn_s` is the longest that a parked server should wait."""

    notice_s: float = 60
    min_run_s: float = 600
    turn_s: float = 6 * 3600
    reserve_pct: float = 1

    def reclaim_s(self, durations: MeasuredDurations) -> float:
        """Return how long it takes to get a lent slot back."""
        return self.notice_s + durations.park_s + durations.change_s + SLACK_S


class Verb(enum.Enum):
    START = enum.auto()  # Boot or unshelve.
    NOTICE = enum.auto()
    LET_OFF = enum.auto()  # Withdraw the notice.
    SHELVE = enum.auto()
    DELETE = enum.auto()
    MOVE = enum.auto()


@dataclass(frozen=True)
class Action:
    """What to do for a claim. A start counts its servers by the host that has room, if known."""

    verb: Verb
    claim: Claim
    reason: Reason
    hosts: Mapping[str | None, int] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return sum(self.hosts.values())


@dataclass(frozen=True)
class Change:
    """A claim on a card: it is to take no more servers, and then this shape."""

    card: ChangeableCard
    shape: str
    reason: Reason


@dataclass(frozen=True)
class Plan:
    """`holds` keep harvest servers off part of a host. The `short` claims found too little free.

    A card that has been asked to change, and is not among the `changes`, is to stay as it is.
    """

    actions: Sequence[Action]
    holds: Mapping[str, Amounts]
    short: Collection[Claim]
    changes: Sequence[Change] = ()
