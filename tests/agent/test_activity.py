"""From a source's readings to the broker, through the agent and the real Placement."""

from types import SimpleNamespace

import pytest

from nova_gpu.agent.service import Agent
from nova_gpu.agent.watch import HealthWatch
from nova_gpu.broker.openstack.supply import Supply
from nova_gpu.demo.sysfs import T4
from nova_gpu.discovery import Source, load_driver
from nova_gpu.layout.novaconf import ComputeSettings, MdevType
from nova_gpu.model import reading as q
from nova_gpu.model.reading import Reading, Slice
from nova_gpu.placement import allocations
from nova_gpu.placement.activity import Activity
from nova_gpu.placement.snapshot import SnapshotReader
from tests.telemetry.rig import CARD, Given, monitor_of

SERVER = "11111111-2222-4333-8444-555555555555"


class Rig:
    def __init__(self, placement, sysfs):
        sysfs.mdev(CARD, T4)
        self.client, self.sysfs, self.now = placement.client, sysfs, 1_799_064_000.0
        node = placement.add_node("node")
        card = placement.add("node_pci_0000_3b_00_0", node, VGPU=4)
        held = {node: {"resources": {"VCPU": 1}}, card: {"resources": {"VGPU": 1}}}
        whose = {"consumer_generation": None, "project_id": "p", "user_id": "u"}
        self.client.put(f"/allocations/{SERVER}", {"allocations": held, **whose})
        self.source = Given()
        self.restart()

    def restart(self):
        self.watch = HealthWatch(monitor_of(self.source, clock=lambda: self.now), self.client)
        driver = load_driver("sysfs", Source(sysfs_root=self.sysfs.root))
        settings = ComputeSettings(mdev_types=(MdevType("nvidia-232"),))
        Agent(driver, settings, self.client, "node", watch=self.watch).poll()
        self.watch.sync()

    def run(self, minutes, ratio):
        values = q.known({q.UTILIZATION: ratio})
        self.source.readings = [Reading(CARD, vgpus=(Slice("1", values, server=SERVER),))]
        for _ in range(minutes):
            self.now += 60
            self.watch.poll()
            self.watch.sync()
        supply = Supply(SimpleNamespace(placement=self.client))
        return supply.activity([SERVER], self.now).get(SERVER)

    def generations(self):
        return [each["generation"] for each in self.client.providers(name="node_nova-gpu-activity")]


@pytest.fixture
def rig(placement, sysfs):
    return Rig(placement, sysfs)


def test_it_is_written_every_five_minutes_and_a_restart_starts_from_zero(rig):
    assert rig.run(10, 0) == Activity(300, 0) and rig.generations() == [2]
    assert rig.run(1, 0) == Activity(600, 0)
    rig.restart()
    assert rig.run(1, 0) == Activity(0, 0)


@pytest.mark.parametrize(("ratio", "then"), [(1, Activity(0, 0.2)), (None, None)])
def test_the_end_of_a_long_idle_time_is_published_at_once(rig, ratio, then):
    assert rig.run(16, 0) == Activity(900, 0)
    assert rig.run(1, ratio) == then


def test_a_host_with_no_readable_server_has_no_provider(rig):
    assert rig.run(6, None) is None and rig.generations() == []


def test_an_agent_that_stops_measuring_does_not_renew_what_it_read(rig):
    assert rig.run(1, 0)
    rig.now += 780
    rig.watch.sync()
    assert rig.run(0, 0) is None


def test_the_nodes_tree_is_left_as_it_was(rig):
    def tree():
        return SnapshotReader(rig.client).read(), allocations.on_node(rig.client, ["node"])

    before = tree()
    assert rig.run(1, 0.5) and tree() == before
