"""XenServer, in the last release that drives it."""

import pytest
from nova.context import get_admin_context as admin
from nova.objects.compute_node import ComputeNodeList

from tests.fakes import xapi
from tests.releases.cloud import host_of
from tests.releases.hosts.xenserver import Member

FIRST, SECOND = "0000:05:00.0", "0000:06:00.0"
WHOLE = "cards: [{mode: passthrough}]"
VGPU = "vgpu.m60-2q"


def pool_of_two():
    pool = xapi.Pool()
    return Member("xs1", pool).add_card(FIRST), Member("xs2", pool).add_card(FIRST)


def test_vgpus_until_the_card_is_used_up(cloud):
    cloud.start(Member("xs1", xapi.Pool()).add_card(FIRST))
    specs = {"resources:VGPU": "1", "gpu:profile": "M60-2Q"}
    assert cloud.flavors == {VGPU: specs}

    servers = cloud.boot(VGPU, count=4)

    assert [cloud.cards_of(server) for server in servers] == [[FIRST]] * 4
    cloud.refusal(VGPU)
    servers[0].delete()
    assert cloud.cards_of(*cloud.boot(VGPU)) == [FIRST]


def test_passthrough_until_the_cards_are_used_up(cloud):
    cloud.start(Member("xs1", xapi.Pool(), WHOLE).add_card(FIRST).add_card(SECOND))
    flavors = dict(cloud.flavors)

    servers = cloud.boot("vgpu.m60-passthrough")
    cloud.publish()
    servers += cloud.boot("vgpu.m60-passthrough")
    cloud.publish()

    assert sorted(map(cloud.cards_of, servers)) == [[FIRST], [SECOND]]
    cloud.refusal("vgpu.m60-passthrough")
    cloud.sync_flavors()
    assert (cloud.flavors, cloud.flavor_notes) == (flavors, [])


@pytest.mark.parametrize(
    ("full_addresses", "error"),
    [(False, "PCI address 05:00.0 has an incorrect format"), (True, "Cannot load 'numa_node'")],
)
def test_nova_cannot_pass_a_card_through_by_a_pci_whitelist(cloud, full_addresses, error):
    """Which is why a whole card is offered as a vGPU type."""
    member = Member("xs1", xapi.Pool(), "cards: [{mode: off}]", full_addresses)
    member.conf += '[pci]\npassthrough_whitelist = {"vendor_id": "10de", "product_id": "13f2"}\n'

    cloud.start_nova(member.add_card(FIRST, driver="pciback"))
    cloud.run_periodic_tasks()

    assert error in cloud.novas_log()
    assert cloud.totals(member)["VCPU"] > 0
    assert [list(node.pci_device_pools) for node in ComputeNodeList.get_all(admin())] == [[]]


def test_a_full_member_is_refused_although_it_reports_the_whole_pools_vgpus(cloud):
    members = pool_of_two()
    # No background reading comes to help.
    cloud.start(*members, snapshot_interval=3600)
    assert [cloud.totals(member)["VGPU"] for member in members] == [8, 8]

    servers = [*cloud.boot(VGPU, count=5), *(cloud.boot(VGPU)[0] for _ in range(3))]

    assert sorted(map(host_of, servers)) == ["xs1"] * 4 + ["xs2"] * 4
    assert "full 2" in cloud.refusal(VGPU)


def test_without_the_plugin_a_full_pool_fails_on_the_hypervisor(cloud):
    pool = xapi.Pool()
    cloud.start(*(Member(name, pool, WHOLE).add_card(FIRST) for name in ("a", "b")), plugin=False)
    cloud.boot("vgpu.m60-passthrough")
    cloud.boot("vgpu.m60-passthrough")

    (server,) = cloud.try_boot("vgpu.m60-passthrough")

    assert server.status != "ACTIVE"
    assert "vGPU resource is not available" in cloud.novas_log()


def test_a_member_with_a_sick_card_is_passed_over(cloud):
    sick, well = pool_of_two()
    cloud.start(sick, well)

    cloud.mark_sick(sick, FIRST)

    assert set(map(host_of, cloud.boot(VGPU, count=4))) == {"xs2"}
    assert "sick 1" in cloud.refusal(VGPU)
