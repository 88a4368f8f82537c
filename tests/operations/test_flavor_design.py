from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nova_gpu.model.card import Mode, RemoteFx
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, State
from nova_gpu.model.flavor import HostSize, Size
from nova_gpu.operations.flavor_design import design
from nova_gpu.operations.flavor_steps import FlavorPlanner, SyncOptions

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
def test_a_present_flavor_gets_its_nodes_only_with_a_size_that_they_divide(vcpus):
    designed = on_nodes(0, 1)["gpu.a2.x2"]
    specs = {k: v for k, v in designed.extra_specs.items() if k != "hw:numa_nodes"}
    old = replace(designed, size=replace(designed.size, vcpus=vcpus), extra_specs=specs)

    def synced(**options):
        planner = FlavorPlanner({old.name: old}, {old.name}, (), [], False, SyncOptions(**options))
        return planner.steps([designed])[0].flavor

    assert synced() == (designed if vcpus == 62 else old)
    assert synced(replace=True) == designed
