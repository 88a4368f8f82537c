"""What `capacity` predicts is what the filter then places, and the reasons that it gives."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nova_gpu.capacity import fitting, outlook
from nova_gpu.capacity.fitting import Node
from nova_gpu.model.card import Hypervisor, RemoteFx
from nova_gpu.model.cloud import Offer, State, Stock
from nova_gpu.model.flavor import Flavor, Size
from nova_gpu.planner.room import flavor_capacities
from tests.scheduler.rig import VGPU, Scheduler, card, gpu_host, request

TWO = {"resources1:VGPU": "1", "resources2:VGPU": "1", "group_policy": "isolate"}


def node(*cards, cpus=64, **more):
    stock = {"VCPU": Stock(cpus), "MEMORY_MB": Stock(65536)}
    return Node(gpu_host("a", *cards, stock=stock, **more))


def prospect(nodes, specs=VGPU, name="f", cpus=4, ram_mb=1024):
    demand = fitting.demand_of(Flavor(name, Size(cpus, ram_mb, 10), specs))
    return flavor_capacities([demand], nodes)[0]


def check(one, specs):
    count = prospect([one], specs, cpus=1).can_start
    assert len(Scheduler(one.host).create(count + 5, request(specs))) == count
    return count


cards = st.builds(
    card,
    used=st.integers(0, 4),
    vfs=st.sampled_from([0, 4, 16]),
    model=st.sampled_from(["T4", "A10"]),
    state=st.sampled_from([State.OK, State.OK, State.SICK]),
)


@given(st.lists(cards, min_size=1, max_size=4), st.sampled_from([{}, {"gpu:model": "T4"}]))
def test_any_host_takes_the_predicted_number(some, more):
    check(node(*some), {**VGPU, **more})


def test_so_does_xenserver():
    options = {"hypervisor": Hypervisor.XENSERVER, "in_placement": False, "pooled_use": {"VGPU": 3}}
    assert check(node(card(), card(), **options), VGPU) == 5
    assert check(node(card(), card(state=State.SICK), **options), VGPU) == 0


def test_so_does_remotefx():
    adapter = card(
        offers=(Offer("REMOTEFX", 2),), remotefx=RemoteFx(2048, 1100, (("1920x1200", 4),))
    )
    one = node(adapter, adapter, hypervisor=Hypervisor.HYPERV, in_placement=False)
    assert check(one, {"os:resolution": "1920x1200", "os:vram": "512"}) == 4


@pytest.mark.parametrize(
    ("one", "specs", "expected"),
    [
        (node(card(4), cpus=0), VGPU, (0, "gpus-in-use", {})),
        (node(card(), cpus=9), VGPU, (2, "cpu", {"cpu": 0.5})),
        (node(card(), cpus=16), VGPU, (4, "gpus-in-use", {})),
        (node(card(state=State.SICK), card(4)), VGPU, (0, "sick", {"sick": 1})),
        (node(card(), card(3)), TWO, (1, "too-few-gpus", {"too-few-gpus": 0.75})),
        (node(card()), {**VGPU, "trait:CUSTOM_X": "required"}, (0, "trait", {"trait": 1})),
        (node(card()), {"resources:CUSTOM_VGPU_X": "1"}, (0, "no-such-gpu", {})),
        (Node(node(card()).host, "host-down"), VGPU, (0, "host-down", {"host-down": 1})),
        (Node(node(card()).host, max_units={"VCPU": 2}), VGPU, (0, "cpu", {"cpu": 1})),
    ],
)
def test_the_limit_and_what_it_strands(one, specs, expected):
    fit = prospect([one], specs).fits["a"]
    assert (fit.count, fit.limit, fit.stranded) == expected


def test_two_isolated_vgpus_pair_up_as_often_as_the_cards_allow():
    assert prospect([node(card(), card(), card(4))], TWO).can_start == 4


def test_a_gpu_is_stranded_only_if_no_flavor_can_use_it():
    one = node(card(), card(offers=(Offer("CUSTOM_OTHER", 4),)), cpus=6)
    flavors = [prospect([one], cpus=cpus) for cpus in (8, 2)]
    found = {(each.cause, each.gpus) for each in outlook.stranded(one, flavors)}
    assert found == {("cpu", 0.25), ("no-flavor", 1)}


def test_the_nearest_flavor_is_on_the_same_cards_and_the_most_alike():
    other = node(card(offers=(Offer("CUSTOM_OTHER", 4),)))
    nodes = [node(card(), cpus=12), Node(dataclasses.replace(other.host, uuid="b", name="b"))]
    wanted = prospect(nodes, cpus=16)
    elsewhere = prospect(nodes, {"resources:CUSTOM_OTHER": "1"}, "elsewhere", cpus=16)
    sizes = [prospect(nodes, name=str(cpus), cpus=cpus) for cpus in (2, 8, 14)]
    assert outlook.nearest(wanted, [elsewhere, *sizes]).demand.name == "8"
    assert outlook.nearest(wanted, [elsewhere, sizes[2]]) is elsewhere


def test_a_missing_gpu_is_named_before_the_cpus_that_went_with_it():
    (fit,) = prospect([node(card(4), card(3), cpus=7)], TWO, cpus=8).fits.values()
    assert fit.limit == "too-few-gpus" and "VCPU" in fit.detail
