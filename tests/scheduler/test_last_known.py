"""`gpu:` specs, sick cards and holds stay in force, whatever fails."""

import dataclasses
import time

import pytest

from nova_gpu.errors import CloudError
from nova_gpu.model.card import Hypervisor, RemoteFx
from nova_gpu.model.cloud import Offer, State
from nova_gpu.placement.holds import Hold
from nova_gpu.scheduler.indexed import DemandTracker
from tests.scheduler.rig import VGPU, Scheduler, card, gpu_host, host_state, request
from tests.scheduler.test_capacity import check, node
from tests.scheduler.test_filter import WHOLE, pool
from tests.scheduler.test_held import HARVEST

A100 = {**VGPU, "gpu:model": "A100", "gpu:min_memory_mb": "40000"}
LARGE = {"model": "A100", "offers": (Offer("VGPU", 4, 40960, "A100-40C"),)}
HYPERV = {"hypervisor": Hypervisor.HYPERV, "in_placement": False}


@pytest.fixture(params=["agent", "placement", "schema", "ranking", "prices"])
def troubled(request, configure, monkeypatch):
    """Makes a scheduler that has read its hosts once, after which this has failed."""
    configure(snapshot_interval=0)

    def make(*hosts, holds=()):
        scheduler = Scheduler(*hosts)
        scheduler.holds = dict(holds)
        scheduler.rank()
        if request.param == "agent":
            scheduler.hosts = [dataclasses.replace(host, heartbeat=0) for host in hosts]
        elif request.param == "placement":
            scheduler.failure = CloudError("Placement is down")
            scheduler.filter._cache._read_at -= 1000
        elif request.param == "schema":
            scheduler.hosts, scheduler.holds = (), {}
            scheduler.unreadable = {host.name: "its agent writes schema 2" for host in hosts}
        elif request.param == "ranking":
            monkeypatch.setattr("nova_gpu.packing.costs.HostScorer.cost", lambda *_: 1 / 0)
        else:
            monkeypatch.setattr(DemandTracker, "prices", lambda *_: 1 / 0)
        return scheduler

    return make


def offered(scheduler, spec, *hosts, **state):
    """Every provider, or else host, that Nova could claim."""
    ranked = scheduler.rank(spec, [host_state(host, **state) for host in hosts])
    return {
        max(candidate["allocations"], key=len)
        for each in ranked
        for candidate in each.allocation_candidates
    }


def test_card_specs_hold(troubled):
    hosts = gpu_host("a", card(3)), gpu_host("b", card(3), card(**LARGE))
    assert offered(troubled(*hosts), request(A100), *hosts) == {"b/1/0"}


def test_sick_and_cordoned_cards_stay_out_and_the_others_serve(troubled):
    host = gpu_host("a", card(state=State.SICK), card(state=State.CORDONED), card())
    assert offered(troubled(host), request(), host) == {"a/2/0"}


def test_the_hypervisor_holds(troubled):
    hosts = gpu_host("a", card()), gpu_host("b", card(), hypervisor=Hypervisor.XEN)
    scheduler = troubled(*hosts)
    assert offered(scheduler, request({**VGPU, "gpu:hypervisor": "xen"}), *hosts) == {"b/0/0"}


def test_so_do_cards_outside_placement(troubled):
    hosts = [
        gpu_host(name, card(**WHOLE, **facts), in_placement=False)
        for name, facts in zip("abc", ({"model": "A2"}, {}, {"model": "A2", "state": State.SICK}))
    ]
    spec = request({"gpu:model": "A2"}, "a2")
    assert offered(troubled(*hosts), spec, *hosts, pools=[pool()]) == {"a"}


def test_so_does_a_sick_remotefx_adapter(troubled):
    facts = {"offers": (Offer("REMOTEFX", 2),), "remotefx": RemoteFx(2048, 2048, (("1x1", 4),))}
    hosts = (
        gpu_host("a", card(state=State.SICK, **facts), **HYPERV),
        gpu_host("b", card(**facts), **HYPERV),
    )
    assert offered(troubled(*hosts), request({"os:resolution": "1x1"}), *hosts) == {"b"}


