"""How many slots a pool is going to need, in time for harvest servers to leave them."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from typing import Callable, Iterable, Sequence

from nova_gpu.planner.claims import Claim, PlanSettings, Rank, State
from nova_gpu.planner.inventory import SLACK_S, MeasuredDurations
from nova_gpu.planner.pool_spec import PoolSpec
from nova_gpu.planner.timetable import DesktopsWanted

# How far back the recent rate looks, and how far ahead seats are counted.
_HISTORY_S = 3600
# The share of logins that may find no warm spare, while the rate is steady and no slot is free.
_MISSES = 0.01
_DEVIATIONS = 2.33  # Of a normal distribution, for that share.
# The rate of logins is measured over the longer, unless it has plainly risen in the shorter.
_LONG_S, _SHORT_S = 1800, 420
# Two counts of logins that differ by so many deviations come of different rates.
_CHANGE = 2.75
# A slot that is lent for less than this loses more by its park than it gains. So many deviations
# of the chance change in a pool's use within that time stay free, once they are free.
_WORTH_LENDING_S, _UNLENT = 1800, 0.6
# A rise that other days foretell is looked for so much further ahead, as it may come early.
_EARLY = 1.4
# No recent rate shows that the working day is about to begin, but these earlier days do.
_EARLIER_S = (7 * 86400, 86400)

# The timetable's demand, from a time until so many seconds later.
Timetable = Callable[[float, float], DesktopsWanted]
# The times of a pool's logins or logouts between two times, in order.
Times = Callable[[float, float], Sequence[float]]


@dataclass(frozen=True)
class Readiness:
    """What a pool does beyond its settings, because its slots must first be taken back."""

    spares: int = 0
    lead_s: float = 0
    unlent: int = 0
    early_s: float = 0  # The part of the lead in which slots may still be coming free.


def readiness(
    timetable: Timetable,
    logins: Times,
    logouts: Times,
    pace: MeasuredDurations,
    settings: PlanSettings,
    now: float,
) -> Readiness:
    """Return the spares, the lead and the free slots that a pool needs while its slots are lent."""

    def unplanned(at: float, ahead_s: float) -> list[float]:
        """Return the logins that the timetable did not expect, in seconds from that time.

        The newest is dropped, so that one login does not raise the rate.
        """
        since = at - _HISTORY_S
        found, seated, most = [], 0, timetable(since, _HISTORY_S + ahead_s).seats
        for login in logins(since, at + ahead_s):
            if seated < most and seated < timetable(login, 0).seats:
                seated += 1
            else:
                found.append(login - at)
        return found[:-1]

    usual_s = settings.reclaim_s(pace) + pace.boot_s
    recent = unplanned(now, 0)
    days = [unplanned(now - ago_s, max(_HISTORY_S, _EARLY * usual_s)) for ago_s in _EARLIER_S]
    ended = [at - now for at in logouts(now - _HISTORY_S, now)]

    def traffic(within_s: float) -> tuple[float, float]:
        coming = _logins_within(within_s, recent, days)
        return coming, min(_logouts_within(within_s, ended), coming)

    coming, going = traffic(usual_s)
    unlent = int(_UNLENT * math.sqrt((coming + going) * _WORTH_LENDING_S / usual_s))
    next_park_s = _next_park_s(pace, _stock(coming, going))
    spares = _stock(*traffic(usual_s - pace.park_s + next_park_s))
    seats = timetable(now, _HISTORY_S + usual_s).seats
    if not seats:
        return Readiness(spares, 0, unlent)
    boots_s = math.ceil(seats / pace.parallel_boots) * (pace.boot_s + SLACK_S)
    # A class needs the slots of slower servers too, though not of the slowest quarter.
    parks_s = pace.of_each_park_s or [0]
    slower_s = max(parks_s[len(parks_s) * 3 // 4] - pace.park_s, pace.park_s / 2)
    # Until a class's desktops boot, other pools take slots that were freed for it. There must then
    # be time to free those anew.
    lead_s = max(boots_s + slower_s, usual_s + slower_s / 2)
    return Readiness(spares, lead_s, unlent, lead_s - boots_s - slower_s)


def _next_park_s(pace: MeasuredDurations, spares: int) -> float:
    """Return the time to park for so many spares. The quickest servers are parked first.

    It is the usual time, unless plenty of the running servers are quicker, or hardly any.
    """
    parks_s = pace.of_each_park_s
    if spares < len(parks_s) and parks_s[spares] < pace.park_s:
        return parks_s[spares]
    return max([pace.park_s, *parks_s[:3]])


def of_each_park_s(claims: Iterable[Claim]) -> list[float]:
    """Return how long each running harvest server would take to park, the quickest first."""
    return sorted(c.park_s for c in claims if c.rank is Rank.HARVEST and c.state is State.RUNNING)


def demand(
    spec: PoolSpec, timetable: Timetable, ready: Readiness, now: float, further_s: float = 0
) -> DesktopsWanted:
    """Return what a pool wants. Where the operator wants no spares, the rate adds none."""
    ahead_s = max(ready.lead_s, ready.lead_s - ready.early_s + further_s)
    stated = timetable(now, max(spec.lead_minutes * 60 + further_s, ahead_s))
    return DesktopsWanted(stated.spares and max(stated.spares, ready.spares), stated.seats)


def _logins_within(ahead_s: float, recent: Sequence[float], days: list[list[float]]) -> float:
    """Return how many are to be expected, from today's and those around this time on other days.

    A day that was as busy as today steadies the estimate, which keeps chance from parking servers.
    One on which logins rose at this time foretells a rise. A busier one says nothing. A week
    ago comes first: if it was steady, as on a weekend, yesterday's rise is not expected.
    """
    today = _rate(recent) * ahead_s
    steady, rises = [today], []
    for times in filter(None, days):  # The pool may not have been open on a day with none.
        before = sum(at <= 0 for at in times)
        after = sum(0 < at <= _HISTORY_S for at in times)
        if _is_busier(before, len(recent)):
            continue
        if _is_busier(after, before):
            if not any(steady[1:]):
                rises.append(sum(0 < at <= _EARLY * ahead_s for at in times))
        elif not (_is_busier(len(recent), before) or _is_busier(before, after)):
            steady.append(after * ahead_s / _HISTORY_S)
    usual = statistics.fmean(steady)
    return max(today if _is_more(today, usual, 1) else usual, statistics.fmean(rises or [0]))


def _logouts_within(ahead_s: float, recent: Sequence[float]) -> float:
    """Logouts free slots without a park. A class that has just ended says nothing of the next."""
    half_s = _HISTORY_S / 2
    earlier = sum(at < -half_s for at in recent)
    fewer, more = sorted((earlier, len(recent) - earlier))
    return (fewer if _is_busier(more, fewer) else len(recent) / 2) * ahead_s / half_s


def _rate(recent: Sequence[float]) -> float:
    long, short = (sum(math.exp(at / s) for at in recent) for s in (_LONG_S, _SHORT_S))
    rate = long / _LONG_S / (1 - math.exp(-_HISTORY_S / _LONG_S))
    return short / _SHORT_S if _is_more(short, rate * _SHORT_S, 2.5) else rate


def _is_more(count: float, expected: float, deviations: float) -> bool:
    """Return whether a count of random events is too high to be chance."""
    return count > expected + deviations * math.sqrt(expected + 1)


def _is_busier(one: int, other: int) -> bool:
    """Return whether the first of two counts, each of them random, is higher than by chance."""
    return one - other > _CHANGE * math.sqrt(one + other + 1)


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
