"""When an operator's rules end a server, and the claim of a server that has an end."""

from __future__ import annotations

import math
from typing import Iterable, NamedTuple, Protocol

from nova_gpu.planner.claims import Claim, Rank, Reason, State, Yields
from nova_gpu.planner.inventory import Amounts, Footprint

RESERVATION, TIME, IDLE = "reservation", "time", "idle"
REASONS = {
    RESERVATION: "its reservation ends",
    TIME: "it has had its GPU for as long as the cloud's limit allows",
    IDLE: "its GPU has been idle for longer than the cloud's limit",
}
# Notice is given this much early, so that the time between plans does not put the end off.
_EARLY_S = 120
_LATE_NOTICE_S = 600


class Rule(Protocol):
    @property
    def max_hours(self) -> float | None: ...
    @property
    def idle_hours(self) -> float | None: ...
    @property
    def warning_hours(self) -> float: ...
    @property
    def created_at(self) -> float: ...


class End(NamedTuple):
    at: float
    cause: str
    notice_s: float

    @property
    def notice_at(self) -> float:
        return self.at - self.notice_s - _EARLY_S

    def shelve_at(self, noticed_at: float) -> float:
        """A late notice puts the end off, but a reservation's only so far that the next is kept."""
        most_s = _LATE_NOTICE_S if self.cause == RESERVATION else math.inf
        return max(self.at, noticed_at + min(self.notice_s, most_s))


def end_under(rules: Iterable[Rule], since: float, idle_s: float | None, now: float) -> End | None:
    """Return the first end of a server that has held its GPU `since` then.

    A rule counts time only from when it was made. Where `idle_s` is not known, it is not idle.
    """
    ends = []
    for rule in rules:
        notice_s = rule.warning_hours * 3600
        if rule.max_hours is not None:
            ends.append(End(max(since, rule.created_at) + rule.max_hours * 3600, TIME, notice_s))
        if rule.idle_hours is not None and idle_s is not None and idle_s >= rule.idle_hours * 3600:
            ends.append(End(now - idle_s + rule.idle_hours * 3600 + notice_s, IDLE, notice_s))
    return min(ends, key=lambda end: (end.notice_at > now, end.at), default=None)


def claim_of(
    server_id: str,
    footprint: Footprint,
    state: State,
    end: End | None,
    park_at: float | None,
    host: str | None = None,
    takes: Amounts | None = None,
) -> Claim:
    """Only while it is leaving does the plan count on its room, since its end may be put off."""
    cause = end.cause if end else ""
    return Claim(
        server_id,
        "",
        footprint,
        Rank.RESERVATION if cause == RESERVATION else Rank.WAITING,
        Reason(cause, REASONS.get(cause, "")),
        end=end.notice_at if end else math.inf,
        state=state,
        yields=Yields.BY_SHELVING,
        host=host if state is State.LEAVING else None,
        takes=takes or {},
        notice_ends_at=math.inf if park_at is None else park_at,
    )
