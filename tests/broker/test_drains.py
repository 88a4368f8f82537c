"""Draining a host and returning it, on the cloud in memory."""

import dataclasses
import itertools

import pytest

from nova_gpu.broker import metrics
from nova_gpu.broker.drains import readiness
from nova_gpu.doctor import cloud as doctor
from nova_gpu.doctor.audit import Audit
from nova_gpu.doctor.finding import Severity
from nova_gpu.errors import ApiError, CloudError
from nova_gpu.model.cloud import ChangeStage, ShapeChange, State
from nova_gpu.model.times import seconds_of
from nova_gpu.options import AGENT_TIMEOUT_S
from nova_gpu.placement.snapshot import Snapshot
from tests.broker.fakes import ADMIN, student
from tests.broker.moving import Moving

SHELVED = "SHELVED_OFFLOADED", None


@pytest.fixture
def world(new_world, tmp_path):
    made = new_world(tmp_path, kind=Moving)
    # Or the notices would be pruned, since they have no way out.
    made.loop._delivery.prune = lambda: None
    return made


def fill(world, host, count=4, flavor="vgpu"):
    return [world.nova.put(host, flavor, "others") for _ in range(count)]


def with_desktop(world, **settings):
    """Return the server of a desktop in use on the first host."""
    world.open_pool(0, idle_minutes=0, **settings)
    world.request(1)
    world.run(5)
    return world.desktop(1)["server_id"]


def test_each_kind_of_server_leaves_in_its_own_way(world):
    desktop = with_desktop(world, spares=1)
    (spare,) = (row.nova_id for row in world.spares())
    job, ordinary = world.nova.put("a", "batch"), world.nova.put("a")
    world.run(4)

    before = world.changes()
    foreseen = world.drain(dry_run=True)
    ways = {desktop: "live", spare: "delete", job: "park", ordinary: "live"}
    assert {each["id"]: each["way"] for each in foreseen["servers"]} == ways
    world.run(4)
    assert (world.changes(), world.nova.disabled) == (before, {})
    assert world.call(ADMIN, "GET", "/drains") == {"drains": []}

    world.drain(reason="a new driver")
    assert world.nova.disabled == {"a": "nova-gpu drain: a new driver"}
    world.run(4)
    assert world.where(job) == ("ACTIVE", "a"), "its notice has not run out"
    assert "nova-gpu:park-at" in world.nova.servers[job].metadata
    world.run(5, after_minutes=1)
    done = world.progress()
    assert (done["state"], done["done"], done["total"]) == ("empty", 4, 4)
    assert {world.where(each) for each in (desktop, ordinary, job)} == {("ACTIVE", "b")}
    assert [each.id for each in world.nova.deleted] == [spare]
    assert world.desktop(1)["state"] == "ready" and world.notices == []
    assert world.reasons("drain") == ["a new driver"] and world.reasons("drained")
    sample = metrics.registry(world.broker).get_sample_value
    assert sample("nova_gpu_drain_servers", {"host": "a", "state": "done"}) == 4
    assert sample("nova_gpu_moves_total", {"way": "live", "result": "done"}) == 2

    world.give_back()
    assert world.nova.disabled == {}
    world.run(2)
    assert world.progress()["state"] == "returned"


def test_a_cold_move_comes_after_notice_and_is_confirmed(world):
    desktop, ordinary = with_desktop(world, spares=0), world.nova.put("a")
    stopped = world.nova.put("a", "plain", status="SHUTOFF", user_id="away")
    world.nova.broken.add("migrating")
    world.drain()
    world.run(8)
    assert world.where(stopped) == ("SHUTOFF", "b") and world.told("away") == []
    assert world.told("u1") == world.told("owner") == ["move-warning"]
    move, notice = world.move(desktop), world.desktop(1)["notice"]
    assert (move["way"], move["state"], move["disturbs"]) == ("cold", "noticed", True)
    assert notice == {"reason": "maintenance", "action": "move", "at": move["at"]}
    world.wait(25, step=25)
    assert world.where(desktop) == world.where(ordinary) == ("ACTIVE", "a")

    world.silent_hop = "network"
    world.wait(5)
    world.run(4)
    assert world.where(desktop) == world.where(ordinary) == ("ACTIVE", "b")
    assert world.desktop(1)["state"] == "starting", "it is ready only when its display answers"
    world.silent_hop = None
    world.run(4)
    assert (world.desktop(1)["state"], world.desktop(1)["notice"]) == ("ready", None)
    assert world.progress()["state"] == "empty"


