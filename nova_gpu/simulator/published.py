"""The policies of "Beware of Fragmentation" (Weng et al., USENIX ATC 2023).

Scores are whole numbers up to 100 and ties go to the first host, as in Kubernetes. The published
results depend on both.
"""

from __future__ import annotations

import bisect
import math
import random
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Iterable, List, Tuple

from nova_gpu.packing.sizes import CardCapacity, HostCapacity, RequestSize
from nova_gpu.simulator.cluster import Cluster, Place, take_of
from nova_gpu.simulator.ranking import Ranking, Verdict

_TYPICAL_SHARE = 0.95


class Random:
    def __init__(self, cluster: Cluster, generator: random.Random) -> None:
        self._cluster = cluster
        self._random = generator

    def place(self, task: RequestSize) -> Place | None:
        rooms = self._cluster.rooms
        start = self._random.randrange(len(rooms))
        order: Iterable[int] = [start]
        if not self._cluster.fits(rooms[start], task):
            order = sorted(range(len(rooms)), key=lambda _: self._random.random())
        for host in order:
            if self._cluster.fits(rooms[host], task):
                cards = self._random.sample(self._cluster.eligible(rooms[host], task), task.cards)
                return Place(host, tuple(cards))
        return None


class BestFit:
    """The least CPU and GPU left, in equal parts of the largest host's; then the fullest card."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._most_cpus = max(room.total_cpus for room in cluster.rooms) or 1
        self._most_gpus = max(len(room.cards) for room in cluster.rooms) or 1
        self._ranking = Ranking(cluster, lambda room: (room, _free(room.cards)), self._judge)

    def place(self, task: RequestSize) -> Place | None:
        return next((Place(*best) for best in self._ranking.best(task)), None)

    def _judge(self, view: tuple[HostCapacity, float], task: RequestSize) -> Verdict:
        room, free = view
        cards = self._cluster.eligible(room, task)
        if len(cards) < task.cards:
            return None
        cards.sort(key=lambda index: room.cards[index].free_share)
        left = (room.cpus - task.cpus) / self._most_cpus + (free - task.gpus) / self._most_gpus
        return -int((1 - left / 2) * 100), tuple(cards[: task.cards])


class Fgd:
    """Fragmentation gradient descent. As published, it is told the whole task list in advance."""

    def __init__(self, cluster: Cluster, tasks: Iterable[RequestSize]) -> None:
        self._cluster = cluster
        typical = _typical(tasks)
        self._cpu_steps = sorted({shape.cpus for shape in typical})
        # For each size of GPU request, the frequency of those within each step of free CPUs.
        self._frequencies: dict[RequestSize, list[float]] = {}
        for shape, frequency in typical.items():
            if shape.cards:
                steps = len(self._cpu_steps) + 1
                row = self._frequencies.setdefault(shape._replace(cpus=0), [0.0] * steps)
                for step in range(self._cpu_steps.index(shape.cpus) + 1, steps):
                    row[step] += frequency
        self._uses: dict[tuple[CardCapacity, ...], _Use] = {}
        self._ranking = Ranking(cluster, self._view, self._judge)

    def place(self, task: RequestSize) -> Place | None:
        return next((Place(*best) for best in self._ranking.best(task)), None)

    def _view(self, room: HostCapacity) -> _FgdView:
        return _FgdView(room, self._fragmentation(self._use(room.cards), room.cpus))

    def _judge(self, view: _FgdView, task: RequestSize) -> Verdict:
        size = task[2:]
        if size not in view.outcomes:
            view.outcomes[size] = [
                (cards, self._use(_after(view.room, cards, task)))
                for cards in (self._cluster.choices(view.room, task) if task.cards else [()])
            ]
        best: Verdict = None
        for cards, use in view.outcomes[size]:
            growth = self._fragmentation(use, view.room.cpus - task.cpus) - view.fragmentation
            cost = -int(100 / (1 + math.exp(min(round(growth, 9), 100))))
            if best is None or cost < best[0]:
                best = cost, cards
        return best

    def _use(self, cards: Iterable[CardCapacity]) -> _Use:
        """The free GPUs, and for each typical size those that it could use."""
        key = tuple(sorted(CardCapacity(x.slots, x.free, 0, x.kind) for x in cards if x.free))
        if key not in self._uses:
            room, usable = HostCapacity(key, 0, 0, 0, 0), []
            for size, frequencies in self._frequencies.items():
                eligible = self._cluster.eligible(room, size)
                if len(eligible) >= size.cards:
                    usable.append((_free(key[index] for index in eligible), frequencies))
            self._uses[key] = _free(key), usable
        return self._uses[key]

    def _fragmentation(self, use: _Use, cpus: int) -> float:
        step = bisect.bisect_right(self._cpu_steps, cpus)
        unusable, usable = use
        for gpus, frequencies in usable:
            unusable -= gpus * frequencies[step]
        return unusable


_Use = Tuple[float, List[Tuple[float, List[float]]]]


@dataclass
class _FgdView:
    room: HostCapacity
    fragmentation: float
    outcomes: dict[Any, list[tuple[tuple[int, ...], _Use]]] = field(default_factory=dict)


def _typical(tasks: Iterable[RequestSize]) -> dict[RequestSize, float]:
    """The commonest shapes, with their frequencies. FGD takes no account of RAM."""
    counts = Counter(task._replace(ram_mb=0) for task in tasks)
    wanted, covered, typical = _TYPICAL_SHARE * sum(counts.values()), 0, {}
    for shape, count in counts.most_common():
        if covered < wanted:
            typical[shape] = count
            covered += count
    return {shape: count / covered for shape, count in typical.items()}


def _after(room: HostCapacity, cards: tuple[int, ...], task: RequestSize) -> list[CardCapacity]:
    loads = list(room.cards)
    for index, (load, slots) in zip(cards, take_of(room, cards, task)):
        loads[index] = CardCapacity(load.slots, load.free - slots, load.numa_node, load.kind)
    return loads


def _free(cards: Iterable[CardCapacity]) -> float:
    return sum(load.free_share for load in cards)
