"""The fewest servers whose leaving makes room for another server."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import Any, Callable, Hashable, Iterator, Mapping, Sequence

from nova_gpu.planner.claims import Claim
from nova_gpu.planner.inventory import Amounts, Footprint

# On a host with very many sorts of server, settle for a set from which none can be left out.
_MOST_SETS = 2000


def without(free: Amounts, jobs: Sequence[Claim]) -> dict[str, int]:
    """Return what would be free if these servers left."""
    after = dict(free)
    for job in jobs:
        for name, amount in job.takes.items():
            if name in after:
                after[name] += amount
    return after


def choose(
    footprint: Footprint,
    wanted: int,
    free: Mapping[str, Amounts],
    candidates: Sequence[Claim],
    allowed: Callable[[Sequence[Claim]], bool] = lambda _: True,
) -> Sequence[Claim]:
    """Make room for at least one of the `wanted`, or return none. Earlier candidates go first."""
    by_host: dict[str, list[Claim]] = {}
    for job in candidates:
        if job.host is not None and job.host in footprint.cards:
            by_host.setdefault(job.host, []).append(job)
    if all(job.footprint.slots == footprint.slots for job in candidates):
        # The usual case, in which no set can do better than the first server that suffices.
        for job in (job for job in candidates if job.host in by_host):
            host = str(job.host)
            if footprint.room(host, without(free[host], [job])) and allowed([job]):
                return [job]
    place = {job.id: number for number, job in enumerate(candidates)}
    best: tuple[Any, Sequence[Claim]] | None = None
    for host, jobs in by_host.items():
        for victims in _smallest_sets(footprint, host, free[host], jobs, allowed):
            gained = min(footprint.room(host, without(free[host], victims)), wanted)
            slots = sum(job.footprint.slots for job in victims)
            rank = len(victims) / gained, slots / gained, max(place[job.id] for job in victims)
            if best is None or rank < best[0]:
                best = rank, victims
    return best[1] if best else ()


def _smallest_sets(
    footprint: Footprint,
    host: str,
    free: Amounts,
    jobs: Sequence[Claim],
    allowed: Callable[[Sequence[Claim]], bool],
) -> Iterator[Sequence[Claim]]:
    def suffices(victims: Sequence[Claim]) -> bool:
        return footprint.room(host, without(free, victims)) > 0

    if not suffices(jobs):
        return
    sorts: dict[Hashable, list[Claim]] = {}
    for job in jobs:
        slots = sum(job.takes.get(card, 0) for card in footprint.cards[host])
        own = tuple(job.takes.get(name, 0) for name in footprint.own)
        # Where slots must be together, it matters which card they are on.
        where = frozenset(job.takes) if footprint.together > 1 else None
        sorts.setdefault((slots, own, where, job.footprint.slots, job.owner), []).append(job)
    found = 0
    for tried, victims in enumerate(_sets(list(sorts.values()))):
        if tried >= _MOST_SETS or 0 < found < len(victims):
            break
        if victims and suffices(victims) and allowed(victims):
            found = len(victims)
            yield victims
    if not found:
        victims = list(jobs)
        for job in reversed(jobs):
            rest = [other for other in victims if other is not job]
            victims = rest if suffices(rest) else victims
        if victims and allowed(victims):
            yield victims


def _sets(sorts: Sequence[Sequence[Claim]]) -> Iterator[Sequence[Claim]]:
    """Smallest first. Of servers that free the same, only the first are worth trying.

    A mix that cannot be had is given as empty, so that it counts towards the caller's limit.
    """
    for size in range(1, sum(map(len, sorts)) + 1):
        for mix in itertools.combinations_with_replacement(range(len(sorts)), size):
            jobs = [job for sort, count in Counter(mix).items() for job in sorts[sort][:count]]
            yield jobs if len(jobs) == size else ()
