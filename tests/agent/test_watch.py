"""Health, cordons and owners against the real Placement, and the agent's loops together."""

import contextlib
import socket
import threading
import urllib.request
from types import SimpleNamespace

import pytest

from nova_gpu.agent import main
from nova_gpu.clients.cards import set_cordon
from nova_gpu.demo.loopback import free_port
from nova_gpu.demo.sysfs import A10, A100, T4, write
from nova_gpu.errors import ConfigError, UsageError
from nova_gpu.model.cloud import State
from nova_gpu.placement import schema
from nova_gpu.placement.snapshot import SnapshotReader
from nova_gpu.telemetry.exporters import local
from tests.fakes.placement import add_trait
from tests.support import until

CARD, OTHER = "0000:3b:00.0", "0000:af:00.0"
CARD_PROVIDER = schema.card_provider_name("node", CARD)


def configure(folder, sysfs, text, *arguments):
    (folder / "kernel.log").touch()
    (folder / "empty").mkdir(exist_ok=True)
    (folder / "nova.conf").write_text(
        f"[gpu_agent]\nsysfs_root = {sysfs.root}\nnode_name = node\npoll_interval = 1\n"
        f"telemetry = stub, kernel-log\nkernel_log = {folder}/kernel.log\n"
        f"[gpu_telemetry]\nstate_dir = {folder}/state\nsocket = {folder}/agent.sock\n{text}\n"
    )
    files = [f"--config-file={folder}/nova.conf", f"--config-dir={folder}/empty"]
    return main.load_configuration([*files, *arguments])


@contextlib.contextmanager
def serving(conf, agents):
    stop = threading.Event()
    thread = threading.Thread(target=main.serve, args=(agents, conf, stop))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class Rig:
    def __init__(self, placement, sysfs, folder):
        sysfs.mdev(CARD, T4)
        sysfs.passthrough(OTHER, A100)
        self.placement, self.sysfs, self.folder = placement, sysfs, folder
        self.node = placement.add_node("node")
        self.cloud = SimpleNamespace(placement=placement.client)
        self.restart()
        self.poll()  # What is in the log at the first poll is old.

    def restart(self, text=""):
        endpoint = self.placement.service.endpoint
        text += f"\n[placement]\nauth_type=admin_token\ntoken=admin\nendpoint={endpoint}"
        self.conf = configure(self.folder, self.sysfs, text)
        (self.agent,) = main.build_agents(self.conf)
        self.monitor = self.agent.watch.monitor

    def log(self, xid):
        with (self.folder / "kernel.log").open("a") as log:
            log.write(f"NVRM: Xid (PCI:0000:3b:00): {xid}, pid=1\n")

    def poll(self):
        """Returns the card as a scheduler reads it."""
        self.agent.poll()
        self.monitor.poll()
        self.agent.watch.sync()
        (host,) = SnapshotReader(self.placement.client).read().hosts.values()
        assert host.cards[OTHER].state is State.OK
        return host.cards[CARD]


@pytest.fixture
def rig(placement, sysfs, tmp_path):
    return Rig(placement, sysfs, tmp_path)


def test_a_fault_outlasts_a_restart_and_a_recovery_does_too(rig):
    rig.log(79)
    card = rig.poll()
    assert (card.state, card.faults) == (State.SICK, ("xid-79",))
    rig.restart()
    assert rig.poll().state is State.SICK
    rig.monitor.recover("node", CARD)
    rig.restart()
    assert rig.poll().state is State.OK


def test_without_its_state_the_agent_takes_its_faults_back_from_placement(rig):
    rig.log(79)
    rig.poll()
    (rig.folder / "kernel.log").write_text("")
    rig.restart(f"state_dir = {rig.folder}/no/such")
    assert rig.poll().faults == ("xid-79",)
    rig.monitor.recover("node", CARD)
    assert rig.poll().state is State.OK


def test_a_sick_that_was_set_by_hand_is_never_cleared(rig):
    rig.poll()
    add_trait(rig.placement.client, CARD_PROVIDER, schema.SICK)
    rig.log(79)
    rig.poll()
    rig.monitor.recover("node", CARD)
    card = rig.poll()
    assert (card.state, card.faults, rig.monitor.report().cards[0].sick) == (State.SICK, (), True)


def test_a_card_that_discovery_cannot_read_is_still_withdrawn(rig):
    rig.poll()
    write(rig.sysfs.root / "bus/pci/devices" / CARD, vendor="?")
    rig.log(79)
    assert rig.poll().state is State.SICK


@pytest.mark.parametrize(
    ("text", "xid", "state"),
    [
        ("withdraw_sick_cards = false", 79, State.OK),
        ("harmless_xids = 119", 119, State.OK),
        ("fatal_xids = 109", 109, State.SICK),
    ],
)
def test_options(rig, text, xid, state):
    rig.restart(text)
    rig.log(xid)
    assert rig.poll().state is state


