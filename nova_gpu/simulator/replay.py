"""Run a workload under a policy, and sum up what happened."""

from __future__ import annotations

import random
import statistics
import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Callable, Sequence

from nova_gpu.errors import UsageError
from nova_gpu.packing.sizes import RequestSize
from nova_gpu.simulator import published
from nova_gpu.simulator.cluster import Cluster, Place, Placer
from nova_gpu.simulator.default import Default
from nova_gpu.simulator.workload import Workload

POLICIES = ("default", "fgd", "best-fit", "random", "stock-nova")
EARLY_LOAD_PCT = 90


@dataclass
class ReplayResult:
    """Counts are by the size of a task. Early tasks arrive below 90% load.

    `curve` holds the allocated percentage each time that arrivals pass another percent.
    """

    allocated_pct: float = 0.0
    refused_gpus: float = 0.0
    first_refusal_pct: float | None = None
    arrived: Counter[str] = field(default_factory=Counter)
    placed: Counter[str] = field(default_factory=Counter)
    arrived_early: Counter[str] = field(default_factory=Counter)
    placed_early: Counter[str] = field(default_factory=Counter)
    curve: list[float] = field(default_factory=list)


def placer_for(policy: str, cluster: Cluster, listed: Sequence[RequestSize], seed: int) -> Placer:
    """Only FGD is shown the `listed` tasks."""
    if policy == "default":
        return Default(cluster)
    if policy == "fgd":
        return published.Fgd(cluster, listed)
    if policy == "best-fit":
        return published.BestFit(cluster)
    if policy == "random":
        return published.Random(cluster, random.Random(f"placement {seed}"))
    try:
        # Nova's libraries warn of deprecations by the dozen as they load.
        with warnings.catch_warnings(record=True):
            from nova_gpu.simulator.stock import StockNova
    except ImportError as error:
        raise UsageError(
            f"stock-nova runs Nova's own weighers ({error}); install nova, or leave this policy out"
        ) from error
    return StockNova(cluster)


def run(workload: Workload, policy: str, seed: int) -> ReplayResult:
    cluster = Cluster(workload.hosts, workload.retyping)
    return replay(workload, cluster, placer_for(policy, cluster, workload.tasks, seed))


def replay(workload: Workload, cluster: Cluster, placer: Placer) -> ReplayResult:
    """The load is the demand of the tasks that have come and not left, refused ones included."""
    percent = sum(len(room.cards) for room in cluster.rooms) / 100
    allocated = load = sum(1 - x.free_share for room in cluster.rooms for x in room.cards)
    arrived = 0.0
    places: dict[int, Place] = {}
    outcome = ReplayResult()
    for index, task in enumerate(workload.tasks):
        for gone in workload.leaving.get(index, ()):
            load -= workload.tasks[gone].gpus
            if gone in places:
                cluster.remove(places.pop(gone), workload.tasks[gone])
                allocated -= workload.tasks[gone].gpus
        place = placer.place(task)
        size, early = size_of(task), load < EARLY_LOAD_PCT * percent
        outcome.arrived[size] += 1
        outcome.arrived_early[size] += early
        if place is not None:
            cluster.add(place, task)
            places[index] = place
            allocated += task.gpus
            outcome.placed[size] += 1
            outcome.placed_early[size] += early
        else:
            outcome.refused_gpus += task.gpus
            if outcome.first_refusal_pct is None:
                outcome.first_refusal_pct = load / percent
        load += task.gpus
        arrived += task.gpus
        while len(outcome.curve) <= arrived / percent:
            outcome.curve.append(allocated / percent)
    outcome.allocated_pct = allocated / percent
    return outcome


def size_of(task: RequestSize) -> str:
    if not task.cards:
        return "cpu-only"
    return "share" if task.slots < task.card_slots else f"{task.cards}-gpu"


def summary(policy: str, outcomes: Sequence[ReplayResult]) -> dict[str, Any]:
    """Means over seeds; acceptance is over the tasks of all seeds together."""
    refusals = [o.first_refusal_pct for o in outcomes if o.first_refusal_pct is not None]
    return {
        "policy": policy,
        "allocated_pct": round(statistics.mean(o.allocated_pct for o in outcomes), 2),
        "allocated_pct_stdev": round(statistics.pstdev(o.allocated_pct for o in outcomes), 2),
        "refused_gpus": round(statistics.mean(o.refused_gpus for o in outcomes), 1),
        "first_refusal_load_pct": round(statistics.mean(refusals), 1) if refusals else None,
        "accepted_pct": _accepted(outcomes, lambda o: (o.placed, o.arrived)),
        "accepted_before_90_pct": _accepted(outcomes, lambda o: (o.placed_early, o.arrived_early)),
    }


def _accepted(
    outcomes: Sequence[ReplayResult],
    counts: Callable[[ReplayResult], tuple[Counter[str], Counter[str]]],
) -> dict[str, float]:
    placed: Counter[str] = Counter()
    arrived: Counter[str] = Counter()
    for outcome in outcomes:
        placed += counts(outcome)[0]
        arrived += counts(outcome)[1]
    sizes = sorted(arrived, key=lambda size: (size[0].isdigit() and len(size), size))
    return {size: round(100 * placed[size] / arrived[size], 2) for size in sizes}
