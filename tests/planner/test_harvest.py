import dataclasses
import itertools
import random
import statistics
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nova_gpu.capacity import fitting
from nova_gpu.model.card import Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, State, Stock
from nova_gpu.model.flavor import Flavor, Size
from nova_gpu.planner import lookahead, victims
from nova_gpu.planner.claims import Claim, PlanSettings, Rank, Verb, Yields
from nova_gpu.planner.claims import State as Phase
from nova_gpu.planner.cloud_inventory import CloudInventory
from nova_gpu.planner.inventory import Footprint, Inventory, MeasuredDurations
from nova_gpu.planner.plan import plan as weigh
from nova_gpu.planner.timetable import DesktopsWanted

NOW = 100_000.0
SLOT = Footprint("4Q", {"ram": 4}, 1, {"a": ["4Q"], "b": ["4Q"]})
OTHER = Footprint("8Q", {"ram": 4}, 1, {"a": ["8Q"]})


def job(name, host="a", footprint=SLOT, ram=4, project="p", age=3600, can_shelve=True, **facts):
    facts.setdefault("state", Phase.RUNNING if host else Phase.PARKED)
    facts.update(since=NOW - age, yields=Yields.BY_SHELVING if can_shelve else Yields.NEVER)
    takes = {footprint.kind: footprint.slots, "ram": ram} if host else {}
    return Claim(name, project, footprint, Rank.HARVEST, host=host, takes=takes, **facts)