def test_a_cordon_keeps_its_reason_and_leaves_nothing_behind(rig):
    reason = "Lüfter tauschen, ticket #4: " + "x" * 300
    rig.poll()
    before = rig.placement.client.get("/traits", name="startswith:CUSTOM_GPU_")
    set_cordon(rig.cloud, "node", CARD, "an earlier one")
    set_cordon(rig.cloud, "node", CARD, reason)
    write(rig.sysfs.root / "bus/pci/devices" / CARD, numa_node=1)
    card = rig.poll()
    assert (card.state, card.cordon_reason) == (State.CORDONED, reason)
    assert rig.monitor.report().cards[0].standing.reason == reason
    assert set_cordon(rig.cloud, "node", CARD, None).card.state is State.OK
    assert rig.placement.client.get("/traits", name="startswith:CUSTOM_GPU_") == before
    for arguments, message in [
        (("other", CARD, "a"), "no nova-gpu-agent has reported"),
        (("node", "0000:01:00.0", "a"), f"its cards are: {CARD}"),
        (("node", CARD, "x" * 401), "400 bytes"),
        (("node", CARD, "\x1b[2J"), "one line"),
    ]:
        with pytest.raises(UsageError, match=message):
            set_cordon(rig.cloud, *arguments)


def test_servers_are_followed_onto_cards_and_vfs_and_off_them(rig, placement, sysfs):
    sysfs.sriov_mdev("0000:41:00.0", A10, vfs=8)
    ids = {}
    for number, name in enumerate(["node_0000:AF:00.0", "node_pci_0000_41_01_2"]):
        ids[name] = f"00000000-0000-4000-8000-00000000000{number}"
        held = {placement.add(name, rig.node, VGPU=1): "VGPU", rig.node: "VCPU"}
        allocations = {uuid: {"resources": {kind: 1}} for uuid, kind in held.items()}
        body = {"consumer_generation": None, "project_id": f"p{number}", "user_id": "u"}
        placement.client.put(f"/allocations/{ids[name]}", {"allocations": allocations, **body})
    rig.poll()
    cards = {card.address: card for card in rig.monitor.report().cards}
    projects = {address: [s.project for s in card.servers] for address, card in cards.items()}
    assert projects == {CARD: [], "0000:41:00.0": ["p1"], OTHER: ["p0"]}
    assert (cards[OTHER].assigned, cards[OTHER].measurable) == (True, False)
    placement.client.delete(f"/allocations/{ids['node_0000:AF:00.0']}")
    rig.poll()
    assert rig.monitor.report().cards[-1].assigned is False


def test_a_fault_is_published_while_discovery_hangs(rig, monkeypatch):
    rig.poll()
    freed, written = threading.Event(), threading.Event()
    monkeypatch.setattr(rig.agent, "poll", lambda: freed.wait() and 0)
    sync = rig.agent.watch.sync

    def watched_sync():
        sick = rig.monitor.faults("", CARD)
        sync()
        if sick:
            written.set()

    monkeypatch.setattr(rig.agent.watch, "sync", watched_sync)
    with serving(rig.conf, [rig.agent]):
        rig.log(119)
        written.wait(120)
        freed.set()
    (host,) = SnapshotReader(rig.placement.client).read().hosts.values()
    assert host.cards[CARD].state is State.SICK


def test_in_a_guest_it_exports_with_no_credentials(sysfs, tmp_path):
    sysfs.passthrough(CARD, A100, driver="nvidia")
    port = free_port()
    text = f"prometheus_port = {port}\nserver_id = s1\nproject_id = p1"
    conf = configure(tmp_path, sysfs, text, "--standalone")
    path = tmp_path / "agent.sock"
    with serving(conf, main.build_agents(conf)):
        until(lambda: path.exists() and any(c["measurable"] for c in cards_at(path)))
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=30) as answer:
            lines = answer.read().decode().splitlines()
    (line,) = (line for line in lines if line.startswith("nova_gpu_power_watts"))
    assert 'project="p1",server="s1"' in line and not path.exists()


def cards_at(path):
    with contextlib.suppress(local.NoAgent):
        return local.ask(path, "/v1/cards")["cards"]
    return []


def test_by_default_no_port_is_opened_and_a_missing_folder_is_no_failure(
    sysfs, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(socket, "create_server", None)
    conf = configure(tmp_path, sysfs, f"socket = {tmp_path}/no/such/agent.sock", "--standalone")
    with main.monitoring.exporters(conf, []) as senders:
        assert senders == []
    assert "Cannot listen on" in caplog.text


def test_a_port_that_is_taken_stops_only_an_agent_with_no_other_job(sysfs, tmp_path, caplog):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        text = f"prometheus_port = {taken.getsockname()[1]}"
        with main.monitoring.exporters(configure(tmp_path, sysfs, text), []):
            assert "cannot serve metrics" in caplog.text
        alone = configure(tmp_path, sysfs, text, "--standalone")
        with pytest.raises(ConfigError, match="cannot serve"), main.monitoring.exporters(alone, []):
            pass
