"""Cards that have shapes, in the filter."""

import dataclasses

from nova_gpu.model.card import Mode
from nova_gpu.model.cloud import ChangeStage, Offer, Shape, ShapeChange, State
from tests.scheduler.rig import Scheduler, card, gpu_host, host_state, request

LARGE = (Offer("CUSTOM_VGPU_T4_16Q", 1, 16384, "T4-16Q"),)
SHAPES = (Shape("16Q", Mode.MDEV, LARGE),)
STARTED = ShapeChange("16Q", ChangeStage.STARTED, 60)


def test_a_changing_card_takes_no_server_and_its_neighbour_does():
    host = gpu_host("a", card(3, state=State.CHANGING, shapes=SHAPES, change=STARTED), card(0))
    assert Scheduler(host).tries() == ["a/1"]


def test_a_provider_that_nova_made_for_the_new_shape_waits_for_the_change_to_end():
    spec = request({"resources:CUSTOM_VGPU_T4_16Q": "1"})
    host = gpu_host("a", card(state=State.CHANGING, shapes=SHAPES, change=STARTED))
    (old,) = host.providers.values()
    new = {old.uuid: dataclasses.replace(old, resource_class="CUSTOM_VGPU_T4_16Q", capacity=1)}
    state = host_state(dataclasses.replace(host, providers=new))
    for seen in ({"providers": new}, {"providers": {}, "left_over": new}, {}):
        assert Scheduler(dataclasses.replace(host, **seen)).tries(spec, [state]) == []
    done = gpu_host("a", card(slots=1, offers=LARGE, shapes=SHAPES))
    assert Scheduler(done).tries(spec) == ["a/0"]
