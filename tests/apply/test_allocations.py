"""Servers that hold a card in Placement and have no domain on its host, as during a move."""

import socket

import pytest

from nova_gpu.demo.sysfs import A10, A100, T4
from tests.apply.kernel import A100_TYPES
from tests.apply.test_apply import CARD, OTHER, WHOLE, applied, no_guests, nova_conf, refusal
from tests.doctor.rig import mdevs, pci, spec
from tests.layout.test_render_in_use import signing_in_at

FOUR = mdevs("nvidia-232")


@pytest.fixture
def down():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield signing_in_at(f"http://127.0.0.1:{closed.getsockname()[1]}")


def test_a_card_that_needs_only_binding_stays_for_its_allocation(kernel, sysfs, placement):
    sysfs.mdev(CARD, T4)
    provider = placement.add("gpu-1_pci_0000_17_00_0", placement.add_node("gpu-1"), VGPU=4)
    options = (
        *nova_conf(kernel, FOUR + signing_in_at(placement.service.endpoint)),
        *no_guests(kernel),
    )
    assert kernel.layout("plan", WHOLE, *options)[0] == 0
    placement.allocate(provider, VGPU=1)
    assert "in use by server" in refusal(kernel, WHOLE, *options)


def test_nothing_that_nova_offers_is_taken_while_placement_is_down(kernel, sysfs, down):
    sysfs.mdev(CARD, T4)
    kernel.define(CARD, "nvidia-232", "inactive")
    options = *nova_conf(kernel, FOUR + down), *no_guests(kernel)
    assert "Placement did not say" in refusal(kernel, WHOLE, *options)


def test_cards_that_nova_does_not_offer_or_gets_back_need_no_placement(kernel, sysfs, down):
    card = kernel.nvidia(CARD, A100.ids, A100_TYPES)
    card.mig, card.instances = True, [(9, 4)]
    sysfs.passthrough(OTHER, A10, driver="nouveau")
    options = *nova_conf(kernel, pci(spec(address=OTHER)) + down), *no_guests(kernel)
    applied(kernel, f"cards: [{{address: '{CARD}', mode: passthrough}}]", *options)
    assert [kernel.driver(CARD), kernel.driver(OTHER)] == ["vfio-pci", "vfio-pci"]
