"""Read the hosts and tasks of a trace in the format of Alibaba's cluster-trace-gpu-v2023."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Sequence

from nova_gpu.errors import TraceError
from nova_gpu.packing.sizes import CardCapacity, HostCapacity, RequestSize
from nova_gpu.simulator import table

MILLI = 1000

_MOST = 10**12
_MOST_CARDS = 64


@dataclass(frozen=True)
class Trace:
    hosts: Sequence[HostCapacity]
    tasks: Sequence[RequestSize]
    notes: Sequence[str] = field(default=(), compare=False)

    @property
    def gpus(self) -> int:
        return sum(len(host.cards) for host in self.hosts)


def read(nodes: Path, tasks: Path) -> Trace:
    hosts = [_host(row) for row in table.read(nodes, ("cpu_milli", "memory_mib", "gpu"))]
    models = frozenset(load.kind for host in hosts for load in host.cards)
    if not models:
        raise TraceError(f"no host in {nodes} has a GPU")
    rows = table.read(tasks, ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli"))
    shapes = [_task(row, models) for row in rows]
    if not any(shape.cards for shape in shapes):
        raise TraceError(f"no task in {tasks} asks for a GPU")
    if not any(shape.kinds & models for shape in shapes):
        raise TraceError(f"no gpu_spec in {tasks} names a model that {nodes} has")
    unplaceable = [row for row, s in zip(rows, shapes) if s.cards and not s.kinds & models]
    notes = [
        f"{len(unplaceable)} task(s) can never be placed, since they name no model that {nodes} "
        f"has in its column model; the first is on line {row.line} of {tasks}, and asks for "
        f"{row.text('gpu_spec')}"
        for row in unplaceable[:1]
    ]
    return Trace(hosts, shapes, notes)


def _host(row: table.Row) -> HostCapacity:
    cpus, ram_mb = row.number("cpu_milli", _MOST), row.number("memory_mib", _MOST)
    card = CardCapacity(MILLI, MILLI, kind=row.text("model").upper())
    return HostCapacity((card,) * row.number("gpu", _MOST_CARDS), cpus, ram_mb, cpus, ram_mb)


def _task(row: table.Row, models: frozenset[str]) -> RequestSize:
    cpus, ram_mb = row.number("cpu_milli", _MOST), row.number("memory_mib", _MOST)
    cards = row.number("num_gpu", _MOST_CARDS)
    share = row.number("gpu_milli", MILLI) if cards or row.text("gpu_milli") else 0
    if bool(cards) != bool(share):
        raise row.error(f"num_gpu is {cards} and gpu_milli is {share}; both or neither must be 0")
    if not cards:
        return RequestSize(cpus, ram_mb)
    wanted = frozenset(map(str.strip, re.split("[|,;]", row.text("gpu_spec").upper()))) - {""}
    return RequestSize(cpus, ram_mb, cards, share, MILLI, wanted or models)
