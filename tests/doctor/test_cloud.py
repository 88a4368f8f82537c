"""Faults of a cloud, planted in real Placement. Nova's API is stood in for."""

import time
from types import SimpleNamespace

import pytest

from nova_gpu.agent.service import Agent
from nova_gpu.clients.cloud import Cloud
from nova_gpu.demo.sysfs import A10, A100, T4
from nova_gpu.discovery import Source, load_driver
from nova_gpu.layout.novaconf import ComputeSettings, MdevType
from nova_gpu.layout.offers import card_facts
from nova_gpu.model.card import Hypervisor
from nova_gpu.placement import schema
from nova_gpu.placement.publisher import Publisher
from tests.doctor.rig import alias, pci, spec
from tests.fakes.placement import add_trait
from tests.support import cards_in

CARD = "0000:17:00.0"
A100_CLASS = "CUSTOM_PCI_10DE_20B5"
FILTERS = "[filter_scheduler]\nenabled_filters = PciPassthroughFilter\n"


class Site:
    def __init__(self, placement, sysfs):
        self.placement, self.sysfs = placement, sysfs
        self.node = placement.add_node("gpu-1")
        self.flavors = []
        self.publisher = Publisher(placement.client, ["gpu-1"])
        up = SimpleNamespace(id=self.node, state="up", status="enabled", service={"host": "gpu-1"})
        nothing = SimpleNamespace(list=lambda **_: [])
        nova = SimpleNamespace(
            flavors=SimpleNamespace(list=lambda marker, **_: [] if marker else self.flavors),
            hypervisors=SimpleNamespace(list=lambda marker: [] if marker else [up]),
            servers=nothing,
            services=nothing,
            migrations=nothing,
            # Its catalogue has no broker.
            client=SimpleNamespace(
                session=SimpleNamespace(get_endpoint=lambda **_: None), region_name=None
            ),
        )
        self.cloud = Cloud(nova, placement.client)

    def report(self, settings, age_s=0):
        cards = [card_facts(card, settings) for card in cards_in(self.sysfs.root)]
        self.publisher.publish(Hypervisor.KVM, cards, time.time() - age_s, [])

    def report_by_agent(self, settings):
        driver = load_driver("sysfs", Source(self.sysfs.root))
        Agent(driver, settings, self.placement.client, "gpu-1").poll()

    def flavor(self, specs, ram=1024):
        facts = {"name": "f", "vcpus": 1, "ram": ram, "disk": 0, "extra_specs": specs}
        self.flavors[:] = [SimpleNamespace(id="1", to_dict=lambda: facts, **facts)]


@pytest.fixture
def site(placement, sysfs):
    return Site(placement, sysfs)


@pytest.fixture
def t4(site):
    site.sysfs.mdev(CARD, T4)
    site.provider = site.placement.add("gpu-1_pci_0000_17_00_0", site.node, VGPU=4)
    return ComputeSettings(mdev_types=(MdevType("nvidia-232"),))


def test_cloud_without_agents_still_gets_a_report(doctor, site, t4):
    site.flavor({"resources:VGPU": "1"})
    assert doctor(cloud=site.cloud) == [] and doctor.infos == ["agent-absent"]
    for specs in ({"resources:VGPU": "5"}, {"resources:CUSTOM_VGPU_T4_8Q": "1"}):
        site.flavor(specs)
        assert doctor(cloud=site.cloud) == ["error flavor-never-starts"]


def test_silent_agent(doctor, site, t4):
    site.report(t4, age_s=3600)
    assert doctor(cloud=site.cloud) == ["warning agent-silent"]
    assert doctor("[gpu_scheduler]\nagent_timeout = 7200", cloud=site.cloud) == []


def test_agent_of_a_later_release(doctor, site):
    numbers = {schema.ANCHOR: 1, "CUSTOM_NOVA_GPU_SCHEMA": 99}
    site.placement.add(schema.host_provider_name("gpu-1"), site.node, **numbers)
    assert doctor(cloud=site.cloud) == ["warning agent-unreadable"]


def test_sick_card_does_not_condemn_its_flavors(doctor, site, t4):
    site.report(t4)
    site.flavor({"resources:VGPU": "1"})
    add_trait(
        site.placement.client, schema.card_provider_name("gpu-1", CARD), "CUSTOM_NOVA_GPU_SICK"
    )
    assert doctor(cloud=site.cloud) == ["warning card-out-of-service"]


