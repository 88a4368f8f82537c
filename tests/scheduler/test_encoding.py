import dataclasses

from nova_gpu.model.card import Hypervisor, Mode, RemoteFx
from nova_gpu.model.cloud import (
    CardFacts,
    ChangeStage,
    GpuHost,
    Offer,
    Provider,
    Shape,
    ShapeChange,
    State,
    Stock,
)
from nova_gpu.model.floors import Floor
from nova_gpu.model.numa import NumaNode
from nova_gpu.placement.holds import Hold
from nova_gpu.placement.snapshot import Snapshot
from nova_gpu.scheduler.encoding import Decoder, encode

OFFER = Offer("VGPU", 4, 4096, "T4-4Q", "t4", "preferred")
REMOTEFX = RemoteFx(2048, 1024, (("1920x1200", 4),))
CARD = CardFacts(
    *("0000:17:00.0", "T4", "10de", "1eb8", Mode.MDEV, 16384, 1, 16, (OFFER,), State.SICK),
    *(REMOTEFX, ("xid-79",), "two\nlines, \N{SNOWMAN}"),
    *((Shape("4Q", Mode.MDEV, (OFFER,)),), "4Q", ShapeChange("8Q", ChangeStage.FAILED, 9.0, "why")),
)
PROVIDER = Provider("p", CARD.address, "VGPU", 4, 1, frozenset({"CUSTOM_A"}))
NODE = NumaNode(1, 4096, 2, (1, 2), 2, True, 1, {4: 4096}, {4: 64})
HOST = GpuHost(
    *("h", "name", Hypervisor.XEN, 1.5, {CARD.address: CARD}, {"p": PROVIDER}, {"VGPU": 1}),
    *({"VCPU": Stock(8, 1)}, frozenset({"CUSTOM_B"}), True, {"q": PROVIDER}, (NODE,), 34),
    60.0,
)
FLOORS = {"h": (Floor(7, 10, 20, {"VGPU": 1}, 2),)}
SNAPSHOT = Snapshot({"h": HOST}, {"other": "why"}, {"h": Hold({"VGPU": 1}, 60.0)}, FLOORS)


def test_a_snapshot_comes_back_with_the_same_values_and_types():
    for snapshot in (SNAPSHOT, Snapshot()):
        assert repr(Decoder().decode(encode(snapshot))) == repr(snapshot)


def test_the_sample_sets_every_field_so_that_a_new_one_is_tested_too():
    for sample in (OFFER, CARD, PROVIDER, NODE, HOST, SNAPSHOT):
        for field in dataclasses.fields(sample):
            value = getattr(sample, field.name)
            assert value and value != field.default, field.name
