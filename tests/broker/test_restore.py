"""The database is from a backup, or empty, or Nova says 404 of servers that exist."""

import shutil

import pytest
from cryptography.fernet import Fernet

from nova_gpu.broker.identity import Caller
from nova_gpu.broker.openstack.nova import NovaServer
from tests.broker.fakes import ADMIN, POOL, student

WEEK = 7 * 24 * 60


def taken(world, *numbers):
    for number in numbers:
        world.request(number)
    world.run()
    return {number: world.desktop(number)["server_id"] for number in numbers}


def servers_of(world, numbers):
    return {number: world.desktop(number)["server_id"] for number in numbers}


@pytest.fixture
def empty(world, new_world, tmp_path):
    (tmp_path / "empty").mkdir()
    shutil.copy(tmp_path / "key", tmp_path / "empty")
    return new_world(tmp_path / "empty").back_up()


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize("kind", ["personal", "floating"])
def test_a_spare_of_the_backup_stays_with_who_has_had_it(world, kind, paused):
    world.open_pool(kind=kind)
    world.pause(paused)
    backup = world.back_up()
    owned = taken(world, 1)
    world.restore(backup)
    world.request(2)
    assert world.desktop(2)["server_id"] is None
    world.pause(False)
    world.run()
    assert servers_of(world, [1]) == owned
    assert world.desktop(2)["server_id"] not in (None, owned[1])
    assert world.act(1, "connections", 201)["connection"]["ticket"]


def test_servers_made_after_the_backup_are_given_back_asleep_or_awake(world):
    world.open_pool(kind="personal", spares=0)
    backup = world.back_up()
    owned = taken(world, 1, 2)
    world.nova.change(owned[2], status="SHELVED_OFFLOADED")
    password = world.broker.password(world.lease(1).server)
    world.run()
    world.restore(backup)
    world.run()
    assert (world.nova.deleted, servers_of(world, owned)) == ([], owned)
    assert [world.desktop(number)["state"] for number in owned] == ["ready", "shelved"]
    assert world.broker.password(world.lease(1).server) == password


def test_a_spare_that_the_backup_would_discard_is_not_deleted_once_it_has_a_user(world):
    world.open_pool()
    world.change_pool(image="ubuntu")
    backup = world.back_up()
    world.change_pool(image="debian")
    owned = taken(world, 1)
    world.restore(backup)
    world.run()
    assert servers_of(world, [1]) == owned


def test_a_desktop_that_waits_to_be_reclaimed_is_not_forced_out_as_a_spare(world):
    world.nova.reclaims = True
    world.open_pool(kind="personal")
    backup = world.back_up()
    server_id = taken(world, 1)[1]
    world.act(1, "destroy", 204)
    world.run()
    world.restore(backup)
    world.run(12)
    assert world.nova.servers[server_id].status == "SOFT_DELETED"


def test_a_deletion_date_from_a_backup_does_not_hold_for_a_later_sleep(world):
    world.open_pool(spares=0)
    taken(world, 1)
    world.sleep_idle()
    world.run(after_minutes=WEEK - 10)
    backup = world.back_up()
    owned = taken(world, 1)
    world.sleep_idle()
    for _ in range(2):
        world.restore(backup)
        world.run()
        world.run(after_minutes=WEEK - 60)
        assert servers_of(world, [1]) == owned


def test_with_an_empty_database_and_the_key_users_open_their_own_desktops(world, empty):
    world.open_pool(kind="personal", protocol="rdp")
    owned = taken(world, 1, 2)
    world.restore(empty)
    world.run()
    assert set(world.nova.servers) == set(owned.values())
    assert servers_of(world, owned) == owned and world.desktop(1)["protocol"] == "rdp"
    assert world.act(1, "connections", 201)["connection"]["ticket"]
    world.call(student(3), "POST", "/desktops", 404, json={"pool": "lab"})
    world.run(after_minutes=4 * WEEK)
    assert world.desktop(1)["state"] == "ready"

    world.call(ADMIN, "PATCH", "/pools/lab", 400, json={"spares": 1})
    assert "personal" in world.call(ADMIN, "POST", "/pools", 409, json=POOL)["error"]["message"]
    world.open_pool(kind="personal", protocol="rdp")
    assert taken(world, 1, 2, 3).items() > owned.items()


def test_a_personal_desktop_never_joins_a_floating_pool_of_the_same_name(world, empty):
    world.open_pool(kind="personal")
    taken(world, 1)
    world.restore(empty)
    world.open_pool()
    assert (world.desktop(1)["pool"], world.desktop(1)["kind"]) == ("lab-recovered", "personal")


