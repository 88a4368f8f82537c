"""Discovery in the dom0 of a real Xen, through libvirt's Xen driver."""

import pytest

from nova_gpu.model.card import Companion, Hypervisor, Mode
from tests.lab import machines
from tests.lab.guest import hypervisor, product, system
from tests.lab.machines import AUDIO, CARD

MACHINE = machines.XEN
URI = "xen:///system"


@pytest.fixture
def guest(booted):
    booted.call(system.run, "modprobe", "-a", "snd_hda_intel", "xen-pciback")
    booted.call(system.bind, CARD, None)
    booted.call(system.bind, AUDIO, "snd_hda_intel")
    yield booted
    booted.call(hypervisor.remove_domains)


def the_card(guest, driver="libvirt", **source):
    host = guest.call(product.discover, driver, **source)
    assert (host.hypervisor, host.problems) == (Hypervisor.XEN, ())
    (card,) = host.cards
    return card


def test_card_has_its_audio_although_dom0_sees_no_iommu_groups(guest):
    card = the_card(guest, uri=URI)

    assert (card.address, card.vendor_id, card.mode) == (CARD, "1002", Mode.PASSTHROUGH)
    assert (card.iommu_group, card.driver, card.guest) == (None, None, None)
    assert card.companions == (Companion(AUDIO, "audio", "snd_hda_intel"),)
    assert the_card(guest, "sysfs") == card
    assert guest.call(product.cards_from_libvirt_alone, URI) == (card,)


def test_libvirt_driver_without_a_uri_asks_xen_and_not_qemu(guest):
    assert guest.call(product.discover, "libvirt").hypervisor is Hypervisor.XEN


def test_card_and_audio_go_to_pciback_one_by_one(guest):
    guest.call(hypervisor.detach, CARD)
    card = the_card(guest, uri=URI)
    assert (card.driver, card.companions[0].driver) == ("pciback", "snd_hda_intel")

    guest.call(hypervisor.detach, AUDIO)
    card = the_card(guest, uri=URI)
    assert (card.driver, card.companions[0].driver, card.guest) == ("pciback", "pciback", None)
    assert the_card(guest, "sysfs") == card


def test_agent_offers_the_card_from_the_settings_of_nova_22(guest):
    lines = [
        "[gpu_agent]",
        f"uri = {URI}",
        "[pci]",
        'passthrough_whitelist = {"vendor_id": "1002", "product_id": "5046"}',
        'alias = {"name": "rage", "vendor_id": "1002", "product_id": "5046"}',
    ]

    kind, cards = guest.call(product.agent_poll, "\n".join(lines))

    assert kind is Hypervisor.XEN
    assert [(offer.alias, offer.slots) for offer in cards[CARD].offers] == [("rage", 1)]


def test_command_line_prints_the_card(guest):
    (row,) = guest.call(product.command, "discover", "--uri", URI)

    assert (row["host"], row["hypervisor"], row["address"]) == ("lab", "xen", CARD)


def test_libvirt_names_the_domain_that_has_the_card(guest):
    guest.call(hypervisor.define_domain, "desktop", addresses=[CARD, AUDIO])
    assert the_card(guest, uri=URI).guest is None

    guest.call(hypervisor.start_domain, "desktop")
    card = the_card(guest, uri=URI)
    assert (card.guest, card.driver) == ("desktop", "pciback")
    assert CARD in guest.call(system.run, "/usr/lib/xen-4.17/bin/xl", "pci-list", "desktop")

    guest.call(hypervisor.stop_domain, "desktop")
    assert the_card(guest, uri=URI).guest is None


def test_layout_apply_gives_card_and_audio_to_pciback(guest):
    status, rows = guest.call(product.attempt, "layout", "apply")

    assert (status, [row["device"] for row in rows]) == (0, [CARD, AUDIO]), rows
    card = the_card(guest, "sysfs")
    assert (card.driver, card.companions[0].driver) == ("pciback", "pciback")
    assert guest.call(product.attempt, "layout", "apply") == (0, [])
