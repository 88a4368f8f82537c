"""Cards reach guests, and one changes profile by doc/admin/apply.md. The tests are one story."""

import time

import pytest

from tests.cloud import cards, plugin, servers
from tests.cloud.plugin import SCHEDULER_LAG_S

CARD = cards.ADDRESSES[0]


def change_profile(profile):
    for server in servers.nova("alice").servers.list():
        servers.delete(server)
    return plugin.change_profile(CARD, profile)


def room():
    return {row["flavor"]: row["can_start"] for row in plugin.rows("capacity")}


def live_types():
    """Nova keeps an mdev when its server has gone."""
    return {(mdev / "mdev_type").resolve().name for mdev in (cards.PCI / CARD).glob("*-*-*")}


@pytest.fixture(scope="module", autouse=True)
def _restore_layout():
    yield
    change_profile(plugin.PROFILES[CARD])
    plugin.sync_flavors("--prune")
    plugin.command("card", "uncordon", "cloud", CARD)
    time.sleep(SCHEDULER_LAG_S)


def test_the_doctor_finds_nothing():
    assert plugin.rows("doctor") == []


def test_a_synced_flavor_boots_with_its_vgpu_and_an_address_from_dhcp():
    assert room()["vgpu.t4-4q"] == 4
    server = servers.boot("first", "vgpu.t4-4q")

    assert server.status == "ACTIVE", server.to_dict()
    assert servers.said(server.id, "vgpu") == cards.type_id("4Q")
    assert servers.said(server.id, "address") == servers.address(server.id)
    assert live_types() == {cards.type_id("4Q")}
    assert room()["vgpu.t4-4q"] == 3
    servers.delete(server)


def test_servers_that_are_built_together_fill_the_card():
    built = servers.boot_together("class", "vgpu.t4-4q", 4)
    try:
        assert [server.status for server in built] == ["ACTIVE"] * 4
        assert len(list((cards.PCI / CARD).glob("*-*-*"))) == 4
    finally:
        for server in built:
            servers.delete(server)


def test_the_filter_keeps_servers_off_a_cordoned_card():
    plugin.command("card", "cordon", "cloud", CARD, "--reason", "a new profile")
    time.sleep(SCHEDULER_LAG_S)

    server = servers.boot("refused", "vgpu.t4-4q")

    assert server.status == "ERROR"
    assert "No valid host" in server.fault["message"]


def test_after_a_change_of_profile_the_next_server_has_the_new_device():
    assert change_profile("8Q") == "done"
    plugin.sync_flavors()
    plugin.command("card", "uncordon", "cloud", CARD)
    assert room()["vgpu.t4-8q"] == 2
    time.sleep(SCHEDULER_LAG_S)

    server = servers.boot("second", "vgpu.t4-8q")

    assert server.status == "ACTIVE", server.to_dict()
    assert servers.said(server.id, "vgpu") == cards.type_id("8Q")
    assert live_types() == {cards.type_id("8Q")}
    assert servers.boot("old", "vgpu.t4-4q").status == "ERROR"
    plugin.sync_flavors("--prune")
    assert plugin.rows("doctor") == []
