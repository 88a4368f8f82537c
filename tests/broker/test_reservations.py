"""Reservations, over hosts in memory: two of four cards each."""

import dataclasses

import pytest

from nova_gpu.broker.notices import outbox
from nova_gpu.model.times import seconds_of, timestamp
from tests.broker.fakes import ADMIN
from tests.broker.research import FLAVORS, HOUR, Research, member


@pytest.fixture
def world(new_world, tmp_path, monkeypatch):
    made, tell = new_world(tmp_path, Research), outbox.tell
    made.told = []

    def recorded(session, now, owner, kind, *words, **facts):
        tell(session, now, owner, kind, *words, **facts)
        made.told.append(kind)

    monkeypatch.setattr(outbox, "tell", recorded)
    return made


def test_lent_cards_are_free_at_the_start_and_its_servers_are_shelved_at_the_end(world):
    jobs = world.fill(8)
    made = world.reserve("bio", 2, 1, 3)
    world.wait(25)
    assert len(world.running("physics")) == 8
    world.wait(35)
    assert (world.reservation(made)["state"], world.reservation(made)["ready"]) == ("active", 2)
    assert world.boot("other") == world.boot("other", flavor="batch") == []
    assert world.boot("bio", flavor="hungry") == []
    own = world.boot("bio", 3)
    world.wait(110, 10)
    assert len(own) == 2 and sorted(world.reservation(made)["servers"]) == sorted(own)
    assert [world.status(each) for each in own] == ["ACTIVE"] * 2
    world.wait(30)
    assert [world.status(each) for each in own] == ["SHELVED_OFFLOADED"] * 2
    assert [world.status(each) for each in jobs] == ["ACTIVE"] * 8
    assert world.nova.deleted == [] and not any(world.nova.floors.values())
    ending = ["server-warning"] * 2 + ["server-shelved"] * 2
    assert world.told == ["reservation-start", *ending, "reservation-end"]


def test_a_refusal_offers_the_earliest_time_that_works(world):
    world.boot("other", 2)
    first = world.reserve("bio", 5, 1, 10)
    refusal = world.reserve("chem", 2, 2, 4, 409)
    earliest = seconds_of(first["end"]) + 1800
    assert (refusal["code"], refusal["earliest_start"]) == ("no-room", timestamp(earliest))
    assert timestamp(earliest) in refusal["message"]
    later = (earliest - world.now) / HOUR
    world.reserve("chem", 2, later, later + 2)
    assert world.reserve("chem", 7, 50, 51, 409)["earliest_start"] is None

    query = {"flavor": "vgpu", "hours": 14}
    hours = world.call(member("art"), "GET", "/capacity/calendar", query_string=query)["hours"]
    assert [hour["count"] for hour in hours] == [1] * 11 + [4, 4, 6]


def test_a_parked_server_that_nova_still_shows_on_its_node_has_nothing_to_give(world, monkeypatch):
    world.boot("other", 8)
    parked = world.nova.add(status="SHELVED_OFFLOADED", task=None)
    shown = dataclasses.replace(world.nova.servers[parked], node="a")
    listed = world.nova.changed
    monkeypatch.setattr(world.nova, "changed", lambda since: [*listed(since), shown])
    world.reserve("bio", 1, 1, 2, 409)


def test_cpus_are_reserved_too_and_kept_from_servers_without_a_gpu(world):
    world.reserve("bio", 3, 1, 2, 409, flavor="hungry")
    world.reserve("bio", 2, 1, 2, flavor="hungry")
    assert len(world.boot("other", 4, "plain")) == 2
    world.wait(60, 10)
    assert len(world.boot("bio", 2, "hungry")) == 2


def test_a_timetable_keeps_its_seats_also_before_the_reservation(world):
    world.open_pool(maximum=6, spares=0, timetable=["tue 09:00-11:00 seats=6"])
    world.reserve("bio", 8, 1, 3)
    world.reserve("chem", 3, 48, 50, 409)
    world.reserve("chem", 2, 48, 50)


def test_a_pool_takes_lent_cards_back_but_no_reserved_ones(world):
    world.fill(8)
    world.reserve("bio", 6, 24, 25)
    world.open_pool(maximum=6, spares=4)
    world.wait(20, 1)
    assert len(world.running("desktops")) == 2 and len(world.running("physics")) == 6
    assert world.pool.waiting_for == "no-gpu" and world.nova.deleted == []