def test_allocation_that_no_server_has_and_no_card_backs(doctor, site, t4):
    site.report(t4)
    site.placement.allocate(site.provider, VGPU=1)
    assert doctor(cloud=site.cloud) == ["warning allocation-without-server"]
    site.report(ComputeSettings())
    assert doctor(cloud=site.cloud)[0] == "error allocation-without-device"
    site.publisher.publish(Hypervisor.KVM, [], time.time(), [])
    assert doctor(cloud=site.cloud)[0] == "error allocation-without-device"
    assert "is gone" in doctor.said


def test_providers_that_the_settings_no_longer_name(doctor, site):
    site.sysfs.sriov_mdev(CARD, A10, vfs=4)
    uuids = [site.placement.add(f"gpu-1_pci_0000_17_00_{n}", site.node, VGPU=1) for n in (4, 5)]
    site.report_by_agent(ComputeSettings(mdev_types=(MdevType("nvidia-596", ("0000:17:00.4",)),)))
    assert doctor(cloud=site.cloud) == ["error provider-left-over"]
    assert f"provider delete {uuids[1]}`" in doctor.said
    site.placement.allocate(uuids[1], VGPU=1)
    assert doctor(cloud=site.cloud)[0] == "error allocation-without-device"
    assert "provider delete" not in doctor.said


def test_placement_has_more_slots_than_the_card_and_than_nova_asks_for(doctor, site):
    site.sysfs.sriov_mdev(CARD, A10, vfs=4)
    for number in range(4, 8):
        site.placement.add(f"gpu-1_pci_0000_17_00_{number}", site.node, VGPU=1)
    site.report(ComputeSettings(mdev_types=(MdevType("nvidia-596"),)))
    found = doctor("[scheduler]\nmax_placement_results = 3", cloud=site.cloud)
    assert found == ["warning slots-overstated", "warning max-placement-results"]


@pytest.mark.parametrize(
    ("specs", "ram", "found"),
    [
        ({"resources:VGPU": "1"}, 1 << 20, ["error flavor-never-starts"]),
        ({"resources:VGPU": "1", "gpu:model": "H100"}, 1024, ["error flavor-never-starts"]),
        (
            {"resources:VGPU": "1", "trait:CUSTOM_X": "required"},
            1024,
            ["error flavor-never-starts"],
        ),
        (
            {"resources:VGPU": "1", "gpu:modle": "T4"},
            1024,
            ["error flavor-never-starts", "warning flavor-invalid"],
        ),
        ({"resources:VGPU": "1", "gpu:policy": "tight"}, 1024, ["warning flavor-invalid"]),
        ({"gpu:model": "T4"}, 1024, ["warning flavor-invalid"]),
        ({"gpu:hypervisor": "kvm"}, 1024, []),
        ({"resources:CUSTOM_BAREMETAL": "1", "pci_passthrough:alias": "qat:1"}, 1 << 20, []),
    ],
)
def test_flavors(doctor, site, t4, specs, ram, found):
    site.report(t4)
    site.flavor(specs, ram)
    assert doctor(cloud=site.cloud) == found


def test_flavors_of_whole_cards_whose_alias_only_the_controller_has(doctor, site):
    for bus in range(11, 19):
        site.sysfs.passthrough(f"0000:{bus}:00.0", A100)
        site.placement.add(f"gpu-1_0000:{bus}:00.0", site.node, **{A100_CLASS: 1})
    site.report(ComputeSettings(device_specs=({"vendor_id": "10de"},)))
    controller = pci(alias(A100.ids, "a100"), alias(T4.ids, "t4")) + FILTERS

    def check(request, *files, **specs):
        site.flavor({"pci_passthrough:alias": request, **specs}, ram=65536)
        return doctor(controller, *files, cloud=site.cloud)

    assert check("a100:2") == check("a100:4") == []
    assert (
        check("a100:9")[0] == check("t4:1")[0] == check("h100:1")[0] == "error flavor-never-starts"
    )
    assert check("a100:8") == ["warning bars-too-large"]
    assert check("a100:8", **{"hw:maxphysaddr_mode": "passthrough"}) == []
    narrow = {"hw:maxphysaddr_mode": "emulate", "hw:maxphysaddr_bits": "36"}
    assert check("a100:1", **narrow) == ["error bars-too-large"]
    wide = pci(spec(A100.ids)) + "[libvirt]\ncpu_mode = host-passthrough"
    unlimited = "[placement]\nallocation_conflict_retry_count = 1"
    assert check("a100:8", wide, unlimited) == ["warning placement-limits"]
