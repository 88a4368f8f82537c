"""Time Nova's real scheduler with and without the plugin, in one run.

The select_ figures are for whole calls, which is what a user gets, and the refresh_ figures are
the cost of the background refresh on top of those. The rest are for the filters and weighers
alone, where each of the plugin's requests is the first after a snapshot in which every host is new.
A request's ratio is the plugin's CPU time over stock Nova's, as the median of alternating requests.
"""

from nova_gpu.demo import loopback

loopback.confine()

from nova import monkey_patch

monkey_patch.patch(backend="threading")

import argparse
import contextlib
import dataclasses
import gc
import json
import logging
import statistics
import sys
import tempfile
import time
from pathlib import Path

from nova.scheduler import filters, weights

from benchmarks import scheduler_hosts as simulated
from benchmarks import scheduler_placement
from benchmarks.scheduler_hosts import CONF
from nova_gpu.cli.base import whole_number
from nova_gpu.placement.snapshot import Snapshot
from nova_gpu.scheduler.filter import GpuFilter

# The kind of host, and the number of GPUs asked for.
CASES = {"pci": ("pci", 1), "vgpu": ("vgpu", 1), "cpu_only": ("pci", 0), "sriov": ("sriov", 1)}


class Handlers:
    """The filters and weighers that Nova's configuration names, as its host manager loads them."""

    def __init__(self, read=None):
        options = CONF.filter_scheduler
        self._filter_handler = filters.HostFilterHandler()
        self._weight_handler = weights.HostWeightHandler()
        found = self._filter_handler.get_matching_classes(options.available_filters)
        named = {kind.__name__: kind for kind in found}
        self.plugin = GpuFilter(read) if "GpuFilter" in options.enabled_filters else None
        self._filters = [
            self.plugin if name == "GpuFilter" else named[name]()
            for name in options.enabled_filters
        ]
        found = self._weight_handler.get_matching_classes(options.weight_classes)
        self._weighers = [kind() for kind in found]

    def rank(self, states, spec):
        passed = self._filter_handler.get_filtered_objects(self._filters, states, spec)
        return [
            each.obj
            for each in self._weight_handler.get_weighed_objects(self._weighers, passed, spec)
        ]


@contextlib.contextmanager
def stock_settings():
    names = ("enabled_filters", "weight_classes")
    for name in names:
        kept = [each for each in CONF.filter_scheduler[name] if "gpu" not in each.lower()]
        CONF.set_override(name, kept, "filter_scheduler")
    yield
    for name in names:
        CONF.clear_override(name, "filter_scheduler")


def time_handlers(name, count, rounds):
    kind, cards = CASES[name]
    hosts = simulated.gpu_hosts(kind, count)
    nodes = [simulated.compute_node(host) for host in hosts]
    ours = Handlers(lambda: _changed(hosts))
    with stock_settings():
        stock = Handlers()
    _teach(ours, kind, hosts[:20], nodes)
    times = []
    for _ in range(rounds):
        ours.plugin._cache.get(600, fresh=True)
        spec = simulated.request(kind, cards)
        times.append(
            [_time(each, simulated.host_states(hosts, nodes, spec), spec) for each in (stock, ours)]
        )
    return {
        f"{name}_stock_ms": round(1000 * statistics.median(s for s, _ in times), 1),
        f"{name}_ratio": round(statistics.median(o / s for s, o in times), 2),
    }


def _changed(hosts):
    """A snapshot in which each host has a new heartbeat, so that no earlier rating is kept."""
    heartbeat = time.time() + 86400
    return Snapshot({host.uuid: dataclasses.replace(host, heartbeat=heartbeat) for host in hosts})


def _teach(handlers, kind, hosts, nodes):
    """Place a mix of flavors first, since a plugin that has learned nothing has less to weigh."""
    handlers.plugin._cache.get(600)
    for cards in (2, 4, 1, 1) if kind == "pci" else (1, 1, 1, 1):
        for weight in (0.5, 0.75, 1, 1.25):
            spec = simulated.request(kind, cards, weight)
            for best in handlers.rank(simulated.host_states(hosts, nodes, spec), spec)[:1]:
                best.on_claim(best)
    spec = simulated.request(kind)
    handlers.rank(simulated.host_states(hosts, nodes, spec), spec)


def _time(handlers, states, spec):
    gc.collect()
    began = time.process_time()
    ranked = handlers.rank(states, spec)
    spent = time.process_time() - began
    if len({state.uuid for state in ranked}) != len(states):
        raise RuntimeError("hosts that fit were filtered out, so the times would not compare")
    return spent


class _Complaints(logging.Handler):
    """A plugin that has fallen back to stock behaviour would look fast."""

    def emit(self, record):
        sys.exit(f"scheduler: the plugin complained: {self.format(record)}")


def main():
    parser = argparse.ArgumentParser(prog="tools/bench scheduler", description=__doc__)
    parser.add_argument("--hosts", type=whole_number(20, 100_000), default=1000)
    parser.add_argument(
        "--rounds", type=whole_number(1, 100), help="Default: 9, or 3 over 2,000 hosts."
    )
    parser.add_argument(
        "--placement-hosts",
        type=whole_number(0, 100_000),
        help="Hosts in real Placement; 0 for no such part. Default: --hosts, up to 1,000.",
    )
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    rounds = options.rounds or (9 if options.hosts <= 2000 else 3)
    in_placement = options.placement_hosts
    if in_placement is None:
        in_placement = min(options.hosts, 1000)
    simulated.configure_nova()
    for name, value in (("interval", 86400), ("max_age", 86400), ("wait", 600)):
        CONF.set_override(f"snapshot_{name}", value, "gpu_scheduler")
    logging.getLogger("nova_gpu").addHandler(_Complaints(logging.WARNING))
    result = {"hosts": options.hosts}
    for name in CASES:
        result.update(time_handlers(name, options.hosts, rounds))
        print(f"Filters and weighers, {name}: {result[f'{name}_ratio']}", file=sys.stderr)
    if in_placement:
        print("Timing whole calls and the refresh against Placement", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(prefix="nova-gpu-bench-") as folder:
            whole = scheduler_placement.measure(
                Path(folder), max(in_placement, 20), min(rounds, 5), stock_settings
            )
        result = {**whole, **result}
    lines = (f"{key:31} {value}" for key, value in result.items())
    print(json.dumps(result, indent=2) if options.json else "\n".join(lines))


if __name__ == "__main__":
    main()