def test_a_mark_counts_only_on_its_own_server_and_with_its_key(world, new_world, tmp_path):
    world.open_pool(spares=0)
    server = world.nova.servers[taken(world, 1)[1]]
    copied = {"installation": "another", "description": server.description}
    world.nova.servers["copy"] = NovaServer("copy", "ACTIVE", **copied)
    world.nova.change(server.id, description=server.description.replace(" u1 ", " u2 "))
    world.run()
    assert (len(world.desktops(1)), world.desktops(2)) == (1, [])
    assert world.nova.servers[server.id].description == server.description

    other = new_world(tmp_path / "other", nova=world.nova)
    other.run()
    assert (other.desktops(1), world.nova.deleted) == ([], [])


def test_marks_follow_a_new_key(world, new_world, tmp_path):
    world.open_pool()
    owned = taken(world, 1)
    new_key = Fernet.generate_key() + b"\n"
    (tmp_path / "key").write_bytes(new_key + (tmp_path / "key").read_bytes())
    new_world(tmp_path, nova=world.nova, clock=world.db.clock).run(12)
    (tmp_path / "new").mkdir()
    (tmp_path / "new/key").write_bytes(new_key)
    rebuilt = new_world(tmp_path / "new", nova=world.nova)
    rebuilt.run()
    assert servers_of(rebuilt, [1]) == owned


def test_the_longest_names_fit_in_a_mark(world, empty):
    user = Caller("J Smith " * 8, "js", "p" * 64, roles=("member",))
    world.open_pool(name="n" * 48, kind="personal", protocol="rdp", entitled_projects=["p" * 64])
    desktop = world.call(user, "POST", "/desktops", json={"pool": "n" * 48})["desktop"]
    world.restore(empty)
    world.run()
    (found,) = world.call(user, "GET", "/desktops")["desktops"]
    assert found["server_id"] == desktop["server_id"] is not None


def test_nobody_is_let_in_before_nova_knows_them(world):
    world.open_pool()
    world.nova.down = True
    world.request(1)
    assert [world.desktop(1)[key] for key in ("server_id", "connections")] == [None, []]
    world.nova.down = False
    for kind in ("gateway", "console"):
        world.act(1, "connections", 409, kind=kind)
    world.run(1)
    assert " u1 class " in world.nova.servers[world.desktop(1)["server_id"]].description


@pytest.mark.parametrize("minutes", [0, 120, WEEK])
@pytest.mark.parametrize("hidden", ["all", "one"])
def test_a_server_that_comes_back_is_its_users_again(world, hidden, minutes):
    world.open_pool(kind="personal", idle_minutes=0)
    owned = taken(world, 1, 2, 3)
    desktop_id = world.desktop(1)["id"]
    world.nova.hidden = set(world.nova.servers) if hidden == "all" else {owned[1]}
    world.run(2)
    world.run(1, after_minutes=minutes)
    world.nova.hidden = set()
    world.run()
    assert servers_of(world, owned) == owned and set(owned.values()) <= set(world.nova.servers)
    assert (world.desktop(1)["id"], world.desktop(1)["state"]) == (desktop_id, "ready")


def test_many_servers_vanishing_at_once_is_an_outage(world):
    world.open_pool()
    taken(world, 1, 2)
    world.nova.hidden = set(world.nova.servers)
    world.nova.calls.clear()
    world.run(after_minutes=30)
    assert set(world.nova.calls) == {("list",), ("find",), ("survey",)}
    assert world.call(ADMIN, "GET", "/pools/lab")["pool"]["waiting_for"] == "cloud-outage"
    assert world.desktop(1)["state"] == "ready"


def test_a_long_outage_neither_ends_a_personal_desktop_nor_halts_its_pool(world):
    world.open_pool(kind="personal")
    owned = taken(world, 1, 2)
    world.nova.hidden = set(world.nova.servers)
    world.run()
    world.run(after_minutes=120)
    assert taken(world, 1, 2) == owned and taken(world, 3)[3] is not None


def test_a_user_waits_with_one_spare_while_nova_refuses_the_mark(world):
    world.open_pool()
    world.nova.refusals["describe"] = "Policy doesn't allow it."
    world.request(1)
    world.run(30)
    assert (world.desktop(1)["state"], world.nova.deleted) == ("starting", [])
    assert len(world.reasons("notice")) == 1


def test_a_server_that_its_owner_booted_outlives_a_404_and_the_database(world, empty):
    server_id = "00000000-0000-4000-8000-000000000001"
    facts = {"user_id": "u1", "project_id": "class", "extra_specs": {"gpu:display": "vnc"}}
    world.nova.servers[server_id] = NovaServer(server_id, "ACTIVE", **facts)
    script = world.call(student(99), "POST", "/vendordata", json={"instance-id": server_id})
    world.run()
    world.nova.hidden = {server_id}
    world.run()
    assert world.desktop(1)["state"] == "ready"
    world.nova.hidden = set()
    world.restore(empty)
    world.run()
    assert world.desktop(1)["state"] == "ready"
    assert f"PASSWORD={world.broker.password(world.lease(1).server)}\n" in script
