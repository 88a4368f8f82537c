"""A flavor with CPU shares, from the host's cgroups through the agent to the reports."""

import pytest

from nova_gpu.agent import main as agent
from nova_gpu.cli.capacity import ShowCapacity
from nova_gpu.demo.sysfs import T4, Sysfs
from tests.doctor.rig import run
from tests.doctor.test_cloud import CARD, Site

SHARES = {"resources:VGPU": "1", "quota:cpu_shares": "1000"}
WITH_CPU, WITHOUT_CPU = "cpuset cpu io memory", "cpuset io memory"


@pytest.fixture
def site(placement, sysfs):
    return Site(placement, sysfs)


@pytest.fixture
def report(site, tmp_path, monkeypatch):
    """Give a node a T4 and a file under /sys/fs/cgroup, and run its agent once."""
    monkeypatch.setattr(agent.log, "setup", lambda *_: None)

    def report(path, text, name="gpu-1"):
        node = site.node if name == "gpu-1" else site.placement.add_node(name)
        site.placement.add(f"{name}_pci_0000_17_00_0", node, VGPU=4)
        tree = Sysfs(tmp_path / name / "sys")
        tree.mdev(CARD, T4)
        file = tree.root / "fs/cgroup" / path
        file.parent.mkdir(parents=True)
        file.write_text(text)
        (tmp_path / name / "nova.conf").write_text(
            f"[gpu_agent]\nsysfs_root = {tree.root}\nnode_name = {name}\n"
            "[devices]\nenabled_mdev_types = nvidia-232\n[placement]\nauth_type = admin_token\n"
            f"token = admin\nendpoint = {site.placement.service.endpoint}\n"
        )
        files = [f"--config-file={tmp_path}/{name}/nova.conf", f"--config-dir={tree.root}"]
        assert agent.main([*files, "--once"]) == 0

    return report


def can_start(site):
    (row,) = run(ShowCapacity, cloud=site.cloud)[1]
    return row["can_start"], row["causes"]


@pytest.mark.parametrize("key", ["quota:cpu_shares", "quota:cpu_quota"])
def test_no_server_with_shares_starts_without_a_cpu_controller(doctor, site, report, key):
    report("cgroup.controllers", WITHOUT_CPU)
    site.flavor({"resources:VGPU": "1", key: "1000"})
    assert can_start(site) == (0, {"no-cpu-controller": 1})
    assert doctor(cloud=site.cloud) == ["error flavor-never-starts"]
    assert key in doctor.said and "flavor sync" in doctor.said
    site.flavor({"resources:VGPU": "1"})
    assert can_start(site) == (4, {})


def test_the_doctor_names_the_host_on_which_some_boots_fail(doctor, site, report):
    report("cpu,cpuacct/cpu.shares", "1024")
    report("cpuset/cpuset.cpus", "0-7", "gpu-2")
    site.flavor(SHARES)
    assert doctor(cloud=site.cloud) == ["error flavor-fails-on-host"]
    assert "boot on gpu-2," in doctor.said


def test_cgroups_version_2_have_a_controller_too(site, report):
    report("cgroup.controllers", WITH_CPU)
    site.flavor(SHARES)
    assert can_start(site) == (4, {})


def test_a_nova_that_reads_only_version_1_finds_none(site, report, tmp_path, monkeypatch):
    old = tmp_path / "site-packages"
    for path in ("nova-22.4.0.dist-info/METADATA", "nova/virt/libvirt/host.py"):
        (old / path).parent.mkdir(parents=True)
        (old / path).write_text("Name: nova\nVersion: 22.4.0\n")
    monkeypatch.syspath_prepend(old)
    report("cgroup.controllers", WITH_CPU)
    site.flavor(SHARES)
    assert can_start(site)[0] == 0
