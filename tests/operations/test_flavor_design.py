from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nova_gpu.model.card import Mode, RemoteFx
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, State
from nova_gpu.model.flavor import HostSize, Size
from nova_gpu.operations.flavor_design import design
from nova_gpu.operations.flavor_steps import FlavorPlanner, SyncOptions
from tests.fakes.pinned import pinned_host

SIZE = HostSize(64, 262144, 2000)
PINNED = HostSize(63, 262144, 2000, pinned=True)


def whole(model, alias="gpu-x"):
    return {"model": model, "offers": (Offer("CUSTOM_PCI_X", 1, 16384, alias=alias),)}


def sliced(profile, slots, resource_class=None):
    offer = Offer(resource_class or f"CUSTOM_{profile}", slots, 4096, profile)
    return {"mode": Mode.MDEV, "offers": (offer,)}


def flavors(*hosts, sizes=None, existing=None):
    built = [
        GpuHost(
            str(n), f"h{n}", cards={str(i): CardFacts(str(i), **c) for i, c in enumerate(cards)}
        )
        for n, cards in enumerate(hosts)
    ]
    sizes = {host.uuid: size for host, size in zip(built, sizes or [SIZE] * len(built))}
    found, notes = design(built, sizes, existing or {})
    return {flavor.name: flavor for flavor in found}, notes


def test_multi_gpu_flavors_go_as_far_as_one_host_does():
    found, _ = flavors([whole("A2")] * 4)
    assert list(found) == ["gpu.a2", "gpu.a2.x2", "gpu.a2.x4"]
    assert found["gpu.a2.x2"].size == Size(32, 131072, 100)
    assert found["gpu.a2.x2"].extra_specs["pci_passthrough:alias"] == "gpu-x:2"


@given(
    st.lists(
        st.lists(st.sampled_from([1, 2, 3, 8]), min_size=1, max_size=5), min_size=1, max_size=3
    ),
    st.integers(40, 256),
    st.integers(8192, 2**20),
)
def test_every_slot_of_every_host_can_be_in_use_at_once(hosts, vcpus, ram_mb):
    cards = [[sliced(f"P{slots}", slots) for slots in host] for host in hosts]
    found, _ = flavors(*cards, sizes=[HostSize(vcpus, ram_mb, 500)] * len(hosts))
    for host in hosts:
        sizes = [found[f"vgpu.p{slots}"].size for slots in host for _ in range(slots)]
        assert sum(size.vcpus for size in sizes) <= vcpus
        assert sum(size.ram_mb for size in sizes) <= ram_mb
        assert sum(size.disk_gb for size in sizes) <= 500


def test_what_nova_cannot_tell_apart_gets_a_gpu_spec():
    found, _ = flavors([whole("A2")], [whole("A16")], [sliced("T4-4Q", 4, "VGPU")])
    assert found["gpu.a16"].extra_specs["gpu:model"] == "A16"
    assert found["vgpu.t4-4q"].extra_specs == {"resources:VGPU": "1", "gpu:profile": "T4-4Q"}


def test_a_name_stays_with_the_flavor_that_has_it():
    existing = {"gpu.a2": {"pci_passthrough:alias": "zz:1"}}
    found, _ = flavors([whole("A2", "aa")], [whole("A2", "zz")], existing=existing)
    assert found["gpu.a2"].extra_specs == existing["gpu.a2"]
    assert found["gpu.a2.aa"].extra_specs == {"pci_passthrough:alias": "aa:1"}


def test_a_host_with_only_dedicated_cpus():
    found, _ = flavors([whole("A2")], sizes=[HostSize(16, 8192, None, pinned=True)])
    assert found["gpu.a2"].extra_specs["hw:cpu_policy"] == "dedicated"


def test_remotefx_gets_a_flavor_for_each_large_resolution_of_the_host():
    card = {
        "mode": Mode.REMOTEFX,
        "offers": (Offer("REMOTEFX", 4),),
        "remotefx": RemoteFx(4096, 4096, (("1024x768", 4), ("1920x1200", 2))),
    }
    (flavor,) = flavors([card])[0].values()
    assert flavor.extra_specs == {
        "os:resolution": "1920x1200",
        "os:monitors": "1",
        "os:vram": "256",
    }


