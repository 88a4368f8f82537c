"""Find a task's best host without judging again the hosts that have not changed."""

from __future__ import annotations

from typing import Any, Callable, Generic, Optional, Tuple, TypeVar

from nova_gpu.packing.sizes import HostCapacity, RequestSize
from nova_gpu.simulator.cluster import Cluster

View = TypeVar("View")
# The cost, and the cards that it is for; or None if the task does not fit.
Verdict = Optional[Tuple[Any, Tuple[int, ...]]]


class Ranking(Generic[View]):
    """`view` digests a host's state once, and `judge` must depend on that and the task alone.

    Hosts in the same state are judged together.
    """

    def __init__(
        self,
        cluster: Cluster,
        view: Callable[[HostCapacity], View],
        judge: Callable[[View, RequestSize], Verdict],
    ) -> None:
        self._cluster = cluster
        self._view = view
        self._judge = judge
        self._numbers: dict[HostCapacity, int] = {}
        self._states: list[tuple[int, int, View]] = []
        self._hosts: dict[int, set[int]] = {}
        self._state_of = [self._enter(host, room) for host, room in enumerate(cluster.rooms)]
        self._followed = len(cluster.changes)
        self._verdicts: dict[RequestSize, tuple[set[int], dict[int, Any], dict[int, Any]]] = {}

    def best(self, task: RequestSize) -> list[tuple[int, tuple[int, ...]]]:
        """The cheapest states, each as its first host and the cards, in the order of hosts."""
        self._follow()
        judged, costs, cards = self._verdicts.setdefault(task, (set(), {}, {}))
        for state in judged - self._hosts.keys():
            judged.remove(state)
            costs.pop(state, None)
        for state in self._hosts.keys() - judged:
            judged.add(state)
            cpus, ram_mb, view = self._states[state]
            if cpus >= task.cpus and ram_mb >= task.ram_mb:
                verdict = self._judge(view, task)
                if verdict is not None:
                    costs[state], cards[state] = verdict
        least = min(costs.values(), default=None)
        return sorted((min(self._hosts[s]), cards[s]) for s, cost in costs.items() if cost == least)

    def _follow(self) -> None:
        for host in self._cluster.changes[self._followed :]:
            before = self._state_of[host]
            self._hosts[before].remove(host)
            if not self._hosts[before]:
                del self._hosts[before]
            self._state_of[host] = self._enter(host, self._cluster.rooms[host])
        self._followed = len(self._cluster.changes)

    def _enter(self, host: int, room: HostCapacity) -> int:
        state = self._numbers.setdefault(room, len(self._states))
        if state == len(self._states):
            self._states.append((room.cpus, room.ram_mb, self._view(room)))
        self._hosts.setdefault(state, set()).add(host)
        return state
