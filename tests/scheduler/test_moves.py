"""On a move the filter claims the PCI devices that nova-compute will take."""

from dataclasses import replace

import pytest
from nova import objects
from nova.pci import stats

from nova_gpu.layout.novaconf import installed_release
from nova_gpu.model.card import Mode
from nova_gpu.model.cloud import Offer
from tests.scheduler.rig import Scheduler, card, gpu_host, host_state, request

pytestmark = pytest.mark.skipif(installed_release() < 27, reason="PCI is not yet in Placement")

ID = "00000000-0000-4000-8000-000000000001"


def vfs(used=0, slots=2, kind="CUSTOM_LARGE"):
    return card(used, slots, mode=Mode.VENDOR_VFIO, offers=(Offer(kind, slots),))


def tries(host, count=1, not_offered=(), moving=True, in_placement=None):
    """Return the slots by card of each claim that Nova would try, in order.

    Nova's pools are those of the `host`, which may be otherwise `in_placement`.
    """
    pools = [
        objects.PciDevicePool(
            vendor_id="10de",
            product_id="25b6",
            numa_node=0,
            count=each.capacity - each.used,
            tags={"dev_type": "type-VF", "address": each.card, "rp_uuid": uuid},
        )
        for uuid, each in host.providers.items()
    ]
    state = host_state(host)
    state.pci_stats = stats.PciDeviceStats(None, pools)
    state.allocation_candidates = [
        {
            "allocations": {
                host.uuid: {"resources": {"VCPU": 1}},
                uuid: {"resources": {"CUSTOM_LARGE": count}},
            },
            "mappings": {f"{ID}-{number}": [uuid] for number in range(count)},
        }
        for uuid, each in host.providers.items()
        if each.resource_class == "CUSTOM_LARGE" and each.capacity - each.used >= count
        if uuid not in not_offered
    ]
    spec = request({}, alias="large", ignore_hosts=[] if moving else None)
    (pci,) = spec.pci_requests.requests
    pci.count, pci.request_id = count, ID
    ranked = Scheduler(in_placement or host).rank(spec, [state])
    claims = [each.allocation_candidates[0] for each in ranked]
    return [
        {int(uuid.split("/")[1]): held["resources"]["CUSTOM_LARGE"] for uuid, held in devices}
        for claim in claims
        for devices in [[pair for pair in claim["allocations"].items() if pair[0] != host.uuid]]
    ]


def test_the_first_free_card_comes_before_the_fullest_and_the_next_is_the_spare_try():
    host = gpu_host("a", vfs(used=2), vfs(), vfs(used=1))
    assert tries(host, moving=False) == [{2: 1}, {1: 1}]
    assert tries(host) == [{1: 1}, {2: 1}]


def test_a_card_that_a_server_on_its_way_has_is_passed_over():
    host, claimed = (gpu_host("a", vfs(used), vfs()) for used in (1, 2))
    assert tries(host, not_offered=["a/0/0"], in_placement=claimed) == [{1: 1}]


@pytest.mark.parametrize(("used", "reserved"), [(0, 0), (1, 0), (0, 2), (1, 1)])
def test_a_host_whose_first_free_card_is_not_offered_is_refused(used, reserved):
    host = gpu_host("a", vfs(used), vfs())
    first = replace(host.providers["a/0/0"], capacity=2 - reserved)
    seen = replace(host, providers={**host.providers, first.uuid: first})
    assert tries(host, not_offered=[first.uuid], in_placement=seen) == []


def test_several_slots_may_span_cards():
    assert tries(gpu_host("a", vfs(slots=3), vfs(slots=3)), count=2) == [
        {0: 2},
        {0: 1, 1: 1},
        {1: 2},
    ]


@pytest.mark.parametrize(("used", "expected"), [(0, []), (2, [{1: 1}])])
def test_a_host_that_would_give_another_profile_is_refused(used, expected):
    assert tries(gpu_host("a", vfs(used, kind="CUSTOM_SMALL"), vfs())) == expected