def test_cards_that_get_no_flavor_say_why():
    found, notes = flavors([whole("A2", alias=None), {"state": State.UNUSABLE}])
    assert found == {}
    assert "cannot attach" in notes[0] and "no [pci] alias" in notes[1]


def on_nodes(
    *nodes,
):
    return flavors([{**whole("A2"), "numa_node": node} for node in nodes], sizes=[PINNED])[0]


def test_a_pinned_flavor_spans_as_many_nodes_as_its_cards_are_on():
    found = on_nodes(0, 0, 1, 1)
    assert [f.extra_specs.get("hw:numa_nodes") for f in found.values()] == [None, None, "2"]
    assert found["gpu.a2.x4"].size == Size(62, 262144, 100)


@pytest.mark.parametrize("vcpus", [62, 63])
def test_a_present_flavor_gets_its_nodes_only_with_replace(vcpus):
    designed = on_nodes(0, 1)["gpu.a2.x2"]
    specs = {k: v for k, v in designed.extra_specs.items() if k != "hw:numa_nodes"}
    old = replace(designed, size=replace(designed.size, vcpus=vcpus), extra_specs=specs)
    step = synced(old, designed)
    assert step.flavor == old and "--replace gives it hw:numa_nodes=2" in step.reason
    assert synced(old, designed, replace=True).flavor == designed


def synced(old, designed, hosts=(), **options):
    planner = FlavorPlanner({old.name: old}, {old.name}, (), hosts, False, SyncOptions(**options))
    return planner.steps([designed])[0]


def designed_for(*hosts):
    sizes = {
        h.uuid: HostSize(h.stock["PCPU"].capacity, h.stock["MEMORY_MB"].capacity, None, True)
        for h in hosts
    }
    return design(hosts, sizes, {})


PLAIN, HUGE = pinned_host("plain", [0, 1]), pinned_host("huge", [0, 1], huge_mb=245760)
ONE_NODE = pinned_host("plain", [0, 0], nodes=1, cpus=64)


@pytest.mark.parametrize(
    ("hosts", "left_out"),
    [([HUGE, PLAIN], "huge"), ([HUGE, replace(HUGE, uuid="2"), PLAIN], "plain")],
)
def test_flavors_suit_the_more_common_kind_of_memory(hosts, left_out):
    found, notes = designed_for(*hosts)
    assert found == designed_for(*(host for host in hosts if host.name != left_out))[0]
    assert notes[0].startswith(f"gpu.a100 is not made for {left_out}:")


@pytest.mark.parametrize(("before", "now"), [(HUGE, PLAIN), (PLAIN, HUGE), (HUGE, ONE_NODE)])
@pytest.mark.parametrize("resized", [False, True])
def test_replace_leaves_no_layout_of_the_hosts_as_they_were(before, now, resized):
    old, designed = (designed_for(host)[0][1] for host in (before, now))
    old = old if resized else replace(old, size=designed.size)
    assert synced(old, designed, [now]).flavor == old
    assert synced(old, designed, [now], replace=True).flavor == designed


@pytest.mark.parametrize("own", [{"hw:mem_page_size": "2MB"}, {"hw:numa_nodes": "2"}])
def test_replace_keeps_an_operators_layout(own):
    designed = designed_for(HUGE)[0][0]
    old = replace(designed, size=Size(8, 8192, 1), extra_specs={**designed.extra_specs, **own})
    assert synced(old, designed, [HUGE], replace=True).flavor == replace(old, size=designed.size)


def test_a_sync_says_why_a_flavor_is_smaller_than_its_share():
    found, notes = designed_for(pinned_host("a", [0, 2, 5, 7], nodes=8, cpus=16))
    assert found[0].size.vcpus == 16
    assert notes[0].startswith("gpu.a100 has 16 vCPU") and "share of 32 vCPU" in notes[0]
    assert designed_for(PLAIN)[1] == []