def test_the_holds_need_no_broker_and_end_by_themselves(world):
    world.reserve("bio", 7, 5, 6)
    world.db.clock.now += 5 * HOUR
    assert len(world.boot("other", 2)) == 1 and world.boot("physics", flavor="batch") == []
    assert len(world.boot("bio", 5)) == 5
    world.db.clock.now += HOUR
    assert len(world.boot("other", 2)) == 2


def test_unused_cards_are_lent_until_they_are_recalled(world):
    world.fill(8)
    made = world.reserve("bio", 2, 1, 9)
    world.wait(100, 10)
    world.run()
    assert world.reservation(made)["state"] == "lent" and len(world.running("physics")) == 8
    world.change(made, recall=True)
    world.wait(5, 1)
    assert world.reservation(made)["ready"] == 2
    assert world.told == ["reservation-start", "reservation-lent", "reservation-ready"]
    world.wait(40, 10)
    world.run()
    # A boot that fails recalls them too.
    assert world.boot("bio") == []
    world.wait(5, 1)
    assert len(world.boot("bio", 2)) == 2


def test_another_card_takes_a_sick_ones_place_or_the_owner_is_told(world):
    made = world.reserve("bio", 7, 1, 5)
    world.nova.broken_cards = {("a", 0)}
    world.run(1)
    assert world.told == [] and world.reservation(made)["lacking"] == 0
    world.nova.broken_cards.add(("b", 0))
    world.run(1)
    assert world.told == ["reservation-lacking"] and world.reservation(made)["lacking"] == 1
    world.nova.broken_cards.clear()
    world.wait(60, 10)
    own = world.boot("bio", 7)
    world.run(1)
    world.nova.broken_cards = {world.nova.cards[own[0]][0]}
    world.run(2)
    assert world.told[1:] == ["reservation-whole", "reservation-start", "reservation-sick"]
    assert world.boot("other") == [] and len(world.boot("bio")) == 1


def test_a_server_that_ran_before_is_left_alone(world):
    (before,) = world.boot("bio")
    made = world.reserve("bio", 1, 0, 1.5)
    world.nova.change(before, launched_at=world.now)  # As after a rebuild.
    own = world.boot("bio")
    world.wait(10)
    assert world.reservation(made)["servers"] == own
    world.wait(100, 10)
    assert world.running("bio") == [before]


def test_a_change_is_checked_and_an_extension_puts_the_shelving_off(world):
    made = world.reserve("bio", 8, 0, 1.5)
    own = world.boot("bio", 8)
    world.run(1)
    world.reserve("chem", 1, 4, 5)
    world.wait(50, 10)
    world.change(made, 409, end=timestamp(world.now + 5 * HOUR))
    world.change(made, 409, count=7)
    assert world.reservation(made)["end"] == made["end"]
    world.change(made, end=timestamp(world.now + 2 * HOUR))
    world.wait(110, 10)
    assert world.running("bio") == own
    world.wait(30)
    assert world.running("bio") == []


def test_deleting_one_gives_its_servers_their_notice(world):
    made = world.reserve("bio", 8, 0, 24)
    own = world.boot("bio", 2)
    world.run(1)
    world.call(member("bio"), "DELETE", f"/reservations/{made['id']}", 204)
    world.wait(50, 10)
    assert world.running("bio") == own and len(world.boot("other", 6)) == 6
    world.wait(30)
    assert world.running("bio") == [] and world.nova.deleted == []


@pytest.mark.parametrize(
    ("count", "start_h", "end_h", "words"),
    [(1, 1, 170, "hours in one"), (1, 721, 722, "days ahead"), (5, 1, 168, "GPU-hours")],
)
def test_the_operators_limits_hold(world, count, start_h, end_h, words):
    assert words in world.reserve("bio", count, start_h, end_h, 409)["message"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"start": "2027-01-05T09:00"}, "with its zone"),
        ({"start": "2027-01-05"}, "with its zone"),
        ({"start": "2027-01-01T09:00Z"}, "has passed"),
        ({"end": "2027-01-05T09:30+01:00"}, "after the start"),
        ({"flavor": "secret"}, "no flavor"),
        ({"flavor": "batch"}, "harvest submit"),
        ({"flavor": "scratch"}, "could not be shelved"),
        ({"flavor": "plain"}, "no host in service"),
    ],
    ids=str,
)
def test_a_bad_request_is_told_why(world, change, words):
    body = {"name": "x", "flavor": "vgpu", "start": "2027-01-05T09:00Z", "end": "2027-01-05T12:00Z"}
    refusal = world.call(member("bio"), "POST", "/reservations", 400, json={**body, **change})
    assert words in refusal["error"]["message"]


