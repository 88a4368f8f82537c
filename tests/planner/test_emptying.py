import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nova_gpu.planner import emptying, gathering
from nova_gpu.planner.claims import Claim, PlanSettings, Rank, State, Verb
from nova_gpu.planner.inventory import ChangeableCard, Footprint, Inventory
from nova_gpu.planner.plan import plan

NOW = 100_000.0
SHAPES = {"split": {"split": 4}, "whole": {"whole": 1}}
SPLIT, WHOLE = (Footprint(s, {"ram": 4}, 1, {host: [s] for host in "abcdef"}) for s in SHAPES)
JOB = Claim("job", "physics", WHOLE, Rank.HARVEST)


def leaving(used, claims=(JOB,), fixed=(), ram=None, firm=None, since=-math.inf, **facts):
    """Each host has one card, with so many desktops. Count those that move, by their host."""
    used = dict(zip("abcdef", used))
    free = {h: {"split": 4 - used.get(h, 4), "ram": (ram or {}).get(h, 100)} for h in SPLIT.cards}
    cards = [ChangeableCard(h, "x", "split", SHAPES["split"], SHAPES, **facts) for h in used]
    desktops = [
        emptying.movable(f"{h}{n}", "lab", SPLIT, h, {"split": 1, "ram": 4}, False, since)
        for h, count in used.items()
        for n in range(count)
        if f"{h}{n}" not in fixed
    ]
    inventory = Inventory(free, firm=firm or {}, changeable=cards)
    found = plan(inventory, [*claims, *desktops], PlanSettings(), NOW)
    return Counter(each.claim.host for each in found.actions if each.verb is Verb.MOVE)


def test_the_card_with_the_fewest_desktops_is_emptied_and_only_one_for_each_wish():
    assert leaving([2, 1, 1, 2], []) == {}
    assert leaving([2, 1, 1, 2]) == {"b": 1}
    assert leaving([2, 1, 1, 2], [Claim("line", "", WHOLE, Rank.WAITING, count=3)]) == {
        "b": 1,
        "c": 1,
    }


def test_an_empty_card_is_changed_and_nobody_moved():
    assert leaving([2, 1, 0]) == {}


@pytest.mark.parametrize("rank", [Rank.SPARE, Rank.RESERVE])
def test_room_that_a_pool_is_going_to_want_is_not_given_up(rank):
    def wish(count):
        return Claim("later", "lab", SPLIT, rank, count=count, start=NOW + 900)

    assert (leaving([1, 2], [JOB, wish(1)]), leaving([1, 2], [JOB, wish(2)])) == ({"a": 1}, {})


@pytest.mark.parametrize("state", [State.WANTED, State.COMING])
def test_nobody_moves_while_another_server_is_on_its_way_to_a_slot(state):
    assert leaving([1, 1, 2], [JOB, Claim("spare", "lab", SPLIT, Rank.SPARE, state=state)]) == {}


def test_room_that_is_held_on_one_host_is_not_moved_into():
    gathered = gathering.kept_room("g", Footprint("split", {}, 2, {"b": ["split"]}))
    free = {host: {"split": count} for host, count in zip("abcdef", (3, 2, 3, 0, 0, 0))}
    cards = [ChangeableCard(host, "x", "split", SHAPES["split"], SHAPES) for host in "abc"]
    desktop = emptying.movable("a0", "lab", SPLIT, "a", {"split": 1}, False, -math.inf)
    found = plan(Inventory(free, changeable=cards), [JOB, gathered, desktop], PlanSettings(), NOW)
    assert [each.hosts for each in found.actions] == [{"c": 1}]


def test_a_card_with_any_other_server_is_left_alone():
    assert leaving([2, 3, 3], fixed=["a0"]) == {"b": 3}


@pytest.mark.parametrize(
    "facts",
    [
        {"since": NOW - 3000},
        {"changed_at": NOW - 60},
        {"pinned": "split"},
        {"ram": {"a": 3, "b": 3}},
        {"firm": {"b": {"split": 4}}},
    ],
    ids=["just moved", "just changed", "pinned", "no RAM", "reserved"],
)
def test_what_keeps_desktops_where_they_are(facts):
    assert (leaving([1, 2]), leaving([1, 2], **facts)) == ({"a": 1}, {})


def test_no_card_is_emptied_for_a_job_that_its_host_could_not_hold():
    large = Footprint("whole", {"ram": 64}, 1, WHOLE.cards)
    assert leaving([1, 2], [Claim("job", "p", large, Rank.HARVEST)], ram={"a": 8}) == {"b": 2}


@given(st.lists(st.integers(1, 4), min_size=1, max_size=6))
def test_cards_are_emptied_whole_and_the_rest_have_the_room(used):
    moved = leaving(used, [Claim("line", "", WHOLE, Rank.WAITING, count=6)])
    by_host = dict(zip("abcdef", used))
    assert all(count == by_host[host] for host, count in moved.items())
    assert sum(used) <= 4 * (len(used) - len(moved))
    assert bool(moved) == (sum(used) <= 4 * (len(used) - 1))
    assert sum(moved.values()) <= emptying.MOVES_AT_ONCE


def test_no_move_meets_a_restart_of_nova_compute():
    """The second host has another card, which is whole."""
    shapes = {name: {f"{name} y": count} for name, count in (("split", 4), ("whole", 1))}
    wanted = Footprint("other", {}, 1, {"b": ["split y"]})
    free = {host: {} for host in SPLIT.cards}
    free.update(a={"split": 3}, b={"split": 3, "whole y": 1})

    def decide(claims, **facts):
        first = [ChangeableCard(h, "x", "split", SHAPES["split"], SHAPES) for h in "ab"]
        second = ChangeableCard("b", "y", "whole", shapes["whole"], shapes, **facts)
        found = plan(Inventory(free, changeable=[*first, second]), claims, PlanSettings(), NOW)
        moved = [dict(each.hosts) for each in found.actions if each.verb is Verb.MOVE]
        return moved, [each.card.address for each in found.changes]

    desktop = emptying.movable("a0", "lab", SPLIT, "a", {"split": 1}, False, -math.inf)
    wish = Claim("class", "lab", wanted, Rank.SPARE, start=NOW + 100)
    assert decide([JOB, desktop]) == ([{"b": 1}], [])
    assert decide([JOB, desktop], asked="split", is_started=True) == ([], [])
    assert decide([JOB, desktop, wish]) == ([], ["y"])
    assert decide([wish, emptying.under_way("b")]) == ([], [])
    assert decide([emptying.under_way("b")], pinned="split") == ([], [])
    assert decide([emptying.under_way("b")], pinned="split", asked="split") == ([], ["y"])
    assert decide([JOB, desktop, emptying.under_way("b")]) == ([], [])
