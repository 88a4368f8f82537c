import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nova_gpu.capacity import card_match, remotefx
from nova_gpu.model.card import RemoteFx
from nova_gpu.model.cloud import CardFacts, Offer, State
from nova_gpu.model.request import Policy, RemoteFxRequest, parse_constraints
from nova_gpu.packing.costs import HostScorer
from nova_gpu.packing.pricing import Learner, PackingWeights, learn
from nova_gpu.packing.sizes import CardCapacity, HostCapacity, RequestSize

OFFER = Offer("VGPU", 4, 4096, "T4-4Q")
CARD = CardFacts("0000:3b:00.0", "T4", "10de", offers=(OFFER,))


@pytest.mark.parametrize(
    ("key", "good", "bad"),
    [
        ("gpu:vendor", "amd,nvidia", "intel"),
        ("gpu:model", "Tesla T4", "T40"),
        ("gpu:profile", "4q", "24Q"),
        ("gpu:min_memory_mb", "4096", "4097"),
    ],
)
def test_a_refusal_names_the_spec(key, good, bad):
    assert card_match.why_unfit(CARD, OFFER, parse_constraints({key: good})) is None
    assert card_match.why_unfit(CARD, OFFER, parse_constraints({key: bad})) == key


def test_a_card_out_of_service_fits_nothing():
    sick = dataclasses.replace(CARD, state=State.SICK)
    assert card_match.why_unfit(sick, OFFER, parse_constraints({})) == "sick"


@pytest.mark.parametrize(
    ("wanted", "reason"),
    [
        (RemoteFxRequest("2560x1600", 2, 512), None),
        (RemoteFxRequest("2560x1600", 3, 512), "os:monitors"),
        (RemoteFxRequest("3840x2160"), "os:resolution"),
        (RemoteFxRequest("2560x1600", 1, 1024), "os:vram"),
    ],
)
def test_remotefx(wanted, reason):
    assert remotefx.why_unfit(RemoteFx(4096, 512, (("2560x1600", 2),)), wanted, 512) == reason


IDLE = CardCapacity(1, 1, kind="T4")
T4 = frozenset(["T4"])


def room(*cards, cpus=1000, ram_mb=1000):
    return HostCapacity(cards, cpus, ram_mb, cpus, ram_mb)


def best(mix, rooms, slots=1, cpus=1):
    """The position of the host that a request for its first card goes to."""
    prices = learn(mix, rooms)
    costs = [HostScorer(r, prices).cost(Policy.PACK, [(r.cards[0], slots)], cpus, 1) for r in rooms]
    assert costs.count(min(costs)) == 1
    return costs.index(min(costs))


@given(st.lists(st.integers(1, 8), min_size=2, max_size=8), st.booleans())
def test_pack_takes_the_fullest_card_and_spread_the_emptiest(free, learned):
    host = room(*(CardCapacity(8, count, kind="T4") for count in free))
    host = HostScorer(host, learn({RequestSize(1, 1, 1, 1, 8, T4): 9} if learned else {}, [host]))
    for policy, expected in ((Policy.PACK, min(free)), (Policy.SPREAD, max(free))):
        assert min(host.room.cards, key=lambda x: host.card_cost(policy, [(x, 1)])).free == expected


@pytest.mark.parametrize("policy", Policy)
def test_two_cards_stay_on_one_numa_node(policy):
    a, b, c = CardCapacity(1, 1, 0), CardCapacity(1, 1, 1), CardCapacity(1, 1, 1)
    host = HostScorer(room(a, b, c), PackingWeights())
    assert host.cost(policy, [(b, 1), (c, 1)], 1, 1) < host.cost(policy, [(a, 1), (b, 1)], 1, 1)


def test_a_looser_fit_wins_if_its_leftover_can_be_used():
    mix = {RequestSize(1, 1, 1, 3, 10, T4): 50, RequestSize(1, 1, 1, 4, 10, T4): 50}
    assert (
        best(
            mix,
            [room(CardCapacity(10, 4, kind="T4")), room(CardCapacity(10, 7, kind="T4"))],
            slots=3,
        )
        == 1
    )


def test_the_only_host_that_suits_a_large_flavor_is_kept_for_it():
    rooms = [room(IDLE, IDLE, cpus=900, ram_mb=9000), room(IDLE, IDLE)]
    mix = {RequestSize(1, 1, 1, 1, 1, T4): 5000}
    assert best(mix, rooms) == 0
    assert best({**mix, RequestSize(2, 2000, 2, 1, 1, T4): 1}, rooms) == 1


def test_a_request_that_takes_any_model_leaves_the_one_that_others_insist_on():
    rooms = [room(IDLE), room(CardCapacity(1, 1, kind="A10"), cpus=2000)]
    mix = {RequestSize(1, 1, 1, 1, 1, T4 | {"A10"}): 10}
    assert best(mix, rooms) == 0
    assert best({**mix, RequestSize(1, 1, 1, 1, 1, T4): 5}, rooms) == 1


def test_a_request_for_many_cpus_goes_where_it_starves_no_gpu():
    rooms = [room(IDLE, IDLE, cpus=32), room(IDLE, IDLE, cpus=64)]
    mix = {RequestSize(8, 1, 1, 1, 1, T4): 10}
    assert (best(mix, rooms, cpus=8), best(mix, rooms, cpus=30)) == (0, 1)


def test_a_server_without_a_gpu_costs_nothing_until_the_surplus_is_gone():
    host = room(IDLE, IDLE, cpus=64)
    learned = HostScorer(host, learn({RequestSize(8, 100, 1, 1, 1, T4): 10}, [host]))
    assert learned.loss((), 48, 800) == 0
    assert learned.loss((), 52, 800) > 0 and learned.loss((), 48, 850) > 0
    assert HostScorer(host, PackingWeights()).loss((), 1, 1) > 0
    assert HostScorer(room(CardCapacity(1, 0)), PackingWeights()).loss((), 999, 999) == 0


def test_the_learner_follows_a_change_in_the_mix():
    learner = Learner()
    for cpus, count in ((8, 30_000), (2, 30_000)):
        for _ in range(count):
            learner.observe(RequestSize(cpus, 1, 1, 1, 1, T4))
    cpu_ram_per_gpu = learner.current(lambda: [room(IDLE)]).cpu_ram_per_gpu["T4"]
    assert [round(cpus) for cpus, _ in cpu_ram_per_gpu[:3]] == [2, 2, 2]
