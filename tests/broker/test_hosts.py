"""Hosts, cards and cordons in the API, against the real Placement."""

import dataclasses

import pytest

from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.openstack.supply import Supply
from nova_gpu.demo.sysfs import T4
from nova_gpu.layout.novaconf import ComputeSettings, MdevType
from tests.broker.conftest import World
from tests.broker.fakes import ADMIN, make_broker, student
from tests.doctor.test_cloud import Site

CARDS = ("0000:17:00.0", "0000:18:00.0")
CORDON = "/hosts/gpu-1/cards/17:00.0/cordon"
COUNTS = ("slots", "in_use", "free", "out_of_service")


@pytest.fixture
def world(placement, sysfs, tmp_path):
    """One host with two cards of four slots. A slot of the first is in use."""
    site = Site(placement, sysfs)
    for address in CARDS:
        sysfs.mdev(address, T4)
    providers = [placement.add(f"gpu-1_pci_0000_{bus}_00_0", site.node, VGPU=4) for bus in (17, 18)]
    site.report(ComputeSettings(mdev_types=(MdevType("nvidia-232"),)))
    placement.allocate(providers[0], VGPU=1)
    found = World(dataclasses.replace(make_broker(tmp_path), supply=Supply(site.cloud)))
    (found.hypervisor,) = site.cloud.nova.hypervisors.list(None)
    return found


def counts(view):
    return tuple(view[name] for name in COUNTS)


def test_a_cordon_has_its_reason_and_takes_only_empty_slots_out(world):
    reason = 'Fan <b>2</b> "rattles" \N{EM DASH} ticket 7'
    world.call(ADMIN, "PUT", CORDON, 204, json={"reason": reason})
    first, second = world.call(ADMIN, "GET", "/cards")["cards"]
    assert (first["state"], first["cordon_reason"]) == ("cordoned", reason)
    assert (counts(first), counts(second)) == ((4, 1, 0, 3), (4, 0, 4, 0))
    totals = world.call(ADMIN, "GET", "/hosts")["totals"]
    assert (counts(totals), totals["cards_in_service"]) == ((8, 1, 4, 3), 1)

    world.call(ADMIN, "DELETE", CORDON, 204)
    first, _ = world.call(ADMIN, "GET", "/cards")["cards"]
    assert (first["in_service"], first["cordon_reason"], first["free"]) == (True, None, 3)
    events = world.call(ADMIN, "GET", f"/events?search={CARDS[0]}")["events"]
    assert [(each["action"], each["actor"], each["reason"]) for each in events] == [
        ("uncordon", "admin", ""),
        ("cordon", "admin", reason),
    ]


def test_a_cordon_that_is_refused_changes_nothing(world):
    for caller, path, reason, status in (
        (student(1), CORDON, "mine", 403),
        (ADMIN, CORDON, " ", 400),
        (ADMIN, CORDON, "two\nlines", 400),
        (ADMIN, CORDON.replace("17:00.0", "first"), "why", 400),
        (ADMIN, CORDON.replace("17", "19"), "why", 400),
        (ADMIN, CORDON.replace("gpu-1", "gpu-2"), "why", 400),
    ):
        world.call(caller, "PUT", path, status, json={"reason": reason})
    world.call(student(1), "DELETE", CORDON, 403)
    assert world.call(ADMIN, "GET", "/hosts?trouble=true")["totals"]["cards_in_service"] == 2
    assert world.reasons("cordon") == []
    for path in ("/hosts", "/cards", "/pool-counts", "/projects", "/history", "/events"):
        world.call(student(1), "GET", path, 403)


def test_no_slot_is_free_on_a_host_that_is_disabled_or_down(world):
    for change, state in (({"status": "disabled"}, "disabled"), ({"state": "down"}, "down")):
        vars(world.hypervisor).update(change)
        (host,) = world.call(ADMIN, "GET", "/hosts?trouble=true")["hosts"]
        assert (host["state"], counts(host)) == (state, (8, 1, 0, 7))
        assert {(c["host_state"], c["in_service"]) for c in host["cards"]} == {(state, False)}


def test_the_last_reading_is_given_with_its_age_while_the_cloud_is_down(world):
    world.nova.down = True
    world.call(ADMIN, "GET", "/hosts", 503)
    world.nova.down = False
    fresh = world.call(ADMIN, "GET", "/hosts")
    world.nova.down = True
    world.db.clock.now += 90
    assert world.call(ADMIN, "GET", "/hosts") == {**fresh, "stale": True, "age_seconds": 90}
    assert not world.call(ADMIN, "GET", "/hosts?max_age=91")["stale"]
    world.call(ADMIN, "GET", "/cards", 503)


def test_the_servers_are_read_only_of_the_hosts_that_are_shown(world, placement, monkeypatch):
    asked, consumers = [], placement.client.consumers
    monkeypatch.setattr(placement.client, "consumers", lambda p: asked.append(p) or consumers(p))
    assert world.call(ADMIN, "GET", "/hosts?limit=0")["totals"]["in_use"] == 1
    assert asked == []
    assert world.call(ADMIN, "GET", "/hosts?search=nobody")["found"] == 0 and asked == []
    (host,) = world.call(ADMIN, "GET", "/hosts?search=T4")["hosts"]
    (server,) = host["cards"][0]["occupants"]
    facts = {"node": "gpu-1", "extra_specs": {"resources:VGPU": "1"}}
    world.nova.servers[server["server_id"]] = NovaServer(server["server_id"], "ACTIVE", **facts)
    assert world.call(ADMIN, "GET", f"/hosts?search={server['server_id']}")["hosts"] == [host]
    assert world.call(ADMIN, "GET", "/hosts?search=nobody")["found"] == 0
    assert len(asked) == 1


def test_a_cloud_without_agents_has_no_hosts(placement, sysfs, tmp_path):
    supply = Supply(Site(placement, sysfs).cloud)
    world = World(dataclasses.replace(make_broker(tmp_path), supply=supply))
    assert world.call(ADMIN, "GET", "/cards") == {"cards": []}
    assert world.call(ADMIN, "GET", "/hosts")["totals"]["hosts"] == 0
