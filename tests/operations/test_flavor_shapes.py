"""The flavors of cards that have several shapes."""

from dataclasses import replace

import pytest

from nova_gpu.capacity.shaped_hosts import in_each_shape
from nova_gpu.model.card import Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Shape, State
from nova_gpu.model.flavor import HostSize
from nova_gpu.operations.flavor_design import design
from nova_gpu.operations.flavor_steps import FlavorPlanner, SyncOptions

SLICES = Offer("CUSTOM_VGPU_A10_4Q", 4, 4096, "A10-4Q")
SHAPES = (
    Shape("few", Mode.SRIOV_MDEV, (replace(SLICES, slots=2),)),
    Shape("4Q", Mode.SRIOV_MDEV, (SLICES,)),
    Shape("whole", Mode.PASSTHROUGH, (Offer("CUSTOM_PCI_X", 1, 16384, alias="gpu-x"),)),
)
BETWEEN = Shape("", Mode.PASSTHROUGH, ())


def host_in(*shapes):
    cards = (
        CardFacts(str(n), "A10", mode=s.mode, offers=s.offers, shapes=SHAPES, shape=s.name or None)
        for n, s in enumerate(shapes)
    )
    return GpuHost("h", "h", cards={c.address: replace(c, state=State.CHANGING) for c in cards})


@pytest.mark.parametrize("pinned", [False, True])
def test_the_flavors_are_the_same_whichever_shapes_the_cards_have(pinned):
    sizes = {"h": HostSize(64, 262144, 2000, pinned)}
    flavors, notes = design([host_in(SHAPES[1], SHAPES[1])], sizes, {})
    assert {flavor.name: flavor.size.vcpus for flavor in flavors} == {
        "gpu.a10": 32,
        "gpu.a10.x2": 64,
        "vgpu.a10-4q": 8,
    }
    for shapes in ((SHAPES[0], SHAPES[2]), (SHAPES[2], SHAPES[2]), (BETWEEN, SHAPES[2])):
        assert design([host_in(*shapes)], sizes, {}) == (flavors, notes)


def test_pruning_spares_the_flavors_and_twins_of_a_shape_that_no_card_has():
    def sync(host, present):
        designed, _ = design([host], {"h": HostSize(64, 262144, 2000)}, {})
        options = SyncOptions(prune=True)
        planner = FlavorPlanner(present, set(present), set(), in_each_shape(host), True, options)
        return planner.steps(designed)

    made = {step.flavor.name: step.flavor for step in sync(host_in(SHAPES[1]), {})}
    assert set(made) == {"gpu.a10", "gpu.a10.harvest", "vgpu.a10-4q", "vgpu.a10-4q.harvest"}
    assert {step.action for step in sync(host_in(SHAPES[2]), made)} == {"keep"}
