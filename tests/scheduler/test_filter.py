import dataclasses
import logging
import time
from collections import Counter

import pytest
from nova import exception, objects
from nova.api.validation.extra_specs import validators
from nova.scheduler import filters, weights

from nova_gpu.errors import CloudError
from nova_gpu.model.card import Hypervisor, Mode, RemoteFx
from nova_gpu.model.cloud import Offer, State
from nova_gpu.packing import costs
from tests.scheduler.rig import VGPU, Scheduler, card, gpu_host, host_state, request

WHOLE = {
    "mode": Mode.PASSTHROUGH,
    "slots": 1,
    "vendor_id": "10de",
    "product_id": "25b6",
    "offers": (Offer("CUSTOM_PCI_10DE_25B6", 1, 16384, alias="a2"),),
}
ONE_NODE = objects.InstanceNUMATopology(cells=[])


def pool(count=1, **keys):
    return {"vendor_id": "10de", "product_id": "25b6", "count": count, **keys}


def test_nova_loads_the_plugin_by_the_paths_in_nova_conf():
    found = filters.HostFilterHandler().get_matching_classes(["nova_gpu.scheduler.all_filters"])
    found += weights.HostWeightHandler().get_matching_classes(["nova_gpu.scheduler.all_weighers"])
    assert [each.__name__ for each in found] == ["GpuFilter", "GpuWeigher"]


def test_nova_loads_the_validators():
    validators.validate("gpu:policy", "spread")
    with pytest.raises(exception.ValidationError, match="expected pack or spread"):
        validators.validate("gpu:policy", "tight")
    with pytest.raises(exception.ValidationError):
        validators.validate("gpu:polcy", "pack")


@pytest.mark.parametrize(("policy", "best"), [("pack", "b/1"), ("spread", "a/0")])
def test_the_policy_outweighs_novas_ram_weigher(policy, best):
    a, b = gpu_host("a", card(0), card(1)), gpu_host("b", card(1), card(3))
    ram = {"a": 1, "b": 1, ("a" if policy == "pack" else "b"): 99999}
    states = [host_state(host, free_ram_mb=ram[host.name]) for host in (a, b)]
    assert Scheduler(a, b).tries(request({**VGPU, "gpu:policy": policy}), states)[0] == best


@pytest.mark.parametrize("policy", ["pack", "spread"])
@pytest.mark.parametrize("topology", [None, ONE_NODE])
@pytest.mark.parametrize("numa_nodes", [(0, 0, 0), (0, 1, 2)])
@pytest.mark.parametrize("vfs", [0, 4])
def test_of_like_cards_the_lowest_address_wins(policy, topology, numa_nodes, vfs):
    host = gpu_host("a", *(card(vfs=vfs, numa_node=node) for node in numa_nodes))
    state = host_state(host)
    state.allocation_candidates.reverse()
    spec = request({**VGPU, "gpu:policy": policy}, numa_topology=topology)
    assert Scheduler(host).tries(spec, [state])[0] == "a/0"


def test_of_like_pairs_of_cards_the_lowest_addresses_win():
    host = gpu_host("a", card(), card(), card())
    state = host_state(host, gpus=2)
    state.allocation_candidates.reverse()
    assert Scheduler(host).tries(request({"resources:VGPU": "2"}), [state])[0] == "a/0+a/1"


def test_the_debug_log_gives_the_terms(caplog):
    with caplog.at_level(logging.DEBUG, "nova_gpu"):
        assert Scheduler(gpu_host("a", card(0), card(2))).tries()[0] == "a/1"
    assert "cost of a, card 0000:01:00.0: numa_nodes=1 lost_capacity=" in caplog.text
    assert "card 0000:00:00.0: numa_nodes=1 wasted_slots=38 free_on_cards=750" in caplog.text


def test_a_new_term_decides_among_cards(monkeypatch):
    def far_from_node_1(host, take, cpus, ram_mb):
        return sum(card.numa_node != 1 for card, _ in take)

    monkeypatch.setattr(costs.PackCardCost, "terms", (far_from_node_1, *costs.PackCardCost.terms))
    scheduler = Scheduler(gpu_host("a", card(3), card(0, numa_node=1)))
    assert scheduler.tries()[0] == scheduler.tries(request(numa_topology=ONE_NODE))[0] == "a/1"


def test_a_soft_server_group_leaves_the_host_to_nova():
    a, b = gpu_host("a", card(3)), gpu_host("b", card(0))
    spec = request(instance_group=objects.InstanceGroup(policy="soft-affinity"))
    assert Scheduler(a, b).tries(spec, [host_state(a), host_state(b, free_ram_mb=9999)])[0] == "b/0"


