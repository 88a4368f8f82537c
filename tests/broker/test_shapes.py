"""Cards follow demand, over one host in memory with two cards."""

import pytest
from sqlalchemy import select

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Harvested
from nova_gpu.broker.harvest import submissions
from nova_gpu.model.cloud import ChangeStage, ShapeChange
from nova_gpu.model.times import timestamp
from nova_gpu.planner.jobs import JobSpec
from tests.broker import shaped
from tests.broker.fakes import ADMIN
from tests.broker.research import member
from tests.broker.shaped import FIRST, SECOND, Shaped


@pytest.fixture
def world(new_world, tmp_path):
    return new_world(tmp_path, Shaped)


def harvest(world, count, flavor="whole-batch"):
    submissions.submit(world.broker, member("physics"), "job", count, JobSpec(flavor, "debian"))


def class_in(world, minutes, seats, length=30):
    start, end = (timestamp(world.now + 60 * n) for n in (minutes, minutes + length))
    line = f"{start[:10]} {start[11:16]}-{end[11:16]} seats={seats}"
    world.open_pool(1, spares=0, maximum=8, lead_minutes=1, timetable=[line])


def pin(world, shape, status=200, address=FIRST, caller=ADMIN):
    path = f"/hosts/a/cards/{address}/shape"
    return world.call(caller, "PUT", path, status, json={"shape": shape})


def test_nothing_changes_without_demand(world):
    world.open_pool(spares=1)
    world.wait(30)
    assert world.nova.made == [] and len(world.spares()) == 1


def test_cards_go_to_harvest_work_and_one_is_back_in_time_for_a_class(world):
    class_in(world, 60, seats=3)
    harvest(world, 3)
    world.minutes(5)
    assert world.shapes == ["16Q", "16Q"] and len(world.running("physics")) == 2
    world.wait(30)
    world.minutes(24)
    assert [each.stage for each in world.spares()] == ["ready"] * 3
    assert world.shapes == ["16Q", "4Q"] and len(world.running("physics")) == 1
    world.wait(30)
    world.minutes(8)
    assert world.nova.made == ["16Q", "16Q", "4Q", "16Q"] and len(world.running("physics")) == 2
    assert world.reasons("card-changed") == [f"it is {each} now" for each in world.nova.made]
    assert world.reasons("harvest-failed") == []


def test_a_waiting_server_gets_the_card_that_has_only_harvest_servers(world):
    (stays,) = world.boot("bio")
    jobs = world.fill(7)
    told = world.call(member("chem"), "GET", "/capacity/explanation?subject=whole")["explanation"]
    assert told["can_start"] == 0 and "can be changed" in told["summary"]
    world.queue("chem", 2, "whole")
    world.minutes(8)
    assert len(world.running("chem")) == 1 and len(world.line("chem")) == 1
    assert world.nova.shapes == {FIRST: "4Q", SECOND: "16Q"} and world.status(stays) == "ACTIVE"
    assert [world.status(job) for job in jobs] == ["ACTIVE"] * 3 + ["SHELVED_OFFLOADED"] * 4


def test_the_waiting_line_gets_no_card_that_a_class_is_about_to_want(world):
    class_in(world, 12, seats=5)
    world.queue("chem", 1, "whole")
    world.minutes(12)
    assert world.nova.made == [] and len(world.spares()) == 5


def test_a_change_is_called_off_when_a_server_lands_on_the_card_first(world):
    world.nova.shapes[SECOND] = "16Q"
    world.boot("bio", flavor="whole")
    world.queue("chem", 1, "whole")
    world.go_round()
    assert world.nova.changes[FIRST].stage is ChangeStage.ASKED
    late = world.nova.add("vgpu", "bio", status="ACTIVE", task=None, node="a")
    world.nova.cards[late] = FIRST
    world.minutes(2)
    assert world.nova.changes == {} and world.nova.made == [] and world.reasons("card-called-off")


def test_a_card_whose_change_failed_is_left_alone_for_an_hour(world):
    world.nova.change_fails = True
    harvest(world, 1)
    world.minutes(8)
    world.wait(45)
    assert world.nova.made == ["16Q"] * 2
    assert world.reasons("card-failed") == ["it could not change to 16Q: the driver said no"] * 2
    world.nova.change_fails = False
    world.wait(30)
    assert len(world.running("physics")) == 1


@pytest.mark.parametrize("obstacle", ["paused", "no changer"])
def test_no_card_is_closed_for_a_change_that_nobody_would_make(world, obstacle):
    harvest(world, 1)
    world.go_round()
    assert world.nova.changes
    if obstacle == "paused":
        world.pause()
    else:
        world.nova.has_changer = False
    world.db.clock.now += 60
    world.go_round()
    assert world.nova.changes == {}


def test_a_new_broker_carries_a_change_through_from_any_step(world):
    world.fill(8)
    world.queue("chem", 1, "whole")
    for _ in range(16):
        world.loop = world.new_loop()
        world.run(1, after_minutes=0.5)
    assert world.nova.made == ["16Q"] and len(world.running("chem")) == 1
    assert len(world.running("physics")) == 4 and world.nova.changes == {}


