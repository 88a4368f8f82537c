"""Turn a trace and a seed into the hosts and the order of events, the same for every policy."""

from __future__ import annotations

import random
from collections import Counter
from dataclasses import dataclass, field
from typing import Mapping, Sequence

from nova_gpu.errors import TraceError
from nova_gpu.packing.sizes import HostCapacity, RequestSize
from nova_gpu.simulator.trace import Trace

VARIANTS = ("paper", "profiles", "fixed-profiles")
PAPER_LOAD = 1.3
STEADY_LOAD = 1.0

# How many vGPUs a card holds under NVIDIA's profiles, such as a T4's 1Q, 2Q, 4Q, 8Q and 16Q.
_PROFILES = (16, 8, 4, 2, 1)
_TURNOVERS = 2
_MOST_TASKS = 2_000_000


@dataclass(frozen=True)
class Workload:
    """`leaving` gives, by the position of a task, the tasks that leave just before it arrives."""

    hosts: Sequence[HostCapacity]
    tasks: Sequence[RequestSize]
    leaving: Mapping[int, Sequence[int]] = field(default_factory=dict)
    retyping: bool = False


def build(trace: Trace, variant: str, seed: int, load: float | None = None) -> Workload:
    """`load` is the demand for GPUs, as a part of their number."""
    generator = random.Random(seed)
    hosts = generator.sample(list(trace.hosts), len(trace.hosts))
    if variant == "paper":
        return Workload(hosts, _tasks(trace.tasks, trace.gpus * (load or PAPER_LOAD), generator))
    demand = trace.gpus * (load or STEADY_LOAD)
    listed = [_as_profile(task) for task in trace.tasks]
    tasks = _tasks(listed, demand * _TURNOVERS, generator)
    leaving = _departures(tasks, demand, generator)
    if variant == "profiles":
        return Workload([_sliced(host, 1) for host in hosts], tasks, leaving, retyping=True)
    return Workload(_laid_out(hosts, listed), tasks, leaving)


def draw(listed: Sequence[RequestSize], gpus: float, generator: random.Random) -> list[RequestSize]:
    """Tasks drawn with replacement, for as long as they ask for no more than `gpus`."""
    if gpus * len(listed) > _MOST_TASKS * sum(task.gpus for task in listed):
        raise TraceError(f"filling these hosts would take over {_MOST_TASKS} of these tasks")
    drawn: list[RequestSize] = []
    while True:
        task = generator.choice(listed)
        gpus -= task.gpus
        if gpus < -1e-9:
            return drawn
        drawn.append(task)


def _tasks(
    listed: Sequence[RequestSize], gpus: float, generator: random.Random
) -> list[RequestSize]:
    tasks = generator.sample(list(listed), len(listed))
    spare = gpus - sum(task.gpus for task in tasks)
    if spare >= 0:
        return tasks + draw(listed, spare, generator)
    while tasks and spare < -1e-9:
        spare += tasks.pop().gpus
    return tasks


def _as_profile(task: RequestSize) -> RequestSize:
    if not task.cards:
        return task
    slots = next(n for n in _PROFILES if task.slots * n <= task.card_slots)
    return task._replace(slots=1, card_slots=slots)


def _departures(
    tasks: Sequence[RequestSize], demand: float, generator: random.Random
) -> dict[int, list[int]]:
    """Tasks leave at random to hold demand steady, refused ones too, so no policy can affect it."""
    leaving: dict[int, list[int]] = {}
    present: list[int] = []
    for index, task in enumerate(tasks):
        demand -= task.gpus
        while demand < 0 and present:
            gone = present.pop(generator.randrange(len(present)))
            demand += tasks[gone].gpus
            leaving.setdefault(index, []).append(gone)
        present.append(index)
    return leaving


def _sliced(host: HostCapacity, slots: int) -> HostCapacity:
    return host._replace(cards=tuple(x._replace(slots=slots, free=slots) for x in host.cards))


def _laid_out(hosts: Sequence[HostCapacity], tasks: Sequence[RequestSize]) -> list[HostCapacity]:
    """As an operator who knew the demand would: each profile's part of it, on the small hosts."""
    demand: Counter[int] = Counter()
    for task in tasks:
        demand[task.card_slots] += task.cards * _PROFILES[0] // task.card_slots
    gpus, total = sum(len(host.cards) for host in hosts), sum(demand.values())
    owed = {slots: gpus * demand[slots] / total for slots in _PROFILES[:-1]}
    laid_out = list(hosts)
    for index in sorted(range(len(hosts)), key=lambda index: len(hosts[index].cards)):
        slots = max(owed, key=owed.__getitem__)
        if owed[slots] > 0:
            owed[slots] -= len(hosts[index].cards)
        else:
            slots = 1
        laid_out[index] = _sliced(hosts[index], slots)
    return laid_out