def test_a_held_slot_stays_held(troubled):
    host = gpu_host("a", card(3))
    scheduler = troubled(host, holds={"a": Hold({"VGPU": 1}, time.time() + 600)})
    assert offered(scheduler, request(HARVEST), host) == set()
    assert offered(scheduler, request(), host) == {"a/0/0"}


def test_a_hold_does_not_lapse_while_its_renewal_cannot_be_read(configure):
    configure(snapshot_interval=0)
    scheduler = Scheduler(gpu_host("a", card(3)))
    scheduler.holds = {"a": Hold({"VGPU": 1}, time.time() - 100)}
    assert scheduler.tries(request(HARVEST)) == ["a/0"]
    scheduler.failure = CloudError("Placement is down")
    scheduler.filter._cache._read_at -= 1000
    assert scheduler.tries(request(HARVEST)) == []


@pytest.mark.parametrize("why", ["no agent", "no snapshot yet", "never readable"])
def test_an_unknown_host_serves_only_requests_without_card_specs(why):
    host, scheduler = gpu_host("a", card(**LARGE)), Scheduler()
    if why == "no snapshot yet":
        scheduler.failure = CloudError("no answer")
    elif why == "never readable":
        scheduler.unreadable = {"a": "its agent writes schema 2"}
    assert offered(scheduler, request(A100), host) == set()
    free = {**VGPU, "gpu:policy": "spread", "gpu:hypervisor": "kvm"}
    assert offered(scheduler, request(free), host) == {"a/0/0"}
    assert bool(offered(scheduler, request(HARVEST), host)) is (why == "no agent")


@pytest.mark.parametrize("heartbeat", [0, float("inf")])
@pytest.mark.parametrize("known", [(), (card(),)])
def test_a_card_that_the_agent_has_not_reported_meets_no_spec(known, heartbeat):
    scheduler = Scheduler(gpu_host("a", *known, heartbeat=heartbeat))
    now = gpu_host("a", card(), card())
    assert offered(scheduler, request(A100), now) == set()
    assert offered(scheduler, request(), now)


def test_nor_does_it_beside_one_that_does():
    scheduler = Scheduler(gpu_host("a", card(**LARGE)))
    two = {**A100, "resources1:VGPU": "1"}
    assert offered(scheduler, request(two), gpu_host("a", card(), card()), gpus=2) == set()


def test_nor_does_a_pci_device_that_is_none_of_the_cards():
    host = gpu_host("a", card(model="A2", **WHOLE), in_placement=False)
    pools = [pool(address="0000:00:00.0"), pool(address="0000:09:00.0")]
    scheduler, spec = Scheduler(host), request({"gpu:model": "A2"}, "a2")
    assert offered(scheduler, spec, host, pools=pools[:1]) == {"a"}
    assert offered(scheduler, spec, host, pools=pools) == set()


@pytest.mark.parametrize(
    "bad", [{"gpu:min_memory_mb": "40GB"}, {"gpu:modle": "A100"}, {"gpu:hypervisor": "vmware"}]
)
def test_a_spec_that_cannot_be_read_is_met_by_no_card_and_capacity_agrees(bad, caplog):
    assert check(node(card()), {**VGPU, **bad}) == 0
    assert next(iter(bad)) in caplog.text


def test_card_specs_without_a_gpu_get_no_host():
    scheduler = Scheduler(gpu_host("a", card(**LARGE)))
    assert scheduler.tries(request({"gpu:model": "A100"})) == []
    assert scheduler.tries(request({"gpu:note": "another tool's"}))


def test_capacity_agrees_while_an_agent_is_silent():
    assert check(node(card(), card(1, **LARGE), heartbeat=0), A100) == 3


def test_when_nothing_of_ours_works_only_requests_without_limits_pass(monkeypatch):
    host = gpu_host("a", card())
    monkeypatch.setattr("nova_gpu.scheduler.filter.read_request", lambda *_: 1 / 0)
    assert offered(Scheduler(host), request(A100), host) == set()
    assert offered(Scheduler(host), request(), host) == {"a/0/0"}
