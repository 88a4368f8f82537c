"""Use, waits and refusals over time, and searching the events."""

import pytest

from nova_gpu.broker.db.history_tables import LOGINS, REFUSALS, HalfHour
from nova_gpu.broker.history import sampling
from nova_gpu.model.times import timestamp
from tests.broker.fakes import ADMIN, MONDAY
from tests.broker.research import Research


@pytest.fixture
def world(new_world, tmp_path):
    found = new_world(tmp_path, Research)
    found.run(1)
    return found


def recorded(world, period="day", **query):
    steps = world.call(ADMIN, "GET", "/history", query_string={"period": period, **query})
    return [step for step in steps["history"] if step["left_queue"] is not None]


def totals(world, names, period="day"):
    sampling.sample(world.broker)
    return [sum(step[name] for step in recorded(world, period)) for name in names]


def test_a_longer_period_has_the_mean_and_the_peak_of_its_half_hours(world):
    servers = world.boot("physics", 6)
    world.wait(60)
    world.delete(*servers[2:])
    world.wait(60)
    by_start = {step["start"]: step for step in recorded(world)}
    busy, quiet = by_start[timestamp(MONDAY + 1800)], by_start[timestamp(MONDAY + 5400)]
    assert (busy["ordinary"], quiet["ordinary"], quiet["slots"]) == (6, 2, 8)
    for period, start in (("week", MONDAY), ("term", MONDAY - 12 * 3600)):
        (step,) = recorded(world, period)
        assert (step["start"], step["most_in_use"]) == (timestamp(start), 6)
        assert 3 < step["ordinary"] < 5
    assert [each["start"] for each in recorded(world, until=timestamp(MONDAY))] == [
        timestamp(MONDAY)
    ]


def test_slots_are_unknown_and_not_old_while_placement_is_down(world):
    world.boot("physics", 3)
    world.wait(20)
    world.nova.hosts = []
    world.wait(60)
    first, *_, last = recorded(world)
    assert first["most_in_use"] == 3
    assert (last["slots"], last["ordinary"], last["most_queued"]) == (None, None, 0)


def test_each_login_counts_once_by_its_wait_even_after_its_pool_is_made_anew(world):
    world.open_pool(maximum=2, spares=1)
    world.request(1)
    world.go_round()
    world.run()
    world.request(2)
    world.go_round()
    world.request(3)
    world.run(8)
    sampling.sample(world.broker)
    world.release(1)
    world.run(10)
    assert totals(world, LOGINS) == totals(world, LOGINS, "term") == [2, 0, 1]
    (step,) = recorded(world)
    assert step["most_queued"] == 1 and 80 / 3 < step["mean_wait_seconds"] < 180 / 3

    world.release(2)
    world.release(3)
    world.call(ADMIN, "DELETE", "/pools/lab", 202)
    world.run()
    world.open_pool()
    world.request(1)
    world.go_round()
    assert totals(world, LOGINS) == [3, 0, 1]


def test_each_refusal_counts_once_and_is_among_the_events(world):
    world.open_pool(spares=0)
    world.reserve("physics", 9, 1, 2, status=409)
    world.boot("physics", 8)
    refused = world.nova.add("vgpu", "physics", name="train")
    for flavor in ("plain", "batch"):
        world.nova.add(flavor, "physics")
    world.queue("physics")
    world.request(1)
    world.request(2)
    world.run()
    world.release(1)
    assert totals(world, REFUSALS) == [1, 1, 1]
    world.delete(refused)
    world.wait(60)
    assert totals(world, REFUSALS) == [1, 1, 2]
    assert recorded(world)[-1]["most_in_line"] == 1
    assert world.reasons("refuse-server") == [
        "Nova found no host for train (vgpu) of project physics"
    ]


def test_releasing_a_desktop_is_no_refusal(world):
    for number, kind in enumerate(("floating", "personal")):
        world.open_pool(name=kind, kind=kind)
        world.request(number)
        world.run()
        world.release(number)
    assert totals(world, REFUSALS) == [0, 0, 0]


def test_the_table_is_bounded_and_a_clock_that_jumps_purges_nothing(world, monkeypatch):
    monkeypatch.setattr(sampling, "ROWS_KEPT", 3)
    years = 10 * 366 * 86400
    for ahead in (1800, 3600, years):
        world.db.clock.now = MONDAY + ahead
        sampling.sample(world.broker)
    assert sorted(row.start - MONDAY for row in world.rows(HalfHour)) == [1800, 3600, years]


def test_events_are_found_by_every_word_as_plain_text(world):
    with world.db.transaction() as session:
        for subject in ("100% <b>", "100 percent", "a_b", "axb", "O'Neil\\"):
            world.db.record(session, "Lab", "note", subject, "why not", "ann")
            world.db.clock.now += 60

    def found(**query):
        events = world.call(ADMIN, "GET", "/events", query_string=query)["events"]
        return [each["subject"] for each in events]

    assert found(search="100%") == found(search="<B> lab ANN") == ["100% <b>"]
    assert found(search="a_b") == ["a_b"] and found(search="o'neil\\") == ["O'Neil\\"]
    assert found(search="100 nobody") == []
    assert found(search="why", limit=1, until=timestamp(world.now - 240)) == ["100 percent"]
    for query in ("events?search=" + "x+" * 11, "events?until=noon", "history?period=year"):
        world.call(ADMIN, "GET", f"/{query}", 400)
