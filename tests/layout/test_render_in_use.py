"""`layout render` takes a device away only where it knows that no server has it."""

import socket

import pytest

from nova_gpu.demo.sysfs import A100, T4
from tests.doctor.rig import mdevs
from tests.fakes import xapi
from tests.fakes.domains import add_mdev, domain, uuid_of

CARD = "0000:17:00.0"
EIGHT, OFF = "cards: [{profile: 8Q}]", "cards: [{mode: off}]"
SIXTEEN = mdevs("nvidia-234")


def signing_in_at(endpoint):
    return f"[placement]\nauth_type = admin_token\ntoken = admin\nendpoint = {endpoint}\n"


@pytest.fixture
def t4(site, sysfs):
    sysfs.mdev(CARD, T4)
    site.put(SIXTEEN)


@pytest.fixture
def down():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield signing_in_at(f"http://127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.libvirt
def test_with_nobody_to_ask_nothing_is_taken_away(site, t4):
    assert f"a server may be using {CARD}" in site.render(EIGHT)
    assert site.render(EIGHT, guests=()) == ""


@pytest.mark.libvirt
def test_a_placement_that_is_down_stops_a_change_but_not_a_new_host(site, t4, down):
    site.put(SIXTEEN + down)
    assert "Placement did not say" in site.render(EIGHT, guests=())
    site.put(down)
    assert site.render(EIGHT) == ""


def test_a_node_that_placement_does_not_know_is_not_taken_for_idle(site, t4, placement):
    site.put(SIXTEEN + signing_in_at(placement.service.endpoint))
    assert "--node-name" in site.render(EIGHT)
    node = placement.add_node("gpu-07")
    placement.allocate(placement.add("gpu-07_pci_0000_17_00_0", node, VGPU=1), VGPU=1)
    # The class would stay the same.
    assert "would orphan server" in site.render(EIGHT)


def test_placement_vouches_only_for_what_it_tracks(site, sysfs, placement):
    sysfs.passthrough(CARD, A100)
    placement.add_node("gpu-07")
    site.put(signing_in_at(placement.service.endpoint))
    assert site.render("pci_in_placement: false") == ""
    assert "name libvirt with --uri" in site.render(f"pci_in_placement: false\n{OFF}")
    assert site.render("pci_in_placement: true") == ""
    assert site.render(OFF) == "" and site.offers() == [[]]


@pytest.mark.libvirt
def test_a_servers_class_does_not_change_under_it(site, sysfs, t4):
    guest = domain("a", add_mdev(sysfs, CARD, "nvidia-234"))
    layout = "cards: [{profile: 16Q, resource_class: CUSTOM_BIG}]"
    assert "would orphan server" in site.render(layout, guests=[guest])


@pytest.mark.libvirt
def test_a_stopped_server_whose_mdev_a_reboot_removed_still_counts(site, t4):
    guest = domain("a", uuid_of("lost"), running=False)
    assert "would orphan server" in site.render(EIGHT, guests=[guest])


@pytest.mark.libvirt
def test_a_guest_counts_where_its_settings_cannot_be_seen(site, sysfs):
    sysfs.mdev(CARD, T4)
    assert "would orphan server" in site.render(guests=[domain("a", CARD)])


def test_a_xenserver_keeps_its_type_and_a_guests_is_not_changed(site, placement, monkeypatch):
    pool = xapi.Pool()
    card = pool.add_card(pool.add_host("gpu-07"), CARD)
    monkeypatch.setenv("NOVA_GPU_PASSWORD", xapi.PASSWORD)
    with xapi.Server(pool) as server:
        site.source = ["--driver", "xenapi", "--uri", server.uri, "--username", xapi.USERNAME]
        site.source += ["--nova-release", "21"]
        assert site.render(EIGHT) == ""
        written = site.files()
        assert site.render() == "" and site.files() == written
        vm = pool.start_vm("desk", card, "GRID M60-8Q")
        assert "would orphan guest" in site.render(OFF)
        pool.stop_vm(vm)
        assert "a stopped server may be using" in site.render(OFF)
        site.put(signing_in_at(placement.service.endpoint))
        node = placement.add("gpu-07", VCPU=8, VGPU=1)
        placement.allocate(node, VGPU=1)
        (stopped,) = placement.client.consumers(node)
        assert f"would orphan server {stopped}" in site.render(OFF)
        placement.client.delete(f"/allocations/{stopped}")
        placement.allocate(node, VCPU=1)
        written = site.files()
        assert site.render(OFF) == "" and site.files() != written
