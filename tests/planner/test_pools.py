"""Several pools, and `capacity`, on one inventory."""

import dataclasses

import pytest

from nova_gpu.capacity import fitting
from nova_gpu.model.card import Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, Stock
from nova_gpu.model.flavor import Flavor, Size
from nova_gpu.planner import desktops
from nova_gpu.planner.claims import Claim, PlanSettings, Rank, State, Verb, Yields
from nova_gpu.planner.cloud_inventory import CloudInventory
from nova_gpu.planner.desktops import PoolFacts, PoolServer, QueuedUser
from nova_gpu.planner.inventory import UNKNOWN, Inventory
from nova_gpu.planner.plan import plan
from nova_gpu.planner.pool_spec import PoolSpec
from nova_gpu.planner.room import flavor_capacities
from nova_gpu.planner.timetable import DesktopsWanted
from tests.fakes.pinned import pinned_host

NOW = 100_000.0


def node(*used):
    """Return a host with a card of four slots for each number of slots in use."""
    offers = (Offer("VGPU", 4, 4096, "T4-4Q"),)
    cards = {str(n): CardFacts(str(n), mode=Mode.MDEV, offers=offers) for n in range(len(used))}
    providers = {key: Provider(key, key, "VGPU", 4, n) for key, n in zip(cards, used)}
    stock = {"VCPU": Stock(64), "MEMORY_MB": Stock(64)}
    return fitting.Node(GpuHost("h", "h", cards=cards, providers=providers, stock=stock))


def flavor(cpus=1, slots=1, **specs):
    size = Size(cpus, 1, 0)
    return fitting.demand_of(Flavor(f"f{cpus}", size, {"resources:VGPU": str(slots), **specs}))


def pool(name, footprint, wants=0, **facts):
    spec = PoolSpec(name, "", "", "", "", maximum=50)
    facts = {"in_use": 0, "spares": (), "queue": (), "may_start": 50, "may_boot": 10, **facts}
    return PoolFacts(spec, footprint, 60, lambda _: DesktopsWanted(wants), **facts)


def actions(cloud, *pools, others=()):
    inventory = Inventory(cloud.free, cloud.slots)
    claims = [*others, *desktops.claims(pools, inventory, PlanSettings(), NOW)]
    found = plan(inventory, claims, PlanSettings(), NOW).actions
    return [(each.verb, each.claim.owner, each.count or each.claim.id) for each in found]


def job(footprint, **facts):
    held = {"host": "h", "takes": footprint.on("h"), "yields": Yields.BY_SHELVING}
    facts = {"rank": Rank.HARVEST, "state": State.RUNNING, **held, **facts}
    return Claim("job", "physics", footprint, **facts)


def test_two_flavors_of_one_slot_do_not_both_count_it():
    cloud = CloudInventory([node(3)])
    first, second = (pool(str(n), cloud.footprint(flavor(n)), 1) for n in (1, 2))
    assert actions(cloud, first, second) == [(Verb.START, "1", 1)]


def test_the_user_who_has_waited_longest_goes_first_and_spares_last():
    cloud = CloudInventory([node(3)])
    slot = cloud.footprint(flavor())
    queues = {"spares": [], "late": [QueuedUser(NOW - 1)], "early": [QueuedUser(NOW - 9)]}
    pools = [pool(name, slot, 1, queue=queue) for name, queue in queues.items()]
    assert actions(cloud, *pools) == [(Verb.START, "early", 1)]


def test_a_pool_whose_boots_fail_keeps_no_slot_from_another():
    cloud = CloudInventory([node(3)])
    slot = cloud.footprint(flavor())
    failing = pool("failing", slot, queue=[QueuedUser(0)], retry_at=NOW + 20)
    assert actions(cloud, failing, pool("well", slot, 1)) == [(Verb.START, "well", 1)]


def test_a_boot_that_placement_may_not_show_stops_another_but_parks_nobody():
    cloud = CloudInventory([node(3)])
    slot = cloud.footprint(flavor())
    booting = pool("booting", slot, 1, spares=[PoolServer("s", State.COMING)])
    assert actions(cloud, booting, pool("next", slot, 1), others=[job(slot)]) == []


@pytest.mark.parametrize(("since", "deleted"), [(1, True), (9, False)])
def test_a_returning_user_gets_the_gpu_of_a_spare_that_nobody_ahead_waits_for(since, deleted):
    cloud = CloudInventory([node(4)])
    slot = cloud.footprint(flavor())
    queue = sorted([QueuedUser(5), QueuedUser(since, own="mine")])
    own = pool("own", slot, spares=[PoolServer("spare", State.RUNNING, "h")], queue=queue)
    other = pool("other", slot, 1, spares=[PoolServer("theirs", State.RUNNING, "h")])
    assert actions(cloud, own, other) == [(Verb.DELETE, "own", "spare")] * deleted