def test_what_has_no_room_is_shelved_by_the_time_given_and_comes_back(world):
    desktop, ordinary = with_desktop(world, spares=0), world.nova.put("a")
    stopped = world.nova.put("a", status="SHUTOFF")
    fill(world, "b")
    drain = world.drain(in_minutes=120)
    world.run(1)
    world.wait(100, step=50)
    assert seconds_of(world.move(ordinary)["at"]) == seconds_of(drain["by"]) - 900
    assert world.changes()["shelve"] == 0
    world.wait(5)
    world.run(4)
    assert {world.where(each) for each in (desktop, ordinary, stopped)} == {SHELVED}
    assert world.progress()["state"] == "empty" and world.changes()["shelve"] == 3
    assert (world.stage(1), world.lease(1).slept_for) == ("shelved", "maintenance")
    world.run(3)
    assert world.desktop(1)["delete_at"] is None

    world.nova.broken_cards = {("a", 0), ("a", 1), ("a", 2)}
    world.give_back(force=True)
    world.run(4)
    assert world.desktop(1)["state"] == "ready" and world.where(ordinary) == SHELVED
    assert world.progress()["state"] == "returning"
    world.nova.broken_cards = set()
    world.run(4)
    assert world.where(desktop) == world.where(ordinary) == ("ACTIVE", "a")
    assert world.where(stopped) == SHELVED and world.progress()["state"] == "returned"
    assert world.told("u1") == ["move-warning", "server-shelved", "server-back"]
    assert world.changes()["unshelve"] == 2 and not world.changes()["reboot"]


def test_a_server_that_its_owner_has_shelved_is_not_brought_back(world):
    ours, theirs = world.nova.put("a"), world.nova.put("a")
    others = fill(world, "b")
    world.drain(in_minutes=0)
    world.run(2)
    world.nova.act(theirs, "shelve", user="owner")
    world.run(3, after_minutes=1)
    world.delete(others[0])
    for action in ("unshelve", "shelve"):
        world.nova.act(ours, action, user="owner")
        world.nova.settle()
    world.give_back()
    world.run(4)
    assert world.where(ours) == world.where(theirs) == SHELVED
    assert world.progress()["state"] == "returned"


def test_what_cannot_leave_without_loss_is_named_and_left(world):
    put, vtpm = world.nova.put, {"hw:tpm_version": "2.0"}
    reasons = {
        put("a", "scratch"): "no other host has room for it; shelving would wipe its ephemeral",
        put("a", "disk", extra_specs=vtpm, status="SHUTOFF"): "shelves no server with a vTPM",
        put("a", "disk", is_locked=True): "it is locked",
        put("a", "disk", status="RESCUE"): "it is in rescue",
        put("a", "disk", status="VERIFY_RESIZE"): "awaits its owner",
        put("a", "disk", status="ERROR"): "it is in ERROR",
        put("a", "disk", host_status="DOWN"): "its host is down",
    }
    fill(world, "b")
    world.drain(in_minutes=0)
    world.run(2, after_minutes=2)
    world.run(2, after_minutes=2)
    found = world.progress()
    assert (found["state"], found["is_overdue"], found["total"]) == ("blocked", True, len(reasons))
    for each in found["servers"]:
        assert reasons[each["id"]] in each["reason"]
    assert not world.changes() and world.notices == []


def test_room_goes_first_to_what_cannot_be_shelved_and_is_taken_from_harvest(world):
    plain, scratch = world.nova.put("a"), world.nova.put("a", "scratch")
    fill(world, "b", 3)
    job = world.nova.put("b", "batch")
    world.run(2, after_minutes=11)
    world.run(2, after_minutes=11)
    world.drain()
    world.run(2)
    world.run(5, after_minutes=1)
    assert (world.where(scratch), world.where(job)) == (("ACTIVE", "b"), SHELVED)
    assert (world.move(plain)["way"], world.move(plain)["state"]) == ("shelve", "noticed")


def test_novas_refusals_are_named_and_tried_again_only_on_request(world):
    server = world.nova.put("a")
    world.nova.refused = dict.fromkeys(("live_migrate", "migrate", "shelve"), "refused")
    world.drain(in_minutes=0)
    world.run(3)
    world.run(3, after_minutes=1)
    assert (world.progress()["state"], world.move(server)["reason"]) == ("blocked", "Nova said: no")
    assert world.changes() == {"live_migrate": 1, "migrate": 1, "shelve": 1}
    world.nova.refused = {}
    world.drain()
    world.run(3)
    assert world.where(server) == ("ACTIVE", "b")


