"""The mdev providers that Nova leaves behind, from the agent's report to the filter's choice."""

import pytest

from nova_gpu.agent import main
from nova_gpu.capacity import fitting
from nova_gpu.demo.sysfs import A10, T4
from nova_gpu.model.flavor import Flavor, Size
from nova_gpu.placement.snapshot import SnapshotReader
from nova_gpu.planner.room import flavor_capacities
from nova_gpu.scheduler.filter import GpuFilter
from tests.doctor.rig import mdevs, pci, spec
from tests.scheduler.rig import VGPU, gpu_host, host_state, request

pytestmark = pytest.mark.usefixtures("newest_nova")

CARD = "0000:17:00.0"
VFS = [f"0000:17:00.{n}" for n in (4, 5, 6, 7)]


class Host:
    """One whose agent runs on while its settings change, and whose providers are all of VGPU."""

    def __init__(self, placement, sysfs, folder):
        self.placement, self.sysfs = placement, sysfs
        self.node, self.parents = placement.add_node("node"), {}
        self.drop_ins = folder / "nova.conf.d"
        self.drop_ins.mkdir()
        (folder / "nova.conf").write_text(
            f"[gpu_agent]\nsysfs_root = {sysfs.root}\nnode_name = node\n[placement]\n"
            f"auth_type = admin_token\ntoken = admin\nendpoint = {placement.service.endpoint}\n"
        )
        self.files = [f"--config-file={folder}/nova.conf", f"--config-dir={self.drop_ins}"]
        self.agent = None

    def provide(self, *parents):
        for parent in parents:
            name = "node_pci_" + parent.replace(":", "_").replace(".", "_")
            self.parents[self.placement.add(name, self.node, VGPU=1)] = parent

    def configure(self, text):
        (self.drop_ins / "gpu.conf").write_text(text)
        if self.agent is None:
            (self.agent,) = main.build_agents(main.load_configuration([*self.files, "--once"]))
        self.agent.poll()

    def passed(self, candidates=True):
        state = host_state(gpu_host("node"))
        state.uuid = self.node
        answer = self.placement.client.get("/allocation_candidates", resources="VCPU:1,VGPU:1")
        state.allocation_candidates = answer["allocation_requests"] if candidates else []
        return GpuFilter(SnapshotReader(self.placement.client).read).filter_all([state], request())

    def accepted(self):
        each = (c for state in self.passed() for c in state.allocation_candidates)
        return sorted(self.parents[u] for c in each for u in c["allocations"] if u != self.node)

    def can_start(self):
        (host,) = SnapshotReader(self.placement.client).read().hosts.values()
        demand = fitting.demand_of(Flavor("f", Size(1, 1, 0), VGPU))
        return flavor_capacities([demand], [fitting.Node(host)])[0].can_start


@pytest.fixture
def host(placement, sysfs, tmp_path, monkeypatch):
    monkeypatch.setattr("nova_gpu.agent.service.installed_release", lambda: 34)
    return Host(placement, sysfs, tmp_path)


def test_vfs_of_the_same_class_follow_the_settings_with_no_restart_of_the_agent(host):
    host.sysfs.sriov_mdev(CARD, A10, vfs=4)
    host.provide(*VFS)
    host.configure(mdevs("nvidia-593", *VFS))
    assert (host.accepted(), host.can_start()) == (VFS, 4)
    assert host.passed(candidates=False)

    host.configure(mdevs("nvidia-596", *VFS[2:]))
    assert (host.accepted(), host.can_start()) == (VFS[2:], 2)
    # Before Nova 27 the filter sees no candidates, and Nova could take any.
    assert not host.passed(candidates=False)

    host.configure("[devices")
    assert host.accepted() == VFS[2:]
    host.configure(mdevs("nvidia-593", *VFS))
    assert host.accepted() == VFS


@pytest.mark.parametrize("types", ["", mdevs("nvidia-593")])
def test_providers_of_vfs_that_are_gone_belong_to_no_card(host, types):
    host.sysfs.passthrough(CARD, A10)
    host.provide(*VFS)
    host.configure(types + pci(spec(address=CARD)))
    assert (host.accepted(), host.can_start()) == ([], 0)


def test_a_provider_whose_class_nova_has_yet_to_replace(host):
    host.sysfs.mdev(CARD, T4)
    host.provide(CARD)
    host.configure(mdevs("nvidia-233", CARD, mdev_class="CUSTOM_VGPU_T4_8Q"))
    assert host.accepted() == []


def test_a_card_that_nova_has_no_provider_for_has_no_room(host):
    host.sysfs.mdev(CARD, T4)
    host.configure(mdevs("nvidia-232", CARD))
    assert host.can_start() == 0


@pytest.mark.parametrize("addresses", [(), ("0000:99:00.0",)])
def test_the_mdevs_of_a_device_that_is_no_gpu_are_not_ours_to_refuse(host, addresses):
    host.provide("0000:99:00.0")
    host.configure(mdevs("other-1", *addresses))
    assert host.accepted() == ["0000:99:00.0"]


def test_an_older_nova_gives_its_lone_type_to_every_card(host, monkeypatch):
    monkeypatch.setattr("nova_gpu.agent.service.installed_release", lambda: 28)
    for address in (CARD, "0000:31:00.0"):
        host.sysfs.mdev(address, T4)
        host.provide(address)
    host.configure(mdevs("nvidia-232", CARD))
    assert host.accepted() == [CARD, "0000:31:00.0"]
