import dataclasses
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from nova_gpu.planner.claims import Claim, PlanSettings, Rank, State, Verb, Yields
from nova_gpu.planner.inventory import ChangeableCard, Footprint, Inventory
from nova_gpu.planner.plan import plan

NOW = 100_000.0
SIZES = {"split": 4, "whole": 1}
ADDRESSES = "xyz"
SPLIT, WHOLE = (
    Footprint(shape, {"ram": 4}, 1, {"a": [f"{each} {shape}" for each in ADDRESSES]})
    for shape in SIZES
)


def card(address, shape, **facts):
    shapes = {name: {f"{address} {name}": size} for name, size in SIZES.items()}
    classes = {key: name for name, slots in shapes.items() for key in slots}
    return ChangeableCard("a", address, shape, shapes[shape], shapes, classes, **facts)


def job(name, on=None, footprint=WHOLE, age=3600):
    takes = {f"{on} {footprint.kind}": 1, "ram": 4} if on else {}
    facts = {"since": NOW - age, "yields": Yields.BY_SHELVING, "takes": takes}
    state = State.RUNNING if on else State.WANTED
    return Claim(name, "p", footprint, Rank.HARVEST, state=state, host=on and "a", **facts)


def wish(footprint, rank=Rank.SPARE, **facts):
    return Claim(f"{rank.name} {footprint.kind}", "lab", footprint, rank, **facts)


def decide(cards, claims, desktops=(), ram=100, firm=None):
    """Return the new shapes by address, and the jobs that get notice."""
    free = Counter({key: size for each in cards for key, size in each.slots.items()}, ram=ram)
    free.subtract(f"{address} split" for address in desktops)
    free.subtract(key for claim in claims for key in claim.takes if key != "ram")
    inventory = Inventory({"a": dict(free)}, firm={"a": firm} if firm else {}, changeable=cards)
    found = plan(inventory, claims, PlanSettings(), NOW)
    noticed = sorted(each.claim.id for each in found.actions if each.verb is Verb.NOTICE)
    return {each.card.address: each.shape for each in found.changes}, noticed


def test_an_empty_card_changes_before_anything_is_parked():
    cards = [card("x", "whole"), card("y", "whole")]
    assert decide(cards, [job("j", "x"), wish(SPLIT, count=4)]) == ({"y": "split"}, [])
    both = {"x": "split", "y": "split"}
    assert decide(cards, [job("j", "x"), wish(SPLIT, count=5)]) == (both, ["j"])


def test_nothing_is_parked_for_a_later_claim_but_an_empty_card_is_not_lent():
    cards, later = [card("x", "whole"), card("y", "whole")], wish(SPLIT, count=8, start=NOW + 900)
    assert decide(cards, [job("j", "x"), job("queued"), later]) == ({"y": "split"}, [])


def test_spares_are_held_on_the_cards_in_use_so_that_an_empty_one_can_be_lent():
    cards, claims = [card("x", "split"), card("y", "split")], [job("queued")]
    assert decide(cards, [*claims, wish(SPLIT, count=3)], "y") == ({"x": "whole"}, [])
    assert decide(cards, [*claims, wish(SPLIT, count=4)], "y") == ({}, [])


def test_a_card_that_has_just_changed_changes_again_only_for_a_pool():
    fresh = [card("x", "split", changed_at=NOW - 60)]
    assert decide(fresh, [job("queued"), wish(WHOLE, Rank.WAITING)]) == ({}, [])
    assert decide(fresh, [wish(WHOLE)]) == ({"x": "whole"}, [])


def test_a_change_goes_on_only_while_it_is_wanted_and_is_not_asked_for_twice():
    cards = [card("x", "whole"), card("y", "whole", asked="split")]
    jobs = [job("old", "x", age=9000), job("young", "y", age=60)]
    assert decide(cards, [*jobs, wish(SPLIT)]) == ({"y": "split"}, ["young"])
    assert decide(cards, jobs) == ({}, [])
    started = [cards[0], dataclasses.replace(cards[1], is_started=True)]
    assert decide(started, [jobs[0], wish(SPLIT, count=4)]) == ({}, [])


def test_no_card_changes_for_a_server_that_the_host_has_no_ram_for():
    assert decide([card("x", "split")], [wish(WHOLE)], ram=3) == ({}, [])


def test_a_server_with_two_cards_has_both_changed_or_neither():
    cards, two = [card("x", "split"), card("y", "split")], dataclasses.replace(WHOLE, slots=2)
    assert decide(cards, [wish(two)]) == ({"x": "whole", "y": "whole"}, [])
    assert decide(cards, [wish(two)], "y") == ({}, [])


def test_a_reserved_card_keeps_its_shape():
    cards, claims = [card("x", "whole"), card("y", "whole")], [wish(SPLIT, count=8)]
    assert len(decide(cards, claims, firm={"whole": 1, "split": 0, "ram": 100})[0]) == 1


@given(
    st.lists(
        st.tuples(st.sampled_from([*SIZES]), st.integers(0, 2), st.integers(0, 2)), max_size=3
    ),
    st.lists(st.tuples(st.sampled_from([SPLIT, WHOLE]), st.sampled_from(Rank), st.integers(1, 6))),
)
def test_a_card_changes_only_if_all_its_servers_are_harvest_servers_and_get_notice(held, wishes):
    cards, desktops, jobs = [], "", {}
    for address, (shape, users, lent) in zip(ADDRESSES, held):
        cards.append(card(address, shape))
        desktops += address * users * (shape == "split")
        footprint, count = (SPLIT, lent) if shape == "split" else (WHOLE, min(lent, 1))
        jobs[address] = [job(f"{address}{n}", address, footprint) for n in range(count)]
    wanted = [
        job(str(n), None, footprint) if rank is Rank.HARVEST else wish(footprint, rank, count=count)
        for n, (footprint, rank, count) in enumerate(wishes)
    ]
    running = [each for own in jobs.values() for each in own]
    changes, noticed = decide(cards, [*running, *wanted], desktops)
    for address, shape in changes.items():
        assert address not in desktops and {each.id for each in jobs[address]} <= {*noticed}
        assert any(each.footprint.kind == shape for each in wanted)


def test_the_card_comes_from_the_project_with_the_most_and_then_from_the_quickest_job():
    cards = [card(address, "whole") for address in ADDRESSES]
    facts = {"x": ("small", 10), "y": ("big", 900), "z": ("big", 100)}
    jobs = [dataclasses.replace(job(k, k), owner=o, park_s=s) for k, (o, s) in facts.items()]
    assert decide(cards, [*jobs, wish(SPLIT)]) == ({"z": "split"}, ["z"])