def test_a_vtpm_that_only_nova_knows_of_is_not_moved_cold(world, monkeypatch):
    def refuse(*_):
        raise ApiError(409, "refused", "Operation 'live-migration' not supported for vTPM-enabled")

    server = world.nova.put("a")
    monkeypatch.setattr(world.nova, "act", refuse)
    world.drain(in_minutes=0)
    world.run(2)
    assert world.move(server)["state"] == "left" and world.notices == []


def test_a_live_move_that_never_ends_is_aborted(world):
    server = world.nova.put("a")
    world.nova.stuck.add(server)
    world.drain()
    world.run(2)
    world.run(1, after_minutes=55)
    assert world.move(server)["state"] == "moving" and not world.calls("abort")
    world.run(3, after_minutes=6)
    assert world.calls("abort") == [server]
    assert (world.move(server)["way"], world.move(server)["state"]) == ("cold", "noticed")


def test_a_move_that_nova_leaves_half_done_is_reported_and_not_reset(world):
    server = world.nova.put("a", status="SHUTOFF")
    world.nova.stuck.add(server)
    world.drain()
    world.run(2)
    world.run(2, after_minutes=200)
    assert world.progress()["state"] == "blocked" and not world.calls("reset_state")
    assert "left it in the task" in world.move(server)["reason"]


def test_a_stopped_server_that_is_started_at_the_last_moment_gets_notice(world, monkeypatch):
    server, find = world.nova.put("a", status="SHUTOFF"), world.nova.find

    def started(server_id):
        world.nova.change(server, status="ACTIVE")
        return find(server_id)

    monkeypatch.setattr(world.nova, "find", started)
    world.nova.broken.add("migrating")
    world.drain()
    world.run(1)
    world.run(2, after_minutes=2)
    world.run(2, after_minutes=1)
    assert not world.changes()["migrate"] and world.move(server)["state"] == "noticed"


def test_a_notice_that_ran_out_while_no_broker_ran_is_given_anew(world):
    server = world.nova.put("a")
    fill(world, "b")
    world.drain()
    world.run(2)
    world.db.clock.now += 86400
    world.run(3)
    assert world.where(server) == ("ACTIVE", "a") and world.told("owner") == ["move-warning"] * 2


def test_nothing_moves_while_the_broker_is_paused_or_a_card_changes(world):
    server = world.nova.put("a")
    world.pause()
    assert "paused" in world.drain()["notes"][0]
    del world.nova.disabled["a"]
    world.run(2)
    assert not world.changes() and not world.nova.disabled
    world.pause(False)
    world.nova.change_of_cards = ShapeChange("whole", ChangeStage.STARTED, world.now)
    world.run(2)
    assert not world.changes() and "a" in world.nova.disabled
    world.nova.change_of_cards = None
    world.run(3)
    assert world.where(server) == ("ACTIVE", "b")


def test_a_return_calls_off_the_notices(world):
    desktop = with_desktop(world, spares=0)
    fill(world, "b")
    world.drain()
    world.run(2)
    world.give_back()
    world.run(2, after_minutes=40)
    assert world.where(desktop) == ("ACTIVE", "a") and world.desktop(1)["notice"] is None
    assert world.told("u1") == ["move-warning", "move-called-off"]


@pytest.mark.parametrize("is_before", [True, False])
def test_a_host_that_an_operator_has_disabled_stays_so(world, is_before):
    if is_before:
        world.nova.disabled["a"] = "bad fan"
    world.drain()
    if not is_before:
        world.nova.disabled["a"] = "bad fan"
    world.run(2)
    assert "stays disabled" in world.give_back()["notes"][0]
    world.run(2)
    assert world.nova.disabled == {"a": "bad fan"}


def test_it_names_the_reservation_that_it_would_break(world):
    kept = world.reserve("maths", 3, 24, 30, name="kept")
    assert world.drain(dry_run=True)["reservations"] == []
    broken = world.reserve("physics", 3, 24, 30, name="paper")
    assert kept["id"] in world.drain("a", 409)["message"]
    refusal = world.drain("b", 409)
    assert refusal["code"] == "breaks-reservation" and "lose 2 of its 3" in refusal["message"]
    (foreseen,) = world.drain("b", dry_run=True)["reservations"]
    assert broken["id"] in foreseen and kept["id"] not in foreseen
    assert world.nova.disabled == {} and world.call(ADMIN, "GET", "/drains") == {"drains": []}
    world.drain("b", break_reservations=True)
    world.drain("b", reason="it needs no second flag")
    world.run(2)
    assert (world.reservation(kept)["lacking"], world.reservation(broken)["lacking"]) == (0, 2)


