"""The agent against the real Placement."""

import logging
import shutil
import threading

import pytest

from nova_gpu.agent import service
from nova_gpu.agent.service import Agent
from nova_gpu.demo.sysfs import A10, T4, write
from nova_gpu.discovery import Driver, Source, load_driver
from nova_gpu.errors import CloudError, ConfigError, NodeNotRegistered
from nova_gpu.layout.novaconf import ComputeSettings, MdevType
from nova_gpu.model.card import Host, Hypervisor
from nova_gpu.model.cloud import State
from nova_gpu.placement import schema
from nova_gpu.placement.client import PlacementClient
from nova_gpu.placement.snapshot import SnapshotReader
from tests.fakes.placement import add_trait, client_for

CARD = "0000:3b:00.0"
CARD_PROVIDER = schema.card_provider_name("node", CARD)
SETTINGS = ComputeSettings(mdev_types=(MdevType("nvidia-232", (CARD,)), MdevType("nvidia-593")))


class Watched(PlacementClient):
    """Calls `before` ahead of each request."""

    before = staticmethod(lambda method, path: None)

    def _call(self, method, path, **arguments):
        self.before(method, path)
        return super()._call(method, path, **arguments)


class Rig:
    def __init__(self, placement, sysfs):
        sysfs.mdev(CARD, T4)
        self.placement = placement
        self.card_path = sysfs.root / "bus/pci/devices" / CARD
        self.now = 6000.0
        self.client = client_for(placement.service, Watched)
        self.driver = load_driver("sysfs", Source(sysfs.root))
        self.agent = self.new_agent()

    def new_agent(self):
        names = ["other", "node"]
        return Agent(self.driver, SETTINGS, self.client, None, lambda: names, 300, lambda: self.now)

    def host(self):
        (host,) = SnapshotReader(self.placement.client).read().hosts.values()
        return host


@pytest.fixture
def rig(placement, sysfs, monkeypatch):
    monkeypatch.setattr(service, "installed_release", lambda: 34)  # 21 reads only the first type.
    return Rig(placement, sysfs)


@pytest.fixture
def node(placement):
    return placement.add_node("node")


def test_it_writes_only_on_change_and_for_its_heartbeat(rig, node):
    assert rig.agent.poll() == 2
    writes = []
    rig.client.before = lambda method, path: method == "GET" or writes.append(path)
    assert (rig.agent.poll(), rig.new_agent().poll(), writes) == (0, 0, [])
    rig.now += 300
    assert (rig.agent.poll(), len(writes), rig.host().heartbeat) == (1, 1, 6300)
    write(rig.card_path, numa_node=1)
    assert (rig.agent.poll(), rig.host().cards[CARD].numa_node) == (1, 1)


def test_it_waits_for_the_compute_node(rig, placement):
    with pytest.raises(NodeNotRegistered, match="other or node"):
        rig.agent.poll()
    assert placement.client.providers() == []
    placement.add_node("node")
    rig.agent.poll()
    assert rig.host().cards[CARD].offers[0].slots == 4


def test_an_operators_trait_set_during_a_write_survives(rig, node, placement):
    rig.agent.poll()
    raced = []

    def race(method, path):
        if method == "PUT" and path.endswith("/traits") and not raced:
            raced.append(add_trait(placement.client, CARD_PROVIDER, schema.CORDONED))

    rig.client.before = race
    write(rig.card_path, numa_node=1)
    rig.agent.poll()
    card = rig.host().cards[CARD]
    assert raced and (card.state, card.numa_node) == (State.CORDONED, 1)


def test_a_card_that_is_gone_is_emptied_and_never_deleted(rig, node, placement):
    rig.agent.poll()
    shutil.rmtree(rig.card_path)
    rig.agent.poll()
    assert placement.client.providers(name=CARD_PROVIDER)
    assert (rig.host().cards[CARD].state, rig.host().cards[CARD].offers) == (State.MISSING, ())


def test_a_card_that_cannot_be_read_stays_as_it_was(rig, node):
    rig.agent.poll()
    write(rig.card_path, vendor="?")
    assert (rig.agent.poll(), rig.host().cards[CARD].state) == (0, State.OK)


def test_an_outage_is_logged_once_and_outlived(rig, node, caplog, monkeypatch):
    monkeypatch.setattr(service, "FIRST_RETRY_S", 0.001)
    stop, failures = threading.Event(), iter(range(3))

    def outage(method, path):
        if next(failures, None) is not None:
            raise CloudError("cannot reach Placement")
        stop.set()

    rig.client.before = outage
    with caplog.at_level(logging.WARNING, logger=service.LOG.name):
        rig.agent.run(0.01, stop)
    assert caplog.text.count("cannot reach Placement") == 1
    assert list(rig.host().cards) == [CARD]


def test_providers_without_our_trait_are_linked_to_their_card_by_name(rig, node, placement, sysfs):
    sysfs.sriov_mdev("0000:41:00.0", A10, vfs=16)
    whole = placement.add("node_pci_0000_3b_00_0", node, VGPU=4)
    vf = placement.add("node_pci_0000_41_02_3", node, VGPU=1)
    placement.add("node_0000:41:05.0", node, CUSTOM_NIC=1)
    placement.allocate(whole, VGPU=4)
    rig.agent.poll()
    found = {uuid: (p.card, p.used) for uuid, p in rig.host().providers.items()}
    assert found == {whole: (CARD, 4), vf: ("0000:41:00.0", 0)}


def test_a_snapshot_is_empty_before_any_agent_has_run(placement):
    assert SnapshotReader(placement.client).read().hosts == {}


class Pool(Driver):
    def discover(self):
        members = (("xs1", True), ("xs2", False), ("xs3", True))
        return [Host(Hypervisor.XENSERVER, (), name=n, reachable=up) for n, up in members]


@pytest.mark.parametrize(("node_name", "published"), [(None, {"xs1", "xs3"}), ("xs3", {"xs3"})])
def test_members_of_a_pool_that_are_up(placement, node_name, published):
    for name in ("xs1", "xs2", "xs3"):
        placement.add_node(name)
    Agent(Pool(Source()), SETTINGS, placement.client, node_name).poll()
    assert {h.name for h in SnapshotReader(placement.client).read().hosts.values()} == published


def test_an_unregistered_member_neither_stops_the_others_nor_takes_the_local_name(placement):
    for name in ("local", "xs3"):
        placement.add_node(name)
    with pytest.raises(NodeNotRegistered, match="xs1"):
        Agent(Pool(Source()), SETTINGS, placement.client, None, lambda: ["local"]).poll()
    assert [h.name for h in SnapshotReader(placement.client).read().hosts.values()] == ["xs3"]


def test_a_node_name_outside_the_pool(placement):
    with pytest.raises(ConfigError, match="not in the pool of xs1, xs2, xs3"):
        Agent(Pool(Source()), SETTINGS, placement.client, "xs9").poll()
