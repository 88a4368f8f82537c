"""How many slots a pool is going to need, in time for harvest servers to leave them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Callable, Sequence

from nova_gpu.planner import pool_rules
from nova_gpu.planner.jobs import Footprint, HarvestSettings, SlotShortfall
from nova_gpu.planner.pool_rules import PoolCounts
from nova_gpu.planner.pool_spec import PoolSpec
from nova_gpu.planner.timetable import DesktopsWanted

# How far back the recent rate looks, and how far ahead seats are counted.
_HISTORY_S = 3600
# The share of logins that may find no warm spare, while the rate is steady.
_MISSES = 0.003
# A rate is measured over each of these and the highest counts, so it rises fast and falls slowly.
_WINDOWS_S = (420, 1800)
_DAY_S, _RISE_S = 86400, 1200
# For the passes of the broker that lie between the steps.
_SLACK_S = 30

# The timetable's demand, from a time until so many seconds later.
Timetable = Callable[[float, float], DesktopsWanted]
# The times of a pool's logins between two times, in order.
Logins = Callable[[float, float], Sequence[float]]


@dataclass(frozen=True)
class MeasuredDurations:
    """How long things have been taking. The defaults hold until they have been measured."""

    park_s: float = 120
    boot_s: float = 120
    parallel_boots: int = 10


@dataclass(frozen=True)
class Readiness:
    """What a pool does beyond its settings, because its slots must first be taken back."""

    spares: int = 0
    lead_s: float = 0


def remeasured(known_s: float | None, took_s: float) -> float:
    """It leans to the slow side: early costs a few idle minutes, and late keeps a class waiting."""
    if known_s is None:
        return took_s
    return known_s + (took_s - known_s) * (0.5 if took_s > known_s else 0.1)


def readiness(
    timetable: Timetable,
    logins: Logins,
    pace: MeasuredDurations,
    terms: HarvestSettings,
    now: float,
) -> Readiness:
    def unplanned(since: float, until: float) -> list[float]:
        """Less those that the timetable had seats for, and the last, as one login is no trend."""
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
    replace_s = terms.notice_s + pace.park_s + pace.boot_s + _SLACK_S
    rounds = math.ceil(timetable(now, _HISTORY_S).seats / pace.parallel_boots)
    return Readiness(_stock(rate * replace_s), rounds * (pace.boot_s + _SLACK_S))


def demand(
    spec: PoolSpec, timetable: Timetable, ready: Readiness, now: float, further_s: float = 0
) -> DesktopsWanted:
    """Where the operator wants no spares, there are none whatever the rate."""
    stated = timetable(now, max(spec.lead_minutes * 60, ready.lead_s) + further_s)
    return DesktopsWanted(stated.spares and max(stated.spares, ready.spares), stated.seats)


def need(
    spec: PoolSpec,
    footprint: Footprint,
    census: PoolCounts,
    demand_in: Callable[[float], DesktopsWanted],
    pace: MeasuredDurations,
    terms: HarvestSettings,
) -> SlotShortfall:
    """`demand_in` gives the most that the pool will want within so many seconds."""

    def lacking(ahead_s: float) -> int:
        wanted = pool_rules.spares_wanted(spec, demand_in(ahead_s), census)
        return max(wanted - census.spares, 0)

    free_in_s = terms.notice_s + pace.park_s + _SLACK_S
    soon = lacking(free_in_s)
    # A server that is started now must have had its least run by the time it is parked again.
    later = lacking(free_in_s + pace.boot_s + terms.min_run_s)
    queued = min(max(census.queued - census.spares, 0), soon)
    waking = min(census.waking, max(spec.maximum - census.in_use - census.spares, 0))
    return SlotShortfall(spec.name, footprint, queued + waking, soon - queued, later - soon)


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
