"""Gathering room for a flavor, on the cloud in memory."""

import pytest

from tests.broker.fakes import ADMIN
from tests.broker.moving import Moving


@pytest.fixture
def world(new_world, tmp_path):
    return new_world(tmp_path, kind=Moving)


def test_the_fewest_moves_are_made_only_when_applied(world):
    assert world.gather()["state"] == "fits"
    lone, _ = world.nova.put("b"), [world.nova.put("a") for _ in range(2)]
    planned = world.gather()
    assert (planned["state"], planned["host"]) == ("planned", "b")
    assert [(m["id"], m["way"], m["to"], m["disturbs"]) for m in planned["servers"]] == [
        (lone, "live", "a", False)
    ]
    world.run(2)
    assert not world.changes() and world.gatherings() == []

    begun = world.gather(apply=True)
    assert world.gather(apply=True)["id"] == begun["id"]
    world.run(3)
    assert world.changes() == {"live_migrate": 1} and world.nova.disabled == {}
    assert [each["state"] for each in world.gatherings()] == ["done"]
    assert world.boot("physics", flavor="large")


@pytest.mark.parametrize("taker", ["line", "move"])
def test_the_room_is_kept_from_harvest_servers_alone(world, taker):
    world.nova.put("a")
    other = world.nova.put("b")
    if taker == "line":
        world.queue("maths", flavor="large")
        world.run(1)
    world.gather(apply=True)
    world.run(2)
    if taker == "move":
        world.drain("b")
    world.run(3)
    assert world.running("maths") if taker == "line" else world.where(other) == ("ACTIVE", "a")
    assert world.gatherings()[0]["state"] == "done"


def test_a_server_without_a_gpu_is_moved_for_its_cpus(world):
    plain = world.nova.put("a", "plain")
    world.nova.put("b", is_locked=True)
    assert [each["id"] for each in world.gather(apply=True)["servers"]] == [plain]
    world.run(3)
    assert world.boot("physics", flavor="large")


def test_a_parked_job_does_not_take_the_room_again(world):
    job, _ = world.nova.put("a", "batch"), world.nova.put("a")
    for _ in range(3):
        world.nova.put("b", is_locked=True)
    world.run(2)
    assert world.gather()["state"] == "impossible", "only 3 slots are free"
    world.nova.hosts.append("c")
    for _ in range(3):
        world.nova.put("c", is_locked=True)
    assert sorted(each["way"] for each in world.gather(apply=True)["servers"]) == ["live", "park"]
    world.run(4)
    world.run(4, after_minutes=1)
    world.submit(2)
    world.run(3)
    assert world.where(job)[1] != "a" and world.gatherings()[0]["state"] == "done"
    assert world.boot("physics", flavor="large")


def test_it_stops_when_a_server_cannot_move_and_shelves_none(world):
    world.nova.put("a")
    world.nova.put("b", is_locked=True)
    world.nova.refused = dict.fromkeys(("live_migrate", "migrate"), "refused")
    world.gather(apply=True)
    world.run(3)
    assert world.gatherings()[0]["servers"][0]["state"] == "noticed"
    assert world.changes() == {"live_migrate": 1}
    world.run(4, after_minutes=30)
    (failed,) = world.gatherings()
    assert failed["state"] == "failed" and "Nova said: no" in failed["summary"]
    assert world.changes() == {"live_migrate": 1, "migrate": 1}


def test_it_says_soon_that_another_server_has_taken_the_room(world):
    world.nova.put("a")
    world.nova.put("b", is_locked=True)
    world.gather(apply=True)
    world.nova.put("a")
    world.run(3)
    assert world.gatherings()[0]["state"] == "gathering"
    world.run(2, after_minutes=2)
    (failed,) = world.gatherings()
    assert failed["state"] == "failed" and "in use again" in failed["summary"]


def test_it_leaves_reserved_room_alone(world):
    world.nova.put("a")
    world.nova.put("b")
    world.reserve("maths", 3, 24, 30)
    assert world.gather()["state"] == "impossible"


@pytest.mark.parametrize("by_drain", [False, True])
def test_it_can_be_called_off(world, by_drain):
    server = world.nova.put("a")
    world.nova.put("b", is_locked=True)
    begun = world.gather(apply=True)
    if by_drain:
        world.drain()
    else:
        world.call(ADMIN, "DELETE", f"/gatherings/{begun['id']}", 204)
    world.run(4)
    assert world.gatherings()[0]["state"] == "failed"
    assert world.where(server) == ("ACTIVE", "b" if by_drain else "a")
    assert sum(world.changes().values()) == by_drain