def test_unfit_cards_are_dropped_and_the_refusal_says_why(caplog):
    cards = card(model="A10"), card(state=State.SICK), card()
    scheduler = Scheduler(gpu_host("a", *cards))
    assert scheduler.tries(request({**VGPU, "gpu:model": "T4"})) == ["a/2"]
    with caplog.at_level(logging.INFO):
        assert scheduler.tries(request({**VGPU, "gpu:min_memory_mb": "8192"})) == []
    assert "gpu:min_memory_mb 2, sick 1" in caplog.text


def test_the_hypervisor_counts_even_without_a_gpu():
    scheduler = Scheduler(gpu_host("a"), gpu_host("b", hypervisor=Hypervisor.XEN))
    assert scheduler.tries(request({"gpu:hypervisor": "xen"})) == ["b"]


def test_a_multi_create_fills_every_free_slot_and_no_more():
    scheduler = Scheduler(gpu_host("a", card(), card(1)), gpu_host("b", card(), card(vfs=4)))
    assert Counter(scheduler.create(20)) == {"a/0": 4, "a/1": 3, "b/0": 4, "b/1": 4}


def test_a_card_whose_vfs_overstate_it_is_filled_only_as_far_as_it_holds():
    assert Scheduler(gpu_host("a", card(used=1, vfs=16))).create(9) == ["a/0"] * 3


def test_an_overstated_card_is_full_even_if_the_snapshot_is_behind():
    now = gpu_host("a", card(used=4, vfs=16))
    assert Scheduler(gpu_host("a", card(vfs=16))).tries(states=[host_state(now)]) == []


def test_a_slot_freed_since_the_snapshot_is_used():
    now = gpu_host("a", card(3))
    assert Scheduler(gpu_host("a", card(4))).tries(states=[host_state(now)]) == ["a/0"]


def test_an_unshelved_server_is_not_drawn_to_its_card_by_its_own_old_slot(configure):
    configure(snapshot_interval=3600)
    scheduler = Scheduler(gpu_host("a", card(1), card(1)))
    assert scheduler.tries()[0] == "a/0"
    scheduler.hosts = [gpu_host("a", card(0), card(1))]
    # A boot may name a destination too, but no cell.
    scheduler.tries(request(requested_destination=objects.Destination(aggregates=["zone"])))
    assert scheduler.readings == 1
    its_cell = objects.Destination(cell=objects.CellMapping())
    assert scheduler.tries(request(requested_destination=its_cell))[0] == "a/1"


def test_claims_since_the_snapshot_count(configure):
    configure(snapshot_interval=3600, policy="spread")
    scheduler = Scheduler(gpu_host("a", card(), card()))
    assert [scheduler.create(1)[0] for _ in range(4)] == ["a/0", "a/1", "a/0", "a/1"]


def test_a_lost_claim_tries_the_other_hosts_and_then_the_other_cards():
    scheduler = Scheduler(gpu_host("a", card(3), card(2)), gpu_host("b", card(1)))
    assert scheduler.tries() == ["a/0", "b/0", "a/1"]


def test_a_claimed_hosts_other_cards_are_no_alternates():
    ranked = Scheduler(gpu_host("a", card(3), card(2)), gpu_host("b", card(1))).rank()
    ranked[0].consume_from_request(request())
    assert [state.host for state in ranked if state not in ranked[:1]] == ["b"]