def test_a_slot_that_is_being_freed_spares_a_harvest_server():
    cloud = CloudInventory([node(4)])
    slot = cloud.footprint(flavor())
    pools = [pool("wants", slot, 1), pool("b", slot, moving=[PoolServer("d", State.LEAVING, "h")])]
    assert actions(cloud, *pools, others=[job(slot)]) == []
    assert actions(cloud, pools[0], others=[job(slot)]) == [(Verb.NOTICE, "physics", "job")]


def test_two_slots_that_must_be_on_one_card_are_not_found_on_two():
    for used, started in (((3, 3), []), ((2, 4), [(Verb.START, "wide", 1)])):
        cloud = CloudInventory([node(*used)])
        assert actions(cloud, pool("wide", cloud.footprint(flavor(slots=2)), 2)) == started


def test_two_slots_on_one_card_are_freed_although_two_are_free_on_two_cards():
    cloud = CloudInventory([node(3, 3)])
    wide = pool("wide", cloud.footprint(flavor(slots=2)), 1)
    lent = job(cloud.footprint(flavor()))
    assert actions(cloud, wide, others=[lent]) == [(Verb.NOTICE, "physics", "job")]


@pytest.mark.parametrize("own", [None, "mine"])
def test_a_pool_at_its_maximum_keeps_no_slot_from_another(own):
    cloud = CloudInventory([node(3)])
    slot = cloud.footprint(flavor())
    full = pool("full", slot, queue=[QueuedUser(0, own)], may_start=0)
    assert actions(cloud, full, pool("well", slot, 1)) == [(Verb.START, "well", 1)]


def test_a_notice_stands_while_a_boot_is_in_doubt():
    cloud = CloudInventory([node(3)])
    slot = cloud.footprint(flavor())
    told = job(slot, state=State.NOTICED, notice_ends_at=NOW + 30)
    booting = pool("booting", slot, 2, spares=[PoolServer("s", State.COMING)])
    assert actions(cloud, booting, others=[told]) == []
    assert actions(cloud, others=[told]) == [(Verb.LET_OFF, "physics", "job")]


def test_where_no_agent_reports_the_gpu_only_a_boot_can_tell():
    cloud = CloudInventory([])
    assert cloud.footprint(flavor()) is UNKNOWN
    assert actions(cloud, pool("blind", UNKNOWN, 30)) == [(Verb.START, "blind", 10)]


def test_a_claim_that_has_ended_is_shelved_after_its_notice():
    cloud = CloudInventory([node(1)])
    ended = job(cloud.footprint(flavor()), rank=Rank.USER, end=NOW)
    told = dataclasses.replace(ended, state=State.NOTICED, notice_ends_at=NOW + 1)
    claims = ended, told, dataclasses.replace(told, notice_ends_at=NOW)
    verbs = [[verb for verb, *_ in actions(cloud, others=[claim])] for claim in claims]
    assert verbs == [[Verb.NOTICE], [], [Verb.SHELVE]]


@pytest.mark.parametrize(("held", "count"), [({"VGPU": 2}, 3), ({"VCPU": 63}, 1), ({}, 5)])
def test_capacity_keeps_what_is_held_from_harvest_flavors_alone(held, count):
    flavors = [flavor(), flavor(**{"gpu:priority": "harvest"})]
    ordinary, harvest = flavor_capacities(flavors, [node(3, 0)], {"h": held})
    assert (ordinary.can_start, harvest.can_start) == (5, count)
    assert harvest.fits["h"].limit == ("held" if held else "gpus-in-use")


@pytest.mark.parametrize(("cpus", "card_nodes"), [(48, [0]), (16, [0, 1])])
def test_a_flavor_that_needs_its_images_numa_layout_is_tried(cpus, card_nodes):
    specs = {"hw:cpu_policy": "dedicated", "pci_passthrough:alias": f"a100:{len(card_nodes)}"}
    needs = fitting.demand_of(Flavor("f", Size(cpus, 8192, 0), specs))
    nodes = [fitting.Node(pinned_host("h", card_nodes))]
    cloud = CloudInventory(nodes)
    assert actions(cloud, pool("p", cloud.footprint(needs), 5)) == [(Verb.START, "p", 1)]
    assert flavor_capacities([needs], nodes)[0].can_start == 0
    # It needs no image where one host suits it as it is.
    cloud = CloudInventory([*nodes, fitting.Node(pinned_host("large", [0, 0], cpus=64))])
    assert list(cloud.footprint(needs).cards) == ["large"]
