from types import SimpleNamespace

from nova_gpu.capacity.advice import FlavorDemand, advise
from nova_gpu.capacity.fitting import Node, demand_of
from nova_gpu.clients.cloud_state import CloudState
from nova_gpu.model.card import Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, State, Stock
from nova_gpu.model.flavor import Flavor, Size
from nova_gpu.operations import flavor_demand

SMALL, LARGE = "CUSTOM_VGPU_T4_4Q", "CUSTOM_VGPU_T4_8Q"


def node(*used, state=State.OK, vcpus=64):
    """A host with a T4 of four slots for each number."""
    offers = (Offer(SMALL, 4, 4096, "T4-4Q"),)
    addresses = [f"0000:{bus:02x}:00.0" for bus in range(len(used))]
    cards = {
        a: CardFacts(a, "T4", "10de", "1eb8", Mode.MDEV, 16384, offers=offers, state=state)
        for a in addresses
    }
    providers = {a: Provider(a, a, SMALL, 4, count) for a, count in zip(addresses, used)}
    stock = {"VCPU": Stock(vcpus), "MEMORY_MB": Stock(1 << 18)}
    return Node(GpuHost("uuid", "gpu-1", cards=cards, providers=providers, stock=stock))


def flavor(name, **counts):
    specs = {"pci_passthrough:alias": name} if ":" in name else {f"resources:{name}": "1"}
    return FlavorDemand(demand_of(Flavor(name, Size(4, 1024, 0), specs)), **counts)


def changed(advice):
    return [(int(each.card.address[5:7]), each.shape.offer.profile, each.served) for each in advice]


def test_only_as_many_idle_cards_change_as_the_queue_needs():
    advice = advise([node(1, 0, 0, 0)], [flavor(SMALL, running=1), flavor(LARGE, waiting=3)])
    assert changed(advice) == [(1, "T4-8Q", 2), (2, "T4-8Q", 1)]
    assert advice[0].change == {SMALL: -4, LARGE: 2}


def test_flavor_in_use_keeps_room_for_its_next_server():
    assert advise([node(4, 0)], [flavor(SMALL, running=4), flavor(LARGE, waiting=1)]) == []
    assert len(advise([node(3, 0)], [flavor(SMALL, running=3), flavor(LARGE, waiting=1)])) == 1


def test_nothing_is_advised_that_would_start_no_server():
    wanted = [flavor(LARGE, waiting=1)]
    assert advise([node(0, vcpus=2)], wanted) == advise([node(0, state=State.SICK)], wanted) == []
    assert advise([node(0)], [flavor(LARGE), flavor("CUSTOM_VGPU_A10_8Q", waiting=1)]) == []


def test_server_with_two_cards_gets_both():
    advice = advise([node(0, 2, 0)], [flavor("gpu-10de-1eb8:2", waiting=1)])
    assert changed(advice) == [(0, None, 0), (2, None, 1)]


def test_queues_are_demand_and_harvest_servers_are_not(monkeypatch):
    harvest = {"gpu:priority": "harvest"}
    flavors = [
        SimpleNamespace(id="1", name=LARGE, extra_specs={}),
        SimpleNamespace(id="2", name=SMALL, extra_specs=harvest),
    ]
    found = CloudState([node(1)], {}, flavors, [flavor(LARGE).demand, flavor(SMALL).demand], [])
    monkeypatch.setattr(flavor_demand.cloud_state, "read", lambda _: found)
    pool = {"queued": 9, "maximum": 5, "in_use": 2, "ready": 0, "starting": 1, "closing": False}
    answer = {"pools": [{**pool, "settings": {"flavor": "1"}}]}
    monkeypatch.setattr(
        flavor_demand, "BrokerClient", lambda _: SimpleNamespace(call=lambda *_: answer)
    )
    filler = SimpleNamespace(
        id="s",
        flavor={"original_name": SMALL, "extra_specs": harvest},
        to_dict=lambda: {"OS-EXT-SRV-ATTR:host": "gpu-1"},
    )
    held = {"0000:00:00.0": {SMALL: 1}}
    cloud = SimpleNamespace(
        nova=SimpleNamespace(servers=SimpleNamespace(list=lambda **_: [filler])),
        placement=SimpleNamespace(held_by=lambda _: held),
    )

    use = flavor_demand.read(cloud, print)

    assert [(each.demand.name, each.waiting) for each in use.pressures] == [(LARGE, 2)]
    assert changed(advise(use.nodes, use.pressures)) == [(0, "T4-8Q", 2)]
    assert use.fillers == {("gpu-1", "0000:00:00.0"): 1}