def plan(jobs, a=0, b=0, ram=100, slots=8, waiting=0, soon=0, later=0):
    """Return, by ID, the jobs that are to go and to start beside a pool's wishes."""
    free = {"a": {"4Q": a, "8Q": 0, "ram": ram}, "b": {"4Q": b, "ram": ram}}
    wishes = [
        Claim("waiting", "lab", SLOT, Rank.USER, count=waiting),
        Claim("soon", "lab", SLOT, Rank.SPARE, count=soon, start=NOW + 200),
        Claim("later", "lab", SLOT, Rank.SPARE, count=later, start=NOW + 900),
        Claim("reserve", "", SLOT, Rank.RESERVE, count=slots // 100),
    ]
    found = weigh(Inventory(free), [*jobs, *wishes], PlanSettings(), NOW)
    actions = [action for action in found.actions if action.claim.rank is Rank.HARVEST]
    return SimpleNamespace(
        park={each.claim.id: each.reason for each in actions if each.verb is Verb.NOTICE},
        start={each.claim.id: each.reason for each in actions if each.verb is Verb.START},
        holds=found.holds,
    )


def parked(*arguments, **options):
    return sorted(plan(*arguments, **options).park)


def test_another_profile_is_parked_only_for_its_ram():
    jobs = [job("other", footprint=OTHER, age=9999), job("same", ram=1)]
    assert parked(jobs, soon=1) == ["same"]
    assert parked(jobs, soon=1, ram=0) == ["other", "same"]
    assert parked(jobs, soon=1, ram=0, a=1) == ["other"]


def test_one_victim_is_better_than_two_and_none_than_a_useless_one():
    small = [job(f"small{n}", ram=2, age=9999) for n in range(2)]
    assert parked([*small, job("large", "b")], soon=1, ram=0) == ["large"]
    assert parked(small[:1], waiting=1, ram=0) == []


def test_a_server_of_four_slots_goes_only_when_several_are_wanted():
    jobs = [job("four", "b", dataclasses.replace(SLOT, slots=4), age=9999), job("1"), job("2")]
    assert (parked(jobs, soon=1), parked(jobs, soon=3)) == (["1"], ["four"])


@pytest.mark.parametrize("courtesy", [{"age": 60}, {"nearly_done": True}])
def test_only_a_waiting_user_outranks_a_courtesy(courtesy):
    spared = job("spared", **courtesy)
    assert (parked([spared], soon=1), parked([spared], waiting=1)) == ([], ["spared"])
    assert parked([spared, job("other", park_s=900)], waiting=1) == ["other"]


def test_the_quickest_to_park_go_first_and_the_unshelvable_never():
    jobs = [job("disk", age=9999, park_s=900), job("volume", park_s=30)]
    jobs.append(job("tpm", can_shelve=False))
    assert (parked(jobs, soon=1), parked(jobs, waiting=3)) == (["volume"], ["disk", "volume"])


def test_a_park_under_way_is_counted_and_held():
    found = plan([job("going", state=Phase.LEAVING), job("next"), job("waits", None)], soon=1)
    assert (found.park, found.start, found.holds) == ({}, {}, {"a": {"4Q": 1, "ram": 4}})


def test_the_reserve_and_later_needs_are_kept_but_not_parked_for():
    waiting = [job(str(n), None) for n in range(3)]
    assert len(plan(waiting, a=3, slots=200).start) == len(plan(waiting, a=3, later=2).start) == 1
    assert parked([job("runs")], slots=200, later=2) == []


def test_projects_lose_and_gain_slots_evenly():
    jobs = [job(f"big{n}", project="big") for n in range(4)] + [job("small", age=9999)]
    assert parked(jobs, soon=3) == ["big0", "big1", "big2"]
    waiting = [job("big9", None, project="big"), job("new", None, age=1, state=Phase.WANTED)]
    assert list(plan(jobs + waiting, a=1).start) == ["new"]


def test_a_project_that_has_too_much_makes_way_but_equals_do_not_swap():
    newcomers = [job(f"new{n}", None, project="new", state=Phase.WANTED) for n in range(5)]
    assert parked([job(str(n)) for n in range(5)] + newcomers) == ["0", "1"]
    assert parked([job("0"), *newcomers]) == []


def test_a_stale_server_gets_a_turn_unless_a_desktop_would_take_the_slot():
    jobs = [job("young", age=60), job("old"), job("waits", None, age=PlanSettings().turn_s)]
    assert plan(jobs).park["old"].code == "turn"
    assert parked(jobs, later=1) == parked([jobs[0], jobs[2]]) == []
    assert parked([jobs[1], job("waits", None, age=PlanSettings().turn_s - 1)]) == []


JOBS = st.lists(
    st.builds(
        dict,
        host=st.sampled_from(["a", "b", None]),
        ram=st.integers(1, 6),
        project=st.sampled_from("pq"),
        age=st.sampled_from([10, 3600, 99_999]),
        can_shelve=st.booleans(),
        nearly_done=st.booleans(),
    ),
    max_size=7,
).map(lambda found: [job(str(n), **facts) for n, facts in enumerate(found)])
FEW = st.integers(0, 2)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(JOBS, FEW, FEW, st.integers(0, 9), FEW, FEW, FEW)
def test_a_plan_gives_nothing_out_twice(jobs, a, b, ram, waiting, soon, later):
    found = plan(jobs, a, b, ram, waiting=waiting, soon=soon, later=later)
    leaving = [each for each in jobs if each.id in found.park]
    assert all(each.host and each.yields is Yields.BY_SHELVING for each in leaving)
    assert waiting or not any(each.nearly_done or each.since > NOW - 600 for each in leaving)
    assert all(each.host is None for each in jobs if each.id in found.start)
    room_now = room_soon = 0
    for host, slots in (("a", a), ("b", b)):
        free = Counter({"4Q": slots, "ram": ram})
        free.subtract(found.holds.get(host, {}))
        after = victims.without(free, [each for each in leaving if each.host == host])
        assert min(after.values()) >= 0
        room_now += SLOT.room(host, free)
        room_soon += SLOT.room(host, after)
    assert len(found.start) <= room_now
    if sum(held["4Q"] for held in found.holds.values()) < waiting + soon + later:
        assert not found.start and not room_soon


@settings(derandomize=True, deadline=None, max_examples=150)
@given(JOBS, st.integers(0, 3))
def test_no_smaller_set_of_victims_would_do(jobs, ram):
    jobs = [each for each in jobs if each.host]
    big = dataclasses.replace(SLOT, own={"ram": 9})
    free = {host: {"4Q": 0, "ram": ram} for host in "ab"}
    sizes = [
        size
        for host in "ab"
        for size in range(1, len(jobs) + 1)
        for some in itertools.combinations([each for each in jobs if each.host == host], size)
        if big.room(host, victims.without(free[host], some))
    ]
    assert len(victims.choose(big, 1, free, jobs)) == min(sizes, default=0)


def test_parking_a_server_on_a_sick_card_frees_no_slot():
    offers = (Offer("VGPU", 1, 4096, "T4-4Q"),)
    states = {"well": State.OK, "ill": State.SICK}
    host = GpuHost(
        "h",
        "h",
        cards={n: CardFacts(n, mode=Mode.MDEV, offers=offers, state=s) for n, s in states.items()},
        providers={name: Provider(name, name, "VGPU", 1, 1) for name in states},
        stock={"VCPU": Stock(8, 2), "MEMORY_MB": Stock(8, 2)},
    )
    demand = fitting.demand_of(Flavor("f", Size(1, 1, 0), {"resources:VGPU": "1"}))
    inventory = CloudInventory([fitting.Node(host)])
    footprint = inventory.footprint(demand)
    jobs = [
        Claim(name, "p", footprint, Rank.HARVEST, host="h", takes=takes)
        for name in states
        for takes in [inventory.takes("h", demand, {name: {"VGPU": 1}})]
    ]
    assert [each.id for each in victims.choose(footprint, 2, inventory.free, jobs[::-1])] == [
        "well"
    ]


def readiness(logins, seats=0, park_s=90, logouts=(), each=(), now=NOW):
    pace = MeasuredDurations(park_s, 60, of_each_park_s=each)

    def between(times):
        return lambda since, until: [at for at in times if since <= at <= until]

    past = between(logins), between(logouts)
    return lookahead.readiness(
        lambda *_: DesktopsWanted(1, seats), *past, pace, PlanSettings(), now
    )


def test_chance_does_not_swing_the_spares_of_a_steady_pool():
    dice = random.Random(1)
    logins, logouts = (
        sorted(
            NOW - days * 86400 + dice.uniform(-6, 6) * 3600
            for days in (0, 1, 7)
            for _ in range(12 * 50)
        )
        for _ in range(2)
    )
    wanted = [
        readiness(logins, park_s=900, logouts=logouts, now=NOW + 60 * minute).spares
        for minute in range(-240, 240, 5)
    ]
    assert statistics.stdev(wanted) < statistics.mean(wanted) / 5


def test_a_busy_pool_keeps_some_free_slots_from_being_lent():
    busy = [NOW - 72 * n for n in reversed(range(50))]
    assert readiness(busy[::25]).unlent == 0 < readiness(busy, logouts=busy).unlent < 8


def test_a_class_is_prepared_for_in_the_time_of_the_slower_parks_but_not_of_the_slowest():
    jobs = [job(str(s), park_s=s) for s in (*range(100, 1500, 100), 30_000)]
    times = lookahead.of_each_park_s([*jobs, job("parked", None, park_s=9000)])
    leads = [readiness([], 40, 200, each=each).lead_s for each in ((), times)]
    assert leads[1] - leads[0] == 900
    assert readiness([], 1, 900).lead_s > 60 + 900 + 60, "a lost slot can be freed anew"


def test_fewer_spares_do_while_enough_servers_are_quick_to_park():
    logins = [NOW - 300 * n for n in reversed(range(12))]
    spares = [readiness(logins, park_s=1200, each=[60] * n).spares for n in (0, 3, 30)]
    assert spares[0] == spares[1] > spares[2]


def test_a_quiet_night_does_not_hide_the_mornings_rise():
    night, morning = range(-3000, 0, 500), range(0, 3600, 72)
    yesterday = [NOW - 86400 + at for at in (*night, *morning)]
    assert readiness(yesterday, park_s=600).spares > 15


def test_spares_follow_the_rate_and_the_pace_but_not_a_class():
    def spares(*facts, **more):
        return readiness(*facts, **more).spares

    busy = [NOW - 72 * n for n in reversed(range(50))]
    assert spares([]) < spares(busy[::10]) < spares(busy) < spares(busy, park_s=600)
    assert spares([NOW] * 40, seats=40) == spares([NOW]) == spares([])
    yesterday = [at - 86400 for at in busy]
    assert spares(yesterday) == spares([]) < spares([at + 3600 for at in yesterday])
    after_a_weekend = [at + 3600 - 7 * 86400 for at in busy]
    assert spares([], park_s=600) < spares(after_a_weekend, park_s=600)
    assert spares(busy, park_s=1200, logouts=busy) < spares(busy, park_s=1200)
    assert spares(busy, park_s=1200, logouts=[NOW - 60] * 40) == spares(busy, park_s=1200)


def test_more_spares_are_kept_when_only_slow_servers_are_left_to_park():
    logins = [NOW - 72 * n for n in reversed(range(50))]
    usual, slow = (readiness(logins, park_s=600, each=[s] * 5).spares for s in (600, 1200))
    assert usual == readiness(logins, park_s=600).spares < slow


def test_fridays_morning_is_not_expected_on_saturday():
    friday = [NOW - 86400 + at for at in range(0, 3600, 72)]
    saturday = [NOW - 7 * 86400 + at for at in range(600, 3600, 900)]
    assert (
        readiness(saturday + friday, park_s=600).spares < 5 < readiness(friday, park_s=600).spares
    )