def test_equal_candidates_collapse_but_each_numa_layout_stays():
    host = gpu_host("a", *(card(slots=1, numa_node=n // 3) for n in range(6)))
    state = host_state(host, gpus=2)
    first = Scheduler(host).rank(request(numa_topology=ONE_NODE), [state])[0]
    assert (len(state.allocation_candidates), len(first.allocation_candidates)) == (30, 3)
    assert Scheduler(host).tries(states=[host_state(host, gpus=2)])[0] == "a/0+a/1"


def test_pinned_cpus_stay_ahead_of_novas_fallback():
    host = gpu_host("a", card(0), card(3))
    state = host_state(host)
    state.allocation_candidates[0]["allocations"]["a"] = {"resources": {"PCPU": 1}}
    assert Scheduler(host).tries(request(numa_topology=ONE_NODE), [state]) == ["a/0"]


def test_a_device_that_novas_pci_filter_will_refuse_does_not_stand_for_its_equals():
    host = gpu_host("a", card(**WHOLE), card(**WHOLE))
    state = host_state(host, pools=[pool(rp_uuid="a/1/0")])
    assert Scheduler(host).tries(request({}, "a2"), [state]) == ["a/1"]


def test_pci_outside_placement_is_packed_by_host():
    hosts = [gpu_host(name, card(**WHOLE), card(**WHOLE), in_placement=False) for name in "ab"]
    states = [host_state(hosts[0], pools=[pool(2)]), host_state(hosts[1], pools=[pool(1)])]
    assert Scheduler(*hosts).tries(request({}, "a2"), states) == ["b", "a"]


@pytest.mark.parametrize(
    ("free", "passes"),
    [({"address": "0000:00:00.0"}, False), ({"address": "0000:01:00.0"}, True), ({}, False)],
)
def test_pci_outside_placement_is_refused_while_a_sick_card_could_be_handed_over(free, passes):
    host = gpu_host("a", card(state=State.SICK, **WHOLE), card(**WHOLE), in_placement=False)
    tries = Scheduler(host).tries(request({}, "a2"), [host_state(host, pools=[pool(**free)])])
    assert bool(tries) is passes


def test_a_xenserver_member_is_full_when_its_own_cards_are():
    options = {"hypervisor": Hypervisor.XENSERVER, "in_placement": False}
    host = gpu_host("xs1", card(), card(), pooled_use={"VGPU": 6}, **options)
    assert Scheduler(host).create(5) == ["xs1"] * 2


def test_remotefx_goes_to_hyperv_until_its_video_memory_is_promised():
    adapter = card(
        offers=(Offer("REMOTEFX", 2),), remotefx=RemoteFx(2048, 1100, (("1920x1200", 4),))
    )
    options = {"hypervisor": Hypervisor.HYPERV, "in_placement": False}
    scheduler = Scheduler(
        gpu_host("kvm"), gpu_host("bare", **options), gpu_host("hv", adapter, **options)
    )
    specs = {"os:resolution": "1920x1200", "os:vram": "512"}
    assert scheduler.tries(request({**specs, "os:monitors": "5"})) == []
    assert [scheduler.create(1, request(specs)) for _ in range(3)] == [["hv"], ["hv"], []]


def test_shadow_mode_only_logs(configure, caplog):
    host = gpu_host("a", card(state=State.SICK), card(0), card(3))
    scheduler, state = Scheduler(host), host_state(host)
    scheduler.rank()
    configure(shadow=True)
    with caplog.at_level(logging.INFO):
        (passed,) = scheduler.rank(states=[state])
    assert passed is state and len(state.allocation_candidates) == 3
    assert "would choose a, card 0000:02:00.0" in caplog.text


def test_a_rebuild_is_left_alone():
    spec = request(scheduler_hints={"_nova_check_type": ["rebuild"]})
    assert len(Scheduler(gpu_host("a", card(state=State.SICK))).rank(spec)) == 1


def test_a_bad_policy_is_logged_and_the_others_still_count(caplog):
    scheduler = Scheduler(gpu_host("a", card(model="A10"), card()))
    assert scheduler.tries(request({**VGPU, "gpu:policy": "x", "gpu:model": "T4"})) == ["a/1"]
    assert "gpu:policy='x' is not valid" in caplog.text


class TestFailure:
    """Each leaves Placement's own first candidate, a/1, where we would have chosen a/2."""

    HOST = gpu_host("a", card(state=State.SICK), card(0), card(3))

    def test_a_silent_agent(self, caplog):
        scheduler = Scheduler(dataclasses.replace(self.HOST, heartbeat=time.time() - 1000))
        assert scheduler.tries() == scheduler.tries() == ["a/1"]
        assert caplog.text.count("agent of a is silent") == 1

    def test_an_old_snapshot(self, configure, caplog):
        configure(snapshot_interval=0)
        scheduler = Scheduler(dataclasses.replace(self.HOST, heartbeat=time.time()))
        assert scheduler.tries()[0] == "a/2"
        scheduler.failure = CloudError("Placement is down")
        scheduler.filter._cache._read_at -= 1000
        assert scheduler.tries() == ["a/1", "a/2"]
        assert "No recent snapshot of Placement (Placement is down)" in caplog.text

    def test_no_agent(self, caplog):
        assert Scheduler().tries(states=[host_state(self.HOST)]) == ["a/0"]
        assert "No GPU agent has reported" in caplog.text

    def test_a_host_with_no_agent_comes_last(self):
        known = gpu_host("b", card())
        states = [host_state(self.HOST, free_ram_mb=9999), host_state(known)]
        assert Scheduler(known).tries(states=states) == ["b/0", "a/0"]

    def test_an_error_of_ours(self, monkeypatch, caplog):
        monkeypatch.setattr(costs.HostScorer, "cost", lambda *_: 1 / 0)
        host = gpu_host("a", card(state=State.SICK), card(0), card(3))
        assert Scheduler(host).tries() == ["a/1"]
        assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(("slots", "tries"), [(200, 200), (300, 256)])
def test_a_request_has_enough_tries_to_outlast_a_burst(slots, tries):
    assert len(Scheduler(gpu_host("a", card(slots=slots, vfs=slots))).tries()) == tries


def test_so_does_one_that_comes_before_the_first_snapshot():
    scheduler = Scheduler(gpu_host("a", card(), card()), gpu_host("b", card(), card()))
    scheduler.failure = CloudError("no answer")
    assert scheduler.tries() == ["a/0", "b/0", "a/1", "b/1"]
