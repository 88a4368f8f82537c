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
_DEVIATIONS = 2.75  # Of a normal distribution, for that share.
# The rate of logins is measured over the longer, unless it has plainly risen in the shorter.
_LONG_S, _SHORT_S = 1800, 420
# No recent rate shows that the working day is about to begin, but these earlier days do.
_EARLIER_S = (86400, 7 * 86400)

# The timetable's demand, from a time until so many seconds later.
Timetable = Callable[[float, float], DesktopsWanted]
# The times of a pool's logins or logouts between two times, in order.
Times = Callable[[float, float], Sequence[float]]


@dataclass(frozen=True)
class Readiness:
    """What a pool does beyond its settings, because its slots must first be taken back."""

    spares: int = 0
    lead_s: float = 0


def readiness(
    timetable: Timetable,
    logins: Times,
    logouts: Times,
    pace: MeasuredDurations,
    settings: PlanSettings,
    now: float,
) -> Readiness:
    """Return the spares and the lead that a pool needs while its slots are lent."""

    def unplanned(since: float, until: float) -> list[float]:
        """Return the times of the logins that the timetable did not expect.

        The newest is dropped, so that one login does not raise the rate.
        """
        found, seated, most = [], 0, timetable(since, until - since).seats
        for at in logins(since, until):
            if seated < most and seated < timetable(at, 0).seats:
                seated += 1
            else:
                found.append(at)
        return found[:-1]

    replace_s = settings.reclaim_s(pace) + pace.boot_s
    recent = unplanned(now - _HISTORY_S, now)
    coming = _rate(recent, now) * replace_s
    for then in (now - ago_s for ago_s in _EARLIER_S):
        around = unplanned(then - _HISTORY_S, then + replace_s)
        before = sum(at <= then for at in around)
        if not _is_more(before, len(recent)) and _is_more(len(around) - before, coming, 1):
            coming = len(around) - before
    # Logouts free slots without a park. A class that has just ended says nothing of the next.
    ended, half_s = logouts(now - _HISTORY_S, now), _HISTORY_S / 2
    earlier = sum(at < now - half_s for at in ended)
    going = min(min(earlier, len(ended) - earlier) / half_s * replace_s, coming)
    seats = timetable(now, _HISTORY_S + replace_s).seats
    boots_s = math.ceil(seats / pace.parallel_boots) * (pace.boot_s + SLACK_S)
    # A park's time is a mean, and for a class the slowest must be over too.
    return Readiness(_stock(coming, going), boots_s and boots_s + pace.park_s / 2)


def demand(
    spec: PoolSpec, timetable: Timetable, ready: Readiness, now: float, further_s: float = 0
) -> DesktopsWanted:
    """Return what a pool wants. Where the operator wants no spares, the rate adds none."""
    stated = timetable(now, max(spec.lead_minutes * 60, ready.lead_s) + further_s)
    return DesktopsWanted(stated.spares and max(stated.spares, ready.spares), stated.seats)


def _rate(times: Sequence[float], now: float) -> float:
    long, short = (sum(math.exp((at - now) / s) for at in times) for s in (_LONG_S, _SHORT_S))
    rate = long / _LONG_S / (1 - math.exp(-_HISTORY_S / _LONG_S))
    return short / _SHORT_S if _is_more(short, rate * _SHORT_S, 1) else rate


def _is_more(count: float, expected: float, deviations: float = 3) -> bool:
    """Return whether a count of random events is too high to be chance."""
    return count > expected + deviations * math.sqrt(expected + 1)


def _stock(coming: float, going: float) -> int:
    """The fewest spares that random logins rarely use up, in the time to replace one."""
    if coming > 5:
        return math.ceil(coming - going + _DEVIATIONS * math.sqrt(coming + going))
    count, chance, used_up = 0, math.exp(-coming), 1.0
    while used_up > _MISSES:
        used_up -= chance
        count += 1
        chance *= coming / count
    return count
