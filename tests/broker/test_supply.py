"""What the broker reads of the cloud's GPUs."""

from types import SimpleNamespace

from nova_gpu.broker.openstack.supply import Supply
from nova_gpu.capacity.fitting import Node
from nova_gpu.clients.cloud_state import CloudState
from nova_gpu.demo.sysfs import T4
from nova_gpu.layout.novaconf import ComputeSettings, MdevType
from nova_gpu.planner.pool_spec import PoolSpec
from tests.doctor.test_cloud import Site
from tests.fakes.pinned import pinned_host


def test_a_pool_has_room_for_what_an_image_can_spread_over_numa_nodes():
    specs = {"hw:cpu_policy": "dedicated", "pci_passthrough:alias": "a100:1"}
    facts = {"name": "f", "vcpus": 48, "ram": 8192, "disk": 0, "extra_specs": specs}
    flavor = SimpleNamespace(id="1", to_dict=lambda: facts)
    supply = Supply(SimpleNamespace(placement=None))
    supply.survey = lambda: CloudState([Node(pinned_host("a", [0, 1]))], {}, [flavor], [], [])
    assert supply.most_desktops(PoolSpec("p", "1", "1", "1", "1", maximum=5)) == 1


def test_a_leaked_allocation_is_looked_for_among_the_migrations_once(placement, sysfs):
    site, asked = Site(placement, sysfs), []
    sysfs.mdev("0000:17:00.0", T4)
    provider = placement.add("gpu-1_pci_0000_17_00_0", site.node, VGPU=4)
    site.report(ComputeSettings(mdev_types=(MdevType("nvidia-232"),)))
    site.cloud.nova.migrations = SimpleNamespace(list=lambda **query: asked.append(query))
    supply = Supply(site.cloud)
    for leaked in (1, 2):
        placement.allocate(provider, VGPU=1)
        for _ in range(3):
            (card,) = supply.cards([node.host for node in supply.survey().nodes])
        assert len(card.servers) == len(asked) == leaked
