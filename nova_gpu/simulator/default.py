"""The scheduler's own policy: its learner, its choice of card and its cost of a host."""

from __future__ import annotations

from typing import Any, Dict, Tuple

from nova_gpu.model.request import Policy
from nova_gpu.packing.costs import HostScorer
from nova_gpu.packing.pricing import Learner, PackingWeights
from nova_gpu.packing.sizes import HostCapacity, RequestSize
from nova_gpu.simulator.cluster import Cluster, Place, take_of
from nova_gpu.simulator.ranking import Ranking, Verdict

# A host, and its best cards for each size of task, which do not depend on CPUs or RAM.
_View = Tuple[HostScorer, Dict[Any, Any]]


class Default:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._learner = Learner()
        self._reprice(self._learner.prices)

    def place(self, task: RequestSize) -> Place | None:
        prices = self._learner.current(lambda: self._cluster.rooms)
        if prices is not self._prices:
            self._reprice(prices)
        best = self._ranking.best(task)
        if not best:
            return None
        self._learner.observe(task)
        return Place(*_roomiest(best, self._cluster.rooms))

    def _reprice(self, prices: PackingWeights) -> None:
        self._prices = prices
        self._ranking: Ranking[_View] = Ranking(
            self._cluster, lambda room: (HostScorer(room, prices), {}), self._judge
        )

    def _judge(self, view: _View, task: RequestSize) -> Verdict:
        scorer, picked = view
        if not task.cards:
            return scorer.loss((), task.cpus, task.ram_mb), ()
        size = task[2:]
        if size not in picked:
            room = scorer.room
            takes = [(c, take_of(room, c, task)) for c in self._cluster.choices(room, task)]
            if len(takes) > 1:
                takes.sort(key=lambda pair: scorer.card_cost(Policy.PACK, pair[1]))
            picked[size] = takes[0] if takes else None
        if picked[size] is None:
            return None
        cards, take = picked[size]
        return scorer.cost(Policy.PACK, take, task.cpus, task.ram_mb), cards


def _roomiest(
    tied: list[tuple[int, tuple[int, ...]]], rooms: list[HostCapacity]
) -> tuple[int, tuple[int, ...]]:
    """The scheduler leaves ties to Nova, whose CPU and RAM weighers choose about like this."""
    cpus = max(rooms[host].cpus for host, _ in tied) or 1
    ram_mb = max(rooms[host].ram_mb for host, _ in tied) or 1
    return max(tied, key=lambda pair: rooms[pair[0]].cpus / cpus + rooms[pair[0]].ram_mb / ram_mb)