def test_a_reservation_has_its_card_changed_and_keeps_it_from_a_pool(world):
    world.fill(8)
    hours = world.call(member("bio"), "GET", "/capacity/calendar?flavor=whole&hours=2")["hours"]
    assert [hour["count"] for hour in hours] == [2, 2]
    assert world.reserve("bio", 3, 2, 3, 409, flavor="whole")["code"] == "no-room"
    made = world.reserve("bio", 1, 2, 3, flavor="whole")
    world.minutes(6)
    assert world.shapes == ["16Q", "4Q"] and world.reasons("reservation-lacking") == []
    world.open_pool(spares=6, maximum=8)
    world.minutes(3)
    whole = next(address for address, shape in world.nova.shapes.items() if shape == "16Q")
    assert world.reserve("bio", 1, 2, 3, 409, flavor="whole", name="more")["code"] == "no-room"
    assert pin(world, "4Q", 409, whole)["error"]["code"] == "reserved"
    world.wait(120, 10)
    assert world.nova.made == ["16Q"] and world.reservation(made)["ready"] == 1
    assert len(world.boot("bio", flavor="whole")) == 1


def test_a_reservation_leaves_a_class_the_cards_that_it_will_need(world):
    world.nova.shapes = {FIRST: "16Q", SECOND: "16Q"}
    class_in(world, 90, seats=3)
    world.reserve("bio", 2, 1, 3, 409, flavor="whole")
    world.reserve("bio", 1, 1, 3, flavor="whole")


def test_a_pinned_card_changes_once_it_is_empty_and_then_ignores_demand(world):
    (server,) = world.boot("bio")
    assert pin(world, "8Q", 409)["error"]["code"] == "no-such-shape"
    pin(world, "16Q", 404, "0000:99:00.0")
    pin(world, "16Q", 403, caller=member("bio"))
    pin(world, "16Q")
    world.minutes(3)
    first, second = world.call(ADMIN, "GET", "/shapes")["shapes"]
    assert (first["next_shape"], first["next_at"], first["pinned"]) == ("16Q", None, True)
    assert first["when"] == "it changes to 16Q once it is empty; one slot is in use"
    assert (second["could_become"], second["next_shape"]) == (["16Q"], None)
    world.delete(server)
    world.open_pool(spares=6, maximum=8)
    world.minutes(5)
    assert world.nova.made == ["16Q"] and len(world.spares()) == 4
    pin(world, None)
    world.minutes(5)
    assert world.nova.made == ["16Q", "4Q"] and len(world.spares()) == 6


@pytest.mark.parametrize("silent", ["nova-compute", "changer"])
def test_a_reservation_keeps_its_place_while_its_host_is_silent_for_the_change(world, silent):
    world.nova.change_s = 3600
    world.reserve("bio", 1, 2, 3, flavor="whole")
    world.minutes(1)
    (change,) = world.nova.changes.values()
    assert change.stage is ChangeStage.STARTED
    if silent == "changer":
        world.nova.reported_at = world.now - 180
    else:
        world.nova.is_up = False
    world.minutes(4)
    assert world.reasons("reservation-lacking") == [] and len(world.nova.changes) == 1
    world.wait(10)
    assert len(world.reasons("reservation-lacking")) == 1


@pytest.mark.parametrize("has_changer", [True, False])
def test_a_request_that_the_database_has_lost_is_called_off(world, has_changer):
    world.boot("bio")
    world.nova.has_changer = has_changer
    world.nova.ask_for_shape(None, FIRST, "16Q", world.now)
    world.go_round()
    assert world.nova.changes
    world.minutes(3)
    assert world.nova.changes == {}


def test_a_project_whose_boots_are_refused_has_no_card_changed(world):
    world.queue("chem", 2, "whole")
    with world.db.transaction() as session:
        row = session.scalars(select(Harvested)).first()
        row.failures, row.retry_at = 1, world.now + 600
    world.minutes(4)
    assert world.nova.changes == {} and world.nova.made == []
    world.minutes(7)
    assert len(world.nova.changes) == 1


def test_a_change_by_hand_that_waits_for_a_server_is_neither_booked_nor_timed(world):
    world.nova.shapes[SECOND] = "16Q"
    (server,), _ = world.boot("bio"), world.boot("bio", flavor="whole")
    world.nova.change_s = 3 * 3600
    world.nova.changes[FIRST] = ShapeChange("16Q", ChangeStage.STARTED, world.now)
    world.minutes(1)
    assert world.reserve("chem", 1, 1, 2, 409, flavor="whole")["code"] == "no-room"
    world.delete(server)
    world.wait(240, 60)
    world.minutes(1)
    assert world.reasons("card-changed") == ["it is 16Q now"]
    with world.db.reading() as session:
        assert (figures.CHANGE_S, "") not in figures.durations(session)


def test_a_change_by_hand_is_in_the_event_log_of_a_cloud_without_shapes(world, monkeypatch):
    monkeypatch.setattr(shaped, "SHAPES", ())
    world.nova.changes[FIRST] = ShapeChange("layout", ChangeStage.STARTED, world.now)
    world.minutes(1)
    world.nova.changes.clear()
    world.minutes(1)
    assert world.reasons("card-changed") == ["it is as its host's layout says now"]


def test_a_card_that_a_reservation_is_to_change_is_not_pinned_as_it_is(world):
    world.reserve("bio", 2, 2, 3, flavor="whole")
    assert pin(world, "4Q", 409)["error"]["code"] == "reserved"
    pin(world, "16Q")
    world.minutes(5)
    assert world.shapes == ["16Q", "16Q"] and world.reasons("reservation-lacking") == []
