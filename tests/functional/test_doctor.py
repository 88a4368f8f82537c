"""The doctor, the advice and the refusal to orphan, against real Nova and Placement."""

import json
import shutil
import socket

import pytest

from nova_gpu.cli.advise import AdviseLayout
from nova_gpu.clients.broker import URL_VARIABLE
from tests.doctor.rig import Clinic, run
from tests.fakes.domains import domain, uri

A100 = "gpu.a100-pcie-80gb"


def test_cloud_is_clean_until_a_guest_and_its_allocation_part(rig, manual, tmp_path, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, manual.url)
    doctor, site = Clinic(tmp_path), rig.embedded.site
    server = rig.boot(A100)
    rig.boot("vgpu.t4-4q")
    node, card = rig.place(server)
    (other,) = {"0000:17:00.0", "0000:31:00.0"} - {card}

    def check(*guests):
        return doctor(
            site.etc / "nova",
            site.etc / "placement",
            site.host_etc(node) / "nova",
            sysfs=site.host(node).root,
            options=["--uri", uri(tmp_path, *guests), "--node-name", node],
            cloud=rig.admin,
        )

    its_own = domain("a", card, server=server.id)
    assert check(its_own) == []
    assert check(domain("a", server=server.id)) == ["error allocation-without-device"]
    assert f"{server.id} is ACTIVE on {node} without {card}" in doctor.said
    assert check(its_own, domain("b", other, nova=False)) == ["error device-without-allocation"]
    assert check(domain("a", card, other, server=server.id)) == ["error device-without-allocation"]


def test_member_is_told_that_it_needs_an_admin(rig):
    done = rig.run("doctor", "-f", "json", cloud="nova-gpu-demo")
    (finding,) = json.loads(done.stdout)
    assert (done.returncode, finding["code"]) == (1, "cloud-unreadable")
    assert "admin" in finding["message"]


def test_render_refuses_to_orphan_an_allocation(rig, tmp_path):
    site, server = rig.embedded.site, rig.boot("vgpu.t4-4q")
    node, card = rig.place(server)
    etc = shutil.copytree(site.host_etc(node), tmp_path / "etc")
    ours = etc / "nova/nova.conf.d/60-nova-gpu-compute.conf"
    before = ours.read_text()

    def render(rule):
        (tmp_path / "layout.yaml").write_text(f"cards: [{{{rule}}}]")
        where = ["--sysfs-root", site.host(node).root, "--output-dir", etc, "--node-name", node]
        options = ["--role", "compute", "--layout", tmp_path / "layout.yaml", "--write"]
        # With no cloud named, it signs in as nova-compute does.
        return rig.run("layout", "render", *where, *options, cloud="")

    done = render(f"address: '{card}', profile: 8Q")
    assert done.returncode == 1 and f"would orphan server {server.id} on {card}" in done.stderr
    assert ours.read_text() == before
    (other,) = {"0000:17:00.0", "0000:31:00.0"} - {card}
    assert render(f"address: '{other}', profile: 8Q").returncode == 0
    assert "nvidia-233" in ours.read_text()


@pytest.fixture
def broker_is_down(monkeypatch):
    """The cloud's own port for it would accept, and never answer."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(URL_VARIABLE, f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


def test_a_broker_that_is_down_is_named(rig, broker_is_down, tmp_path):
    assert Clinic(tmp_path)(rig.embedded.site.etc / "nova", cloud=rig.admin) == [
        "warning broker-unreadable"
    ]


def test_advice_serves_a_server_that_found_no_host(rig, broker_is_down):
    busy = rig.place(rig.boot("vgpu.t4-4q"))
    assert run(AdviseLayout, cloud=rig.admin)[1] == []
    rig.admin.placement.put("/resource_classes/CUSTOM_VGPU_T4_8Q")
    flavor = rig.nova.flavors.create("large", 1024, 1, 1)
    try:
        flavor.set_keys({"resources:CUSTOM_VGPU_T4_8Q": "1"})
        rig.settled(rig.create("large"), "ERROR")
        _, (row,), notes = run(AdviseLayout, cloud=rig.admin)
    finally:
        flavor.delete()
    assert (row["host"], row["address"]) != busy and "without the desktops' queues" in notes
    assert (row["now"], row["advised"], row["serves"]) == ("4 x T4-4Q", "2 x T4-8Q", 1)
    assert row["can_start"] == {"large": 2, "vgpu.t4-4q": -4}
    assert row["rule"] == {"host": row["host"], "address": row["address"], "profile": "T4-8Q"}
