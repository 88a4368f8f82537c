"""Pools and harvest servers in one plan, and what a slow or failing part of it holds up."""

import threading

import pytest

from nova_gpu.broker.db.tables import Harvested
from nova_gpu.broker.planning import planning
from nova_gpu.broker.planning.inputs import Claimant
from nova_gpu.broker.pools import tending
from nova_gpu.errors import CloudError
from nova_gpu.planner.claims import Claim, Rank
from tests.broker.lending import FLAVORS, Lending


@pytest.fixture
def world(new_world, tmp_path):
    return new_world(tmp_path, Lending)


def test_a_desktop_and_a_queued_job_do_not_race_for_the_last_slot(world):
    world.nova.slots = 1
    world.submit()
    world.open_pool(spares=1)
    assert [server.status for server in world.nova.servers.values()] == ["ACTIVE"]
    assert (len(world.spares()), world.phases()) == (1, ["queued"])


def test_a_job_that_loses_its_slot_leaves_no_server_and_runs_later(world):
    world.nova.slots = 1
    world.submit()
    world.go_round()
    world.nova.add("vgpu", status="ACTIVE", task=None, node="host")
    world.run()
    (ordinary,) = world.nova.servers
    assert world.phases() == ["queued"]
    world.nova.remove(ordinary)
    world.run(4, after_minutes=2)
    assert world.phases() == ["running"]


@pytest.mark.parametrize("facts", [{"has_run": True}, {"fault": "the image is gone"}])
def test_any_other_server_in_error_is_left_to_its_owner(world, facts):
    world.submit()
    world.go_round()
    (server,) = world.nova.servers
    failed = {"status": "ERROR", "task": None, "fault": "No valid host was found."}
    world.nova.change(server, **{**failed, **facts})
    world.run()
    assert (world.phases(), world.calls("delete")) == (["failed"], [])


def test_a_boot_that_sticks_is_reported_once_and_keeps_no_slot_from_the_next(world):
    world.nova.slots = 1
    world.submit(2)
    world.go_round()
    (server,) = world.nova.servers
    world.nova.stuck.add(server)
    world.nova.change(server)
    world.run()
    assert world.phases() == ["queued", "starting"]
    world.run(after_minutes=181)
    assert world.phases() == ["running", "starting"]
    assert world.reasons("harvest-failed") == ["Nova left it in the task scheduling"]


def test_a_shelve_by_somebody_else_is_not_put_down_to_the_owner(world):
    first, _ = world.fill()
    world.nova.act(first, "shelve", user="admin")
    world.run()
    assert world.reasons("leave-shelved") == [
        "the broker did not shelve it, so it does not resume it"
    ]


def test_desktops_boot_while_the_list_of_everyones_servers_hangs(world, monkeypatch):
    world.fill(1)
    answered = threading.Event()
    monkeypatch.setattr(world.nova, "changed", lambda _: answered.wait(60) and [])
    created = threading.Event()
    create = world.nova.create
    monkeypatch.setattr(world.nova, "create", lambda *each: (create(*each), created.set())[0])
    world.open_pool(rounds=0, spares=1)
    try:
        for _ in range(100):
            world.loop.once(patience_s=0.05)
            if created.wait(0.2):
                break
        assert created.is_set()
    finally:
        answered.set()
        world.loop.wait()


@pytest.mark.parametrize("call", ["changed", "allocations", "hold"])
def test_nothing_is_parked_on_a_plan_that_lacks_a_part(world, monkeypatch, call):
    world.nova.slots = 3
    for server in world.fill(2):
        world.nova.change(server)

    def fail(*_):
        raise CloudError("HTTP 500")

    monkeypatch.setattr(world.nova, call, fail)
    world.open_pool(rounds=12, spares=2)
    assert (len(world.spares()), world.phases()) == (1, ["running"] * 2)


def test_a_server_that_gains_a_disk_after_the_plan_is_not_shelved(world, monkeypatch):
    world.nova.slots = 1
    (server,) = world.fill()
    survey = world.nova.survey

    def resized_meanwhile():
        (row,) = world.rows(Harvested)
        if row.park_at is not None and row.park_at <= world.db.clock():
            world.nova.change(server, flavor=FLAVORS["batch-with-disk"])
        return survey()

    monkeypatch.setattr(world.nova, "survey", resized_meanwhile)
    world.open_pool(rounds=20, spares=1)
    assert world.reasons("harvest-failed") == ["parking would wipe its ephemeral disk"]
    assert world.calls("shelve") == []


def test_a_late_look_that_has_lain_unused_is_made_again(world, monkeypatch):
    world.nova.slots = 1
    (server,) = world.fill()
    answered, changed = threading.Event(), world.nova.changed
    monkeypatch.setattr(world.nova, "changed", lambda since: answered.wait(60) and changed(since))
    # The survey begins once the plan has given up waiting for the look.
    survey = world.nova.survey
    monkeypatch.setattr(world.nova, "survey", lambda: answered.set() or survey())
    world.open_pool(rounds=0, spares=1)
    world.loop.once(patience_s=0.05)
    world.loop.wait()
    world.nova.change(server, flavor=FLAVORS["batch-with-disk"])
    world.run(2, after_minutes=60)
    assert world.reasons("give-notice") == []


def test_a_pool_that_cannot_be_tended_for_a_moment_keeps_its_hold(world, monkeypatch):
    world.nova.slots = 1
    world.fill()
    world.open_pool(rounds=3, spares=1)
    assert world.phases() == ["noticed"]
    monkeypatch.setattr(tending, "unchanged", lambda *_: 1 / 0)
    world.run(3)
    assert (world.reasons("let-off"), world.nova.held.amounts["VGPU"]) == ([], 1)


@pytest.mark.parametrize("call", ["allocations", "hold"])
def test_a_desktop_boots_while_placement_hangs_for_harvesting(world, monkeypatch, call):
    world.nova.slots = 2
    (server,) = world.fill(1)
    world.nova.change(server)
    answered = threading.Event()
    monkeypatch.setattr(world.nova, call, lambda *_: answered.wait(60) and {})
    world.open_pool(rounds=0, spares=1)
    try:
        for _ in range(100):
            world.loop.once(patience_s=0.2)
            if ("create",) in world.nova.calls:
                break
        assert ("create",) in world.nova.calls
    finally:
        answered.set()
        world.loop.wait()


def test_a_steady_pass_asks_placement_about_no_server(world):
    world.fill()
    world.nova.calls.clear()
    world.run(2, after_minutes=30)
    assert ("survey",) in world.nova.calls and ("allocations",) not in world.nova.calls


def test_a_retry_is_not_put_off_by_a_clock_that_is_set_back(world):
    world.nova.refused = {"create": "over-quota"}
    world.submit()
    world.run(2)
    world.nova.refused = {}
    world.db.clock.now -= 86400
    world.run(2)
    world.run(4, after_minutes=15)
    assert [row.phase for row in world.rows(Harvested)] == ["running"]


def test_a_new_kind_of_claim_needs_only_its_class_and_its_place_in_the_list(world, monkeypatch):
    class Headroom(Claimant):
        def claims(self, inputs):
            return [Claim("headroom", "", inputs.footprint("vgpu"), Rank.SPARE, at_once=0)]

    monkeypatch.setattr(planning, "CLAIMANTS", (*planning.CLAIMANTS, Headroom))
    world.loop = world.new_loop()
    world.fill()
    world.run(12)
    assert (world.phases(), world.nova.held.amounts["VGPU"]) == (["parked", "running"], 1)
