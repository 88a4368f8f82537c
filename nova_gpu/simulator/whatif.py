"""Replay a cloud's own servers under a policy, and then go on with more of the same."""

from __future__ import annotations

import random
import statistics
from typing import Any, Sequence

from nova_gpu.packing.sizes import HostCapacity
from nova_gpu.simulator import replay, workload
from nova_gpu.simulator.cluster import Cluster
from nova_gpu.simulator.live import LiveCloud
from nova_gpu.simulator.workload import Workload

AS_IT_IS = "as-it-is"


def run(census: LiveCloud, policy: str, seed: int) -> tuple[dict[str, float], replay.ReplayResult]:
    """The state after today's servers, and the outcome of growth to the paper's load.

    `as-it-is` leaves the servers where they are, and grows under the default policy.
    """
    gpus = sum(len(room.cards) for room in census.empty)
    demand = sum(server.gpus for server in census.servers)
    more = workload.draw(census.servers, gpus * workload.PAPER_LOAD - demand, random.Random(seed))
    cluster = Cluster(census.now if policy == AS_IT_IS else census.empty)
    name = "default" if policy == AS_IT_IS else policy
    placer = replay.placer_for(name, cluster, census.servers, seed)
    today = replay.replay(
        Workload((), () if policy == AS_IT_IS else census.servers), cluster, placer
    )
    state: dict[str, float] = {
        "servers_refused": sum((today.arrived - today.placed).values()),
        "idle_hosts": sum(_idle(room) == len(room.cards) for room in cluster.rooms),
        "idle_cards": sum(map(_idle, cluster.rooms)),
    }
    return state, replay.replay(Workload((), more), cluster, placer)


def summary(
    policy: str, runs: Sequence[tuple[dict[str, float], replay.ReplayResult]]
) -> dict[str, Any]:
    states = {key: round(statistics.mean(s[key] for s, _ in runs), 1) for key in runs[0][0]}
    return {"policy": policy, **states, **replay.summary(policy, [each for _, each in runs])}


def _idle(room: HostCapacity) -> int:
    return sum(load.free == load.slots for load in room.cards)
