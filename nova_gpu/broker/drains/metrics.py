"""The metrics of drains and gatherings."""

from __future__ import annotations

from collections import Counter
from typing import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from sqlalchemy.orm import Session

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.drain_tables import MovePhase
from nova_gpu.broker.drains.records import MOVES, in_force


def collect(session: Session, now: float) -> Iterator[Metric]:
    servers = GaugeMetricFamily(
        "nova_gpu_drain_servers", "The servers of a drain, by state.", labels=["host", "state"]
    )
    overdue = GaugeMetricFamily(
        "nova_gpu_drain_overdue", "1 if a drained host is not empty by its time.", labels=["host"]
    )
    for drain in (each for each in in_force(session) if each.flavor is None):
        counts = Counter(move.state for move in drain.moves)
        for phase in MovePhase:
            servers.add_metric([drain.host, phase.value], counts[phase.value])
        overdue.add_metric([drain.host], drain.is_overdue(now))
    moves = CounterMetricFamily(
        "nova_gpu_moves", "Moves of drains, gatherings and emptied cards.", labels=["way", "result"]
    )
    for way, results in figures.subjects(session, MOVES).items():
        for result, total in results.items():
            moves.add_metric([way, result], total)
    yield from (servers, overdue, moves)