def test_a_member_learns_nothing_of_hosts_or_other_projects(world):
    made, (failed,) = world.reserve("bio", 7, 1, 2), [world.nova.add("large", "chem", name="mine")]
    world.nova.settle()
    chem = member("chem")
    for method in ("GET", "DELETE"):
        world.call(chem, method, f"/reservations/{made['id']}", 404)
    world.call(chem, "GET", "/reservations?all=true", 403)
    assert len(world.call(ADMIN, "GET", "/reservations?all=true")["reservations"]) == 1
    world.run(1)
    rows = world.call(chem, "GET", "/capacity")["capacities"]
    assert {row["flavor"]: row["can_start"] for row in rows}.items() >= {
        "vgpu": 1,
        "large": 0,
    }.items()
    told = world.call(chem, "GET", "/capacity/explanation?subject=mine")["explanation"]
    assert (told["server"], told["can_start"]) == (failed, 0) and "reserved" in told["summary"]
    assert "secret" not in str(rows) and "bio" not in str([rows, told])
    world.call(member("bio"), "GET", f"/capacity/explanation?subject={failed}", 404)


def test_a_recall_does_not_take_what_was_freed_for_another(world):
    world.nova.hosts = ["a"]
    world.fill(4)
    lent = world.reserve("bio", 2, 0.6, 9)
    world.reserve("chem", 2, 2, 4)
    world.wait(110, 10)
    world.change(lent, recall=True)
    world.run(1)
    assert world.reservation(lent)["ready"] == 0
    world.nova.refused["shelve"] = "refused"
    world.wait(10)
    assert world.boot("bio") == [] and len(world.boot("chem", 2)) == 2


def test_a_lent_reservation_is_told_so_once(world):
    world.reserve("bio", 8, 0, 9)
    world.wait(40, 10)
    for _ in range(3):
        (job,) = world.boot("physics", flavor="batch")
        world.run(2)
        world.delete(job)
        world.run(2)
    assert world.told == ["reservation-start", "reservation-lent"]


@pytest.mark.parametrize("backed_up_after", [10, 80])
def test_a_restore_does_not_end_a_server_a_second_time(world, backed_up_after):
    world.reserve("bio", 1, 0, 1.5)
    (server,) = world.boot("bio")
    world.wait(backed_up_after, 10)
    backup = world.back_up()
    world.wait(120 - backed_up_after, 10)
    world.nova.act(server, "unshelve", user="owner")
    world.nova.settle()
    world.restore(backup)
    world.wait(90, 10)
    assert world.status(server) == "ACTIVE" and world.calls("shelve") == [server]


def test_a_server_ends_despite_a_tag_or_a_time_out_of_the_list(world, monkeypatch):
    world.reserve("bio", 1, 0, 1.5)
    (server,) = world.boot("bio")
    world.nova.change(server, installation="anyone can set this tag")
    world.wait(10)
    monkeypatch.setattr(world.nova, "changed", lambda since: [])
    world.wait(100, 10)
    assert world.status(server) == "SHELVED_OFFLOADED"


def test_a_server_that_is_resized_leaves_its_reservation(world):
    world.reserve("bio", 1, 0, 1.5)
    (server,) = world.boot("bio")
    world.wait(10)
    world.nova.change(server, flavor=FLAVORS["scratch"])
    world.wait(100, 10)
    assert world.status(server) == "ACTIVE" and world.told[-1] == "reservation-end"


def test_one_that_is_deleted_with_its_server_frees_its_cards_at_once(world):
    made = world.reserve("bio", 8, 0, 24)
    own = world.boot("bio", 8)
    world.run(1)
    world.delete(*own)
    world.call(member("bio"), "DELETE", f"/reservations/{made['id']}", 204)
    world.run(2)
    assert len(world.boot("other", 8)) == 8
