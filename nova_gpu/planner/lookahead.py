"""How many slots a pool is going to need, in time for harvest servers to leave them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Callable, Sequence

from nova_gpu.planner.claims import PlanSettings
from nova_gpu.planner.inventory import SLACK_S, MeasuredDurations
from nova_gpu.planner.pool_spec import PoolSpec
from nova_gpu.planner.timetable import DesktopsWanted

# How far back the recent rate looks, and how far ahead seats are counted.
_HISTORY_S = 3600
# The share of logins that may find no warm spare, while the rate is steady.
_MISSES = 0.003
# A rate is measured over each of these and the highest counts, so it rises fast and falls slowly.
_WINDOWS_S = (420, 1800)
_DAY_S, _RISE_S = 86400, 1200

# The timetable's demand, from a time until so many seconds later.
Timetable = Callable[[float, float], DesktopsWanted]
# The times of a pool's logins between two times, in order.
Logins = Callable[[float, float], Sequence[float]]


@dataclass(frozen=True)
class Readiness:
    """What a pool does beyond its settings, because its slots must first be taken back."""

    spares: int = 0
    lead_s: float = 0


def readiness(
    timetable: Timetable,
    logins: Logins,
    pace: MeasuredDurations,
    settings: PlanSettings,
    now: float,
) -> Readiness:
    """Return the spares and the lead that a pool needs while its slots are lent."""

    def unplanned(since: float, until: float) -> list[float]:
        """Return the times of the logins that the timetable did not expect.

        The newest is dropped, so that one login does not raise the rate.
        """
        found, seated = [], 0
        for at in logins(since, until):
            if seated < timetable(at, 0).seats:
                seated += 1
            else:
                found.append(at)
        return found[:-1]

    recent = unplanned(now - _HISTORY_S, now)
    rate = max(sum(math.exp((at - now) / w) for at in recent) / w for w in _WINDOWS_S)
    # No recent rate shows that the working day is about to begin, but yesterday's does.
    then = now - _DAY_S
    around = unplanned(then - _RISE_S, then + _RISE_S)
    rate += max(sum(1 if at > then else -1 for at in around), 0) / _RISE_S
    replace_s = settings.reclaim_s(pace) + pace.boot_s
    rounds = math.ceil(timetable(now, _HISTORY_S).seats / pace.parallel_boots)
    return Readiness(_stock(rate * replace_s), rounds * (pace.boot_s + SLACK_S))


def demand(
    spec: PoolSpec, timetable: Timetable, ready: Readiness, now: float, further_s: float = 0
) -> DesktopsWanted:
    """Return what a pool wants. Where the operator wants no spares, the rate adds none."""
    stated = timetable(now, max(spec.lead_minutes * 60, ready.lead_s) + further_s)
    return DesktopsWanted(stated.spares and max(stated.spares, ready.spares), stated.seats)


def _stock(mean: float) -> int:
    """The fewest spares that random logins, `mean` in the time to replace one, rarely use up."""
    if mean > 100:
        return math.ceil(mean + 3 * math.sqrt(mean))
    count, chance, used_up = 0, math.exp(-mean), 1.0
    while used_up > _MISSES:
        used_up -= chance
        count += 1
        chance *= mean / count
    return count