def test_a_reservations_server_is_shelved_only_if_the_operator_says_so(world):
    fill(world, "b")
    world.reserve("physics", 1, 0, 30, name="paper")
    (server,) = world.boot("physics")
    world.run(2)
    assert "paper" in world.drain(status=409)["message"]
    assert world.drain(break_reservations=True, in_minutes=0)["servers"][0]["way"] == "shelve"
    world.run(1)
    world.run(2, after_minutes=1)
    assert world.where(server) == SHELVED


def test_a_host_that_is_not_ready_is_returned_only_by_force(world):
    world.drain()
    nova = world.nova
    for trouble, value, code in (
        (nova.dead, "a", "host-down"),
        (nova.silent, "a", "agent-silent"),
        (nova.broken_cards, ("a", 1), "card-out-of-service"),
    ):
        trouble.add(value)
        refusal = world.give_back(status=409)
        assert refusal["code"] == "host-not-ready" and code in refusal["message"]
    assert "a" in nova.disabled
    world.give_back(force=True)
    assert nova.disabled == {} and "host-down" in world.reasons("return")[0]


def test_the_brokers_check_of_a_host_finds_what_the_doctor_does(world):
    world.nova.put("a")
    sound, now, codes = world.nova.survey().nodes[0].host, world.now, set()
    (address, card), (key, provider) = (
        next(iter(sound.cards.items())),
        next(iter(sound.providers.items())),
    )
    for state, offers, used, capacity, left_over, heartbeat in itertools.product(
        State, (card.offers, ()), (0, 1), (1, 2), (False, True), (now, 0)
    ):
        own = dataclasses.replace(provider, used=used, capacity=capacity)
        host = dataclasses.replace(
            sound,
            heartbeat=heartbeat,
            cards={address: dataclasses.replace(card, state=state, offers=offers)},
            providers={key: own},
            left_over={"old": own} if left_over else {},
        )
        findings = doctor.check(Audit(Snapshot({"a": host})), now, AGENT_TIMEOUT_S)
        grave = {each.code.value for each in findings if each.severity is not Severity.INFO}
        assert set(readiness.faults(host, (), now).values()) == grave
        codes |= grave
    assert len(codes) == 5
    gone = dataclasses.replace(sound, cards={}, providers={})
    assert readiness.faults(gone, [address], now) == {
        f"card {address} is missing": "card-out-of-service"
    }


@pytest.mark.parametrize("arrives", [False, True], ids=["before", "after"])
def test_a_broker_that_dies_at_each_call_carries_on(world, monkeypatch, arrives):
    """Each kind of call first ends without an answer, and a new broker makes every pass."""
    live, cold = world.nova.put("a"), world.nova.put("a", status="SHUTOFF")
    large = world.nova.put("a", "hungry")
    world.nova.put("b", "plain", "others")
    fill(world, "b", 1)
    world.nova.change(large, status="SUSPENDED")
    died = set()

    def dying(call):
        def wrapper(*arguments):
            name = arguments[1] if call.__name__ == "act" else call.__name__
            if name in died or arrives:
                call(*arguments)
            if name not in died:
                died.add(name)
                raise CloudError("the broker has died")

        return wrapper

    def until(state):
        for _ in range(40):
            if world.progress()["state"] == state:
                return
            world.db.clock.now += 60
            world.loop = world.new_loop()
            world.run(1)
        raise AssertionError(world.progress())

    for name in ("act", "disable", "enable"):
        monkeypatch.setattr(world.nova, name, dying(getattr(world.nova, name)))
    world.drain(in_minutes=0)
    until("empty")
    assert [world.where(each) for each in (live, cold)] == [("ACTIVE", "b"), ("SHUTOFF", "b")]
    world.give_back()
    until("returned")
    assert world.where(large) == ("ACTIVE", "a") and world.nova.disabled == {}
    calls = {"live_migrate", "migrate", "confirm_resize", "shelve", "unshelve"}
    assert died == {*calls, "disable", "enable"} and world.changes() == dict.fromkeys(calls, 1)


def test_bad_requests_change_nothing(world):
    assert world.drain("nowhere", 404)["code"] == "no-such-host"
    assert "has passed" in world.drain(status=400, in_minutes=-60)["message"]
    assert "zone" in world.drain(status=400, by="tomorrow")["message"]
    assert world.give_back(status=404)["code"] == "not-drained"
    world.call(student(1), "POST", "/drains", 403, json={"host": "a"})
    world.call(student(1), "POST", "/gatherings", 403, json={"flavor": "large"})
    assert world.nova.disabled == {}
    assert world.drain("a-service")["host"] == "a"
