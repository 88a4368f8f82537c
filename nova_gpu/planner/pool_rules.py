"""How many desktops a pool should boot or give up, and when a loan ends."""

from __future__ import annotations

from dataclasses import dataclass

from nova_gpu.planner.pool_spec import PoolSpec
from nova_gpu.planner.timetable import DesktopsWanted

FIRST_RETRY_S = 10
LONGEST_RETRY_S = 900


@dataclass(frozen=True)
class PoolCounts:
    """`in_use` have a user and hold a GPU. `spares`, ready or not, have no user yet.

    The `queued` wait for a spare, and the `waking` for room for their own shelved desktop.
    """

    in_use: int = 0
    spares: int = 0
    queued: int = 0
    waking: int = 0


def spares_wanted(spec: PoolSpec, demand: DesktopsWanted, census: PoolCounts) -> int:
    """Return the spares to keep, with those for the queue. Shelved desktops keep their place."""
    users = census.in_use + census.waking
    wanted = census.queued + demand.spares_beside(users + census.queued)
    return max(min(wanted, spec.maximum - users), 0)


def boots_allowed(parallel_boots: int, booting: int, unready: int, has_failed: bool) -> int:
    """Return how many more spares may boot. After a failure, one shows whether it is over."""
    return 1 - unready if has_failed else parallel_boots - booting


def retry_after_s(failures: int) -> float:
    return float(min(FIRST_RETRY_S * 2 ** min(max(failures - 1, 0), 16), LONGEST_RETRY_S))


def server_retry_after_s(failures: int) -> float:
    """Start with a longer wait: Nova's trouble with one server seldom passes in seconds."""
    return retry_after_s(failures + 3)


@dataclass(frozen=True)
class Deadline:
    """When a desktop is put to sleep. `reason` is `idle`, `loan-ended` or `pool-closed`."""

    at: float
    reason: str

    @property
    def warning(self) -> str:
        """A user who was warned of something else is warned anew."""
        return f"shelve: {self.reason}"


def deadline(spec: PoolSpec, ends_at: float | None, last_seen_at: float) -> Deadline | None:
    found = []
    if ends_at is not None:
        found.append(Deadline(ends_at, "loan-ended"))
    if spec.idle_minutes:
        found.append(Deadline(last_seen_at + spec.idle_minutes * 60, "idle"))
    return min(found, key=lambda each: each.at, default=None)


def earliest_action(spec: PoolSpec, due: Deadline, warned_at: float) -> float:
    """A user gets the whole warning even if the broker was down when it was due."""
    return max(due.at, warned_at + spec.warning_minutes * 60)
