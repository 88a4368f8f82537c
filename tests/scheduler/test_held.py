import time

import pytest

from nova_gpu.model.cloud import State, Stock
from nova_gpu.placement.holds import Hold
from tests.scheduler.rig import VGPU, Scheduler, card, gpu_host, host_state, request
from tests.scheduler.test_filter import WHOLE, pool

HARVEST = {**VGPU, "gpu:priority": "harvest"}


def holding(host, until_s=600, **amounts):
    scheduler = Scheduler(host)
    scheduler.tries()  # Its first snapshot has no hold.
    scheduler.holds = {host.uuid: Hold(amounts, time.time() + until_s)}
    return scheduler


def test_a_held_slot_is_refused_to_harvest_alone_and_at_once():
    scheduler = holding(gpu_host("a", card(3), card(0, state=State.SICK)), VGPU=1)
    assert (scheduler.tries(request(HARVEST)), scheduler.tries()) == ([], ["a/0"])


def test_a_multi_create_gets_only_what_is_not_held():
    assert holding(gpu_host("a", card(1)), VGPU=1).create(3, request(HARVEST)) == ["a/0"] * 2


@pytest.mark.parametrize(("ram_mb", "tries"), [(8, []), (9, ["a/0"])])
def test_the_desktops_ram_is_held_too(ram_mb, tries):
    host = gpu_host("a", card(0), stock={"MEMORY_MB": Stock(ram_mb)})
    assert holding(host, VGPU=1, MEMORY_MB=8).tries(request(HARVEST)) == tries


def test_a_hold_lapses():
    assert holding(gpu_host("a", card(3)), until_s=-1, VGPU=1).tries(request(HARVEST)) == ["a/0"]


@pytest.mark.parametrize(("free", "tries"), [(1, []), (2, ["a"])])
def test_cards_outside_placement_are_counted_from_novas_pools(free, tries):
    host = gpu_host("a", card(**WHOLE), card(**WHOLE), in_placement=False)
    spec = request({"pci_passthrough:alias": "a2:1", "gpu:priority": "harvest"}, "a2")
    scheduler = holding(host, CUSTOM_PCI_10DE_25B6=1)
    assert scheduler.tries(spec, [host_state(host, pools=[pool(free)])]) == tries
