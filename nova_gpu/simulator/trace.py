"""Read the hosts and tasks of a trace in the format of Alibaba's cluster-trace-gpu-v2023."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Sequence

from nova_gpu.errors import TraceError
from nova_gpu.model.model_names import slug
from nova_gpu.packing.sizes import CardCapacity, HostCapacity, RequestSize
from nova_gpu.simulator import table, totals
from nova_gpu.simulator.cluster import Cluster

MILLI = 1000

_NODE_NUMBERS = ("cpu_milli", "memory_mib", "gpu")
_TASK_NUMBERS = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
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
    node_table = table.read(nodes, _NODE_NUMBERS, ("sn", "model"))
    notes = [*node_table.notes, *totals.check(node_table.rows, _NODE_NUMBERS)]
    hosts = list(map(_host, node_table.rows))
    models = frozenset(load.kind for host in hosts for load in host.cards)
    if not models:
        raise TraceError(f"no host in {nodes} has a GPU")
    task_table = table.read(tasks, _TASK_NUMBERS, ("name", "gpu_spec"))
    notes += [*task_table.notes, *totals.check(task_table.rows, _TASK_NUMBERS)]
    shapes = [_task(row, models) for row in task_table.rows]
    if not any(shape.cards for shape in shapes):
        raise TraceError(f"no task in {tasks} asks for a GPU")
    named = frozenset().union(*(_models(row.text("gpu_spec")) for row in task_table.rows))
    _refuse_misnamed_column(node_table, "model", named)
    _refuse_misnamed_column(task_table, "gpu_spec", models)
    listed = ", ".join(sorted(models - {""})) or "none"
    has = f"the column model of {nodes} has {listed}"
    if not any(shape.kinds & models for shape in shapes):
        raise TraceError(f"no gpu_spec in {tasks} names a model of any host; {has}")
    if named:
        pairs = zip(node_table.rows, hosts)
        unnamed = [row for row, host in pairs if host.cards and not host.cards[0].kind]
        notes += table.tell(unnamed, "it has no model, so no task with a gpu_spec can use it")
    return Trace(hosts, shapes, [*notes, *_notes_on_tasks(task_table.rows, shapes, hosts, has)])


def _refuse_misnamed_column(found: table.Table, column: str, models: frozenset[str]) -> None:
    """Raise if the table lacks this column, and another of its columns is mostly these models."""
    if not any(row.text(column) for row in found.rows):
        for name in found.unread:
            filled = [row for row in found.rows if row.text(name)]
            naming = [row for row in filled if _models(row.text(name)) & models]
            if 2 * len(naming) > len(filled):
                raise naming[0].error(
                    f"the column {name} names a model, which is read only from a column "
                    f"called {column}; rename it, or delete it"
                )


def _notes_on_tasks(
    rows: Sequence[table.Row], tasks: Sequence[RequestSize], hosts: Sequence[HostCapacity], has: str
) -> list[str]:
    """Return a note for each reason why tasks can never be placed, or say more than counts."""
    empty = Cluster(list(set(hosts)))
    models = {card.kind for host in empty.rooms for card in host.cards}
    fitting = {task for task in set(tasks) if any(empty.fits(host, task) for host in empty.rooms)}
    remarks: dict[str, list[table.Row]] = defaultdict(list)
    for row, task in zip(rows, tasks):
        if task.cards and not task.kinds & models:
            remark = f"it can never be placed, since its gpu_spec names no host's model; {has}"
        elif task not in fitting:
            remark = "it can never be placed, since it is larger than any host that it may use"
        elif task.kinds - models:
            remark = f"one of the models in its gpu_spec is no host's; {has}"
        elif not task.cards and row.text("gpu_spec"):
            remark = "its gpu_spec has no effect, since num_gpu is 0"
        else:
            continue
        remarks[remark].append(row)
    return [note for remark, found in remarks.items() for note in table.tell(found, remark)]


def _model(name: str) -> str:
    """Return the same for `Tesla T4` as for `t4`."""
    return slug(name) or name.strip()


def _models(spec: str) -> frozenset[str]:
    return frozenset(map(_model, re.split("[|,;]", spec))) - {""}


def _host(row: table.Row) -> HostCapacity:
    cpus, ram_mb = row.number("cpu_milli", _MOST), row.number("memory_mib", _MOST)
    card = CardCapacity(MILLI, MILLI, kind=_model(row.text("model")))
    return HostCapacity((card,) * row.number("gpu", _MOST_CARDS), cpus, ram_mb, cpus, ram_mb)


def _task(row: table.Row, models: frozenset[str]) -> RequestSize:
    cpus, ram_mb = row.number("cpu_milli", _MOST), row.number("memory_mib", _MOST)
    cards = row.number("num_gpu", _MOST_CARDS)
    share = row.number("gpu_milli", MILLI) if cards or row.text("gpu_milli") else 0
    if bool(cards) != bool(share):
        raise row.error(f"num_gpu is {cards} and gpu_milli is {share}; both or neither must be 0")
    if not cards:
        return RequestSize(cpus, ram_mb)
    return RequestSize(cpus, ram_mb, cards, share, MILLI, _models(row.text("gpu_spec")) or models)
