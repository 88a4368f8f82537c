"""Hosts with today's cards, as operators have reported them."""

import json
import re
import subprocess
import sys

import pytest

from nova_gpu.cli.apply import PlanLayout
from nova_gpu.cli.discover import Discover
from tests.doctor.rig import run
from tests.layout.rig import Site
from tests.support import shared
from tests.telemetry.rig import metrics


@pytest.fixture
def host(tmp_path, newest_nova):
    """Build a case's host. It has Nova 34, and no copy of NVIDIA's table of vGPU types."""

    def build(case):
        tool, description = shared("cases/make-host"), shared(f"cases/{case}/host.json")
        subprocess.run([sys.executable, tool, description, tmp_path / "sys"], check=True)
        return Site(tmp_path, tmp_path / "sys")

    return build


def layout_of(case):
    return shared(f"cases/{case}/layout.yaml").read_text()


def profiles(site):
    return [card["profiles"] for card in run(Discover, "--sysfs-root", site.root)[1]]


def specs(site):
    return [json.loads(text) for text in re.findall("^device_spec = (.*)", site.text(), re.M)]


def plan(site, layout):
    (site.folder / "plan.yaml").write_text(layout)
    words = ["--sysfs-root", site.root, "--layout", site.folder / "plan.yaml"]
    status, rows, _ = run(PlanLayout, *words, "--node-name", "gpu-07")
    return status, [(row["action"], row["value"]) for row in rows]


def test_mig_time_sliced_undercount(host):
    site = host("mig-time-sliced-undercount")
    counts = [(p["name"][-8:], p["max_instances"], p["available"]) for p in profiles(site)[0]]
    assert counts == [(" DC-1-4Q", 24, 24), ("DC-1-24Q", 4, 4)]
    assert site.render() == ""
    assert len(specs(site)) == 24
    assert plan(site, "cards:\n- profile: 4Q\n") == (0, [("set-profile", "nvidia-1551")] * 24)


@pytest.mark.parametrize("with_layout", [False, True])
def test_full_card_loses_profile_name(host, with_layout):
    case = "full-card-loses-profile-name"
    site = host(case)
    found = [(p["name"], p["framebuffer_mb"], p["available"]) for (p,) in profiles(site)]
    assert found == [("NVIDIA L40-16A", 16384, 0), ("NVIDIA L40-16A", 16384, 2)]
    assert site.render(layout_of(case) if with_layout else "") == ""
    assert [spec["address"][:7] for spec in specs(site)] == ["0000:3b"] * 3 + ["0000:af"] * 3
    assert site.offers() == [[("L40-16A", "CUSTOM_VF_L40_16A", n)] for n in (3, 1)]


def test_model_as_nvidia_smi_names_it(host):
    case = "model-as-nvidia-smi-names-it"
    site = host(case)
    assert site.render(layout_of(case)) == ""
    assert specs(site) == [] and "layout.yaml" not in site.notes and "0000:" not in site.notes
    assert plan(site, layout_of(case)) == (0, [])
    assert len(plan(site, layout_of(case).replace("off", "passthrough"))[1]) == 2


def test_grace_gpu_on_plain_vfio(host):
    site = host("grace-gpu-on-plain-vfio")
    assert plan(site, "") == (0, [])
    for rule in ("mode: passthrough", "model: NVIDIA GB200"):
        assert plan(site, f"cards:\n- {rule}\n") == (0, [("bind", "nvgrace_gpu_vfio_pci")])


def test_xid_154_asks_for_reboot(host):
    case = "xid-154-asks-for-reboot"
    words = ["--source", "kernel-log", "--source", "sysfs", "--sysfs-root", host(case).root]
    series = metrics(*words, "--kernel-log", shared(f"cases/{case}/kernel.log"))
    assert series.value("sick") == series.value("fault", fault="reset-required") == 1


def test_console_card_gets_no_vfs(host):
    case = "console-card-gets-no-vfs"
    site = host(case)
    assert plan(site, layout_of(case)) == (0, [("enable-vfs", "2")])
    assert plan(site, "cards:\n- mode: passthrough\n") == (1, [(None, "")])
