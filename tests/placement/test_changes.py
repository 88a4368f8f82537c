"""A card's change of shape, against the real Placement."""

import dataclasses

import pytest

from nova_gpu.errors import UsageError
from nova_gpu.model.card import Hypervisor, Mode
from nova_gpu.model.cloud import CardFacts, ChangeStage, Offer, Shape, ShapeChange, State
from nova_gpu.placement import changes, schema
from nova_gpu.placement.publisher import Publisher, change_traits
from nova_gpu.placement.snapshot import SnapshotReader
from tests.fakes.placement import add_trait, client_for, remove_trait

NODE, ADDRESS = "gpu-07", "0000:3b:00.0"
PROVIDER = schema.card_provider_name(NODE, ADDRESS)
SLICES = (Offer("CUSTOM_VGPU_T4_4Q", 4, 4096, "T4-4Q"),)
WHOLE = (Offer("CUSTOM_PCI_10DE_1EB8", 1, 16384, None, "gpu-10de-1eb8-pf", "required"),)
SHAPES = (Shape("Desks_4.q", Mode.MDEV, SLICES), Shape("whole", Mode.PASSTHROUGH, WHOLE))
CARD = CardFacts(ADDRESS, "T4", "10de", "1eb8", Mode.MDEV, offers=SLICES, shapes=SHAPES)


class Rig:
    def __init__(self, placement):
        self.client, self.node = placement.client, placement.add_node(NODE)
        self.at = (self.client, NODE, ADDRESS)
        self.publish(shape="Desks_4.q")
        self.uuid = self.client.providers(name=PROVIDER)[0]["uuid"]

    def publish(self, **facts):
        card = dataclasses.replace(CARD, **facts)
        Publisher(self.client, [NODE]).publish(Hypervisor.KVM, [card], 600)

    def cordon(self, reason):
        change_traits(self.client, self.uuid, lambda traits: schema.with_cordon(traits, reason))

    @property
    def host(self):
        return SnapshotReader(self.client).read().hosts[self.node]

    @property
    def card(self):
        return self.host.cards[ADDRESS]

    @property
    def traits(self):
        return set(self.client.get(f"/resource_providers/{self.uuid}/traits")["traits"])

    def all_traits(self):
        return set(self.client.get("/traits", name="startswith:CUSTOM_")["traits"])


@pytest.fixture
def rig(placement):
    return Rig(placement)


def test_a_change_goes_through_its_stages_and_leaves_no_trait(rig):
    assert (rig.card.shapes, rig.card.shape, rig.card.change) == (SHAPES, "Desks_4.q", None)
    before = rig.all_traits()
    assert not changes.start(*rig.at, "whole", 90)
    changes.ask(*rig.at, "whole", 100)
    changes.ask(*rig.at, "whole", 110)
    assert rig.card.change == ShapeChange("whole", ChangeStage.ASKED, 100)
    assert rig.card.state is State.CHANGING
    assert not changes.start(*rig.at, "Desks_4.q", 120)
    assert changes.start(*rig.at, "whole", 120)
    assert not changes.withdraw(*rig.at)
    with pytest.raises(changes.ChangeStarted, match="already changing to whole"):
        changes.ask(*rig.at, "Desks_4.q", 130)
    assert changes.read(*rig.at) == ShapeChange("whole", ChangeStage.STARTED, 120)
    changes.finish(*rig.at)
    assert (rig.card.state, rig.card.change) == (State.OK, None)
    assert rig.all_traits() - before == {schema.CORDONED, "CUSTOM_GPU_CHANGE_CORDONS"}


def test_the_marks_are_ones_that_every_agent_keeps_and_every_scheduler_obeys(rig):
    before = rig.traits
    changes.ask(*rig.at, "whole", 100)
    added = rig.traits - before
    assert {t for t in added if t.startswith("CUSTOM_NOVA_GPU_")} == {"CUSTOM_NOVA_GPU_CORDONED"}
    rig.publish(shape="whole", offers=WHOLE)
    assert added < rig.traits
    assert (rig.card.state, rig.card.shape) == (State.CHANGING, "whole")
    remove_trait(rig.client, PROVIDER, schema.CORDONED)
    assert rig.card.state is State.CHANGING
    add_trait(rig.client, PROVIDER, schema.SICK)
    assert rig.card.state is State.SICK


def test_a_failure_returns_the_card_or_cordons_it(rig):
    changes.ask(*rig.at, "whole", 100)
    changes.fail(*rig.at, "no\nIOMMU \ud800" + "é" * 400, 110, cordon=False)
    reason = "no IOMMU " + "é" * 195
    assert rig.card.change == ShapeChange("whole", ChangeStage.FAILED, 110, reason)
    assert rig.card.state is State.OK
    changes.ask(*rig.at, "whole", 120)
    changes.fail(*rig.at, "it is half bound", 130, cordon=True)
    assert changes.withdraw(*rig.at)
    assert not changes.withdraw(*rig.at)
    assert (rig.card.state, rig.card.cordon_reason) == (State.CORDONED, "it is half bound")
    rig.cordon(None)
    assert rig.card.state is State.OK


def test_an_operators_cordon_outlasts_every_step(rig):
    changes.ask(*rig.at, "whole", 100)
    rig.cordon("a new fan")
    for step in (
        lambda: changes.withdraw(*rig.at),
        lambda: changes.ask(*rig.at, "whole", 110),
        lambda: changes.start(*rig.at, "whole", 120),
        lambda: changes.fail(*rig.at, "it is half bound", 130, cordon=True),
        lambda: changes.finish(*rig.at),
    ):
        step()
        assert (rig.card.state, rig.card.cordon_reason) == (State.CORDONED, "a new fan")
    changes.ask(*rig.at, "whole", 140)
    rig.cordon(None)
    assert rig.card.state is State.CHANGING
    assert schema.CORDONED in rig.traits
    changes.finish(*rig.at)
    add_trait(rig.client, PROVIDER, schema.CORDONED)
    changes.ask(*rig.at, "whole", 150)
    changes.finish(*rig.at)
    assert rig.card.state is State.CORDONED


def test_a_start_loses_to_a_withdrawal_that_comes_between_its_read_and_its_write(rig, placement):
    class Overtaken(type(rig.client)):
        def put(self, path, body=None):
            if path.endswith("/traits"):
                changes.withdraw(*rig.at)
            return super().put(path, body)

    changes.ask(*rig.at, "whole", 100)
    assert not changes.start(client_for(placement.service, Overtaken), NODE, ADDRESS, "whole", 110)
    assert (rig.card.state, rig.card.change) == (State.OK, None)
    assert not [trait for trait in rig.all_traits() if "_TO_" in trait]


def test_the_changers_heartbeat_is_no_card_and_bad_requests_change_nothing(rig):
    assert rig.host.changer_heartbeat == 0
    changes.report_changer(rig.client, rig.node, NODE, 6030)
    rig.publish()
    assert (rig.host.changer_heartbeat, list(rig.host.cards)) == (6000, [ADDRESS])
    for address, shape in (("0000:00:00.0", "whole"), (ADDRESS, "x" * 200), (ADDRESS, "")):
        with pytest.raises(UsageError):
            changes.ask(rig.client, NODE, address, shape, 100)
    assert rig.card.state is State.OK
