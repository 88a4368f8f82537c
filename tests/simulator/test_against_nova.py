"""The simulator's figures are those that Nova's real filters and weighers give with the plugin."""

import dataclasses
import itertools
import random
import time
from unittest import mock

import pytest
from nova import objects
from nova.scheduler import host_manager
from oslo_utils import timeutils

from nova_gpu.layout import settings
from nova_gpu.layout.novaconf import SchedulerSettings
from nova_gpu.layout.planning import plan_host
from nova_gpu.model.card import Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, Stock
from nova_gpu.model.layout import Layout
from nova_gpu.model.release import NovaTarget
from nova_gpu.placement.snapshot import Snapshot
from nova_gpu.scheduler import filter as gpu_filter
from nova_gpu.scheduler.settings import CONF
from nova_gpu.simulator import replay, workload
from nova_gpu.simulator.cluster import Cluster, Place
from tests.scheduler.rig import request
from tests.simulator.test_replay import openb

HOSTS = 80


@pytest.fixture
def generated_settings(tmp_path):
    layout = Layout(pci_in_placement=True)
    plan = plan_host(layout, (), "any", NovaTarget())
    text = settings.controller_files(layout, plan, SchedulerSettings())[settings.CONTROLLER_FILE]
    (tmp_path / "nova.conf").write_text(text + "[gpu_scheduler]\nsnapshot_interval = 0\n")
    CONF([], default_config_files=[str(tmp_path / "nova.conf")], default_config_dirs=[])
    yield
    CONF.clear()


class RealNova:
    """Nova's host manager decides. A card is a provider of 1,000 slots; CPUs are in milli."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._known = {}
        with mock.patch.multiple(
            host_manager.HostManager,
            refresh_cells_caches=mock.DEFAULT,
            _init_aggregates=mock.DEFAULT,
            _init_instance_info=mock.DEFAULT,
        ), mock.patch.object(gpu_filter._PlacementSource, "read", self._snapshot):
            self._manager = host_manager.HostManager()

    def place(self, task):
        spec = _spec(task)
        states = [
            _state(host, room, task)
            for host, room in enumerate(self._cluster.rooms)
            if self._cluster.fits(room, task._replace(kinds=frozenset(x.kind for x in room.cards)))
        ]
        passed = self._manager.get_filtered_hosts(states, spec) if states else []
        if not passed:
            return None
        best = self._manager.get_weighed_hosts(passed, spec)[0].obj
        best.consume_from_request(spec)
        providers = [key for key in best.allocation_candidates[0]["allocations"] if "/" in key]
        return Place(int(best.uuid), tuple(int(key.partition("/")[2]) for key in providers))

    def _snapshot(self):
        for pair in enumerate(self._cluster.rooms):
            if pair not in self._known:
                self._known[pair] = _gpu_host(*pair)
        return Snapshot(
            {str(pair[0]): self._known[pair] for pair in enumerate(self._cluster.rooms)}
        )


def _gpu_host(host, room):
    cards, providers = {}, {}
    for index, load in enumerate(room.cards):
        key = f"{host}/{index}"
        cards[key] = CardFacts(key, load.kind, mode=Mode.MDEV, offers=(Offer("VGPU", load.slots),))
        providers[key] = Provider(key, key, "VGPU", load.slots, load.slots - load.free)
    stock = {
        "VCPU": Stock(room.total_cpus, room.total_cpus - room.cpus),
        "MEMORY_MB": Stock(room.total_ram_mb, room.total_ram_mb - room.ram_mb),
    }
    found = GpuHost(str(host), str(host), heartbeat=time.time(), cards=cards, providers=providers)
    return dataclasses.replace(found, stock=stock)


def _spec(task):
    specs = {f"resources{n + 1}:VGPU": str(task.slots) for n in range(task.cards)}
    if task.cards:
        specs["gpu:model"] = ",".join(task.kinds)
    spec = request(specs, image=objects.ImageMeta(properties=objects.ImageMetaProps()))
    spec.flavor.vcpus, spec.flavor.memory_mb = task.cpus, task.ram_mb
    for name in ("ignore_hosts", "force_hosts", "force_nodes", "requested_destination"):
        setattr(spec, name, None)
    return spec


def _state(host, room, task):
    state = host_manager.HostState(str(host), str(host), "cell")
    state.uuid, state.hypervisor_type, state.hypervisor_version = str(host), "QEMU", 1
    state.service = {"disabled": False, "last_seen_up": timeutils.utcnow()}
    state.vcpus_total, state.vcpus_used = room.total_cpus, room.total_cpus - room.cpus
    state.free_ram_mb, state.cpu_allocation_ratio = room.ram_mb, 1.0
    free = [f"{host}/{index}" for index, load in enumerate(room.cards) if load.free >= task.slots]
    state.allocation_candidates = [
        {
            "allocations": {
                state.uuid: {"resources": {"VCPU": task.cpus, "MEMORY_MB": task.ram_mb}},
                **{key: {"resources": {"VGPU": task.slots}} for key in chosen},
            },
            "mappings": {str(n + 1): [key] for n, key in enumerate(chosen)},
        }
        for chosen in itertools.combinations(free, task.cards)
    ]
    return state


@pytest.mark.slow
@pytest.mark.parametrize("name", ["default", "gpuspec33"])
def test_a_scaled_down_trace_lands_where_the_simulator_does(generated_settings, caplog, name):
    whole = openb(name)
    scaled = dataclasses.replace(whole, hosts=random.Random(0).sample(whole.hosts, HOSTS))
    events = workload.build(scaled, "paper", 42)
    cluster = Cluster(events.hosts)
    real = replay.replay(events, cluster, RealNova(cluster)).allocated_pct
    simulated, stock = (replay.run(events, p, 42).allocated_pct for p in ("default", "stock-nova"))
    print(f"Nova with the plugin {real:.2f}, simulator {simulated:.2f}, stock Nova {stock:.2f}")
    assert real == pytest.approx(simulated, abs=0.3)
    assert real > stock + 1
    assert not [r for r in caplog.records if r.name.startswith("nova_gpu") and r.levelno > 20]
