"""Servers' lives in the embedded cloud."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from nova_gpu.placement import schema
from tests.fakes.placement import add_trait, remove_trait

VGPU, WHOLE = "vgpu.t4-4q", "gpu.a100-pcie-80gb"
FIRST, SECOND = "0000:17:00.0", "0000:31:00.0"


@pytest.fixture
def first_cards_sick(rig):
    """Stock Nova would use them half of the time."""
    names = [schema.card_provider_name(host.name, FIRST) for host in rig.embedded.site.hosts]
    for name in names:
        add_trait(rig.admin.placement, name, schema.SICK)
    wait_for_a_snapshot(rig)
    yield
    for name in names:
        remove_trait(rig.admin.placement, name, schema.SICK)
    wait_for_a_snapshot(rig)


def wait_for_a_snapshot(rig):
    """A multi-create has the scheduler read Placement afresh."""
    rig.clear()
    rig.create(WHOLE, min_count=2)
    for server in rig.servers():
        rig.settled(server)
    rig.clear()


def test_a_multi_create_fills_all_16_slots(rig):
    rig.create(VGPU, min_count=16)
    places = Counter(rig.place(rig.settled(server)) for server in rig.servers())
    assert sorted(places.values()) == [4, 4, 4, 4]
    assert "No valid host" in rig.settled(rig.create(VGPU), "ERROR").fault["message"]


def test_simultaneous_requests_fill_every_card(rig):
    with ThreadPoolExecutor(4) as threads:
        servers = list(threads.map(rig.boot, [WHOLE] * 4))
    assert len({rig.place(server) for server in servers}) == 4


def test_a_vgpu_keeps_off_sick_cards_through_rebuild_migration_and_unshelve(rig, first_cards_sick):
    server = rig.boot(VGPU)
    home, card = rig.place(server)
    assert card == SECOND

    server.rebuild(rig.image)
    assert rig.place(rig.settled(server)) == (home, SECOND)

    server.migrate()
    rig.settled(server, "VERIFY_RESIZE").confirm_resize()
    away, card = rig.place(rig.settled(server))
    assert away != home and card == SECOND

    server.shelve()
    rig.settled(server, "SHELVED_OFFLOADED").unshelve()
    assert rig.place(rig.settled(server))[1] == SECOND


def test_a_whole_card_is_chosen_on_unshelve_too(rig, first_cards_sick):
    server = rig.boot(WHOLE)
    server.shelve()
    rig.settled(server, "SHELVED_OFFLOADED").unshelve()
    assert rig.place(rig.settled(server))[1] == SECOND


def test_a_resize_avoids_a_host_where_nova_could_hand_over_a_sick_card(rig, first_cards_sick):
    remove_trait(rig.admin.placement, schema.card_provider_name("a100-b", FIRST), schema.SICK)
    wait_for_a_snapshot(rig)
    server = rig.boot(VGPU)
    server.resize(rig.flavor(WHOLE))
    rig.settled(server, "VERIFY_RESIZE").confirm_resize()
    assert rig.place(rig.settled(server))[0] == "a100-b"
