"""Flavors that Nova refuses, ignores in part, or cannot put on a host's NUMA nodes."""

import time

import pytest

from nova_gpu.cli.capacity import ShowCapacity
from nova_gpu.demo.sysfs import A100
from nova_gpu.layout.novaconf import ComputeSettings
from nova_gpu.layout.offers import card_facts
from nova_gpu.model.card import Hypervisor
from tests.doctor.rig import run
from tests.doctor.test_cloud import Site
from tests.support import cards_in

IDS = {"vendor_id": "10de", "product_id": "20b5"}
ALIAS = {"name": "a100", **IDS}
ONE, TWO = ({"pci_passthrough:alias": f"a100:{count}"} for count in (1, 2))
NEVER = ["error flavor-never-starts"]


@pytest.fixture
def site(placement, sysfs):
    """Its cards are on two nodes, and its agent reports nothing else of NUMA."""
    sysfs.passthrough("0000:17:00.0", A100, 0)
    sysfs.passthrough("0000:b1:00.0", A100, 1)
    site = Site(placement, sysfs)
    site.settings = ComputeSettings(device_specs=(IDS,), aliases=(ALIAS,))
    site.report_by_agent(site.settings)
    return site


def row(site):
    (found,) = run(ShowCapacity, cloud=site.cloud)[1]
    return found


def test_a_flavor_that_nova_refuses_is_an_error_and_starts_nowhere(doctor, site):
    site.flavor({**ONE, "hw:emulator_threads_policy": "isolate"})
    assert doctor(cloud=site.cloud) == NEVER and "needs hw:cpu_policy" in doctor.said
    assert (row(site)["can_start"], row(site)["causes"]) == (0, {"refused": 2})
    site.flavor({"hw:emulator_threads_policy": "isolate"})
    assert doctor(cloud=site.cloud) == []


def test_a_request_that_nova_passes_over_is_a_warning(doctor, site):
    site.flavor({"resources:vgpu": "1"})
    assert doctor(cloud=site.cloud) == ["warning flavor-invalid"]
    assert "ignores resources:vgpu" in doctor.said


def test_cards_must_be_on_the_guests_nodes_unless_the_alias_allows_others(doctor, site):
    site.flavor({**TWO, "hw:numa_nodes": "1"})
    assert doctor(cloud=site.cloud) == NEVER and row(site)["causes"] == {"numa": 2}
    assert "image" in doctor.said
    relaxed = {**ALIAS, "numa_policy": "preferred"}
    site.report_by_agent(ComputeSettings(device_specs=(IDS,), aliases=(relaxed,)))
    assert doctor(cloud=site.cloud) == [] and row(site)["can_start"] == 1
    assert row(site)["resources"] == {"VCPU": 1, "MEMORY_MB": 1024}


def test_a_trait_counts_from_the_release_that_asks_for_it(site):
    site.flavor({**ONE, "hw:maxphysaddr_mode": "passthrough"})
    cards = [card_facts(card, site.settings) for card in cards_in(site.sysfs.root)]
    for release, count in ((28, 2), (29, 0), (None, 2)):
        site.publisher.publish(Hypervisor.KVM, cards, time.time(), nova_release=release)
        assert row(site)["can_start"] == count


def test_a_flavor_with_a_numa_topology_needs_the_filter_for_it(doctor, site):
    site.flavor({**ONE, "hw:numa_nodes": "1"})
    text = "[filter_scheduler]\nenabled_filters = PciPassthroughFilter"
    assert doctor(text, cloud=site.cloud) == ["warning filter-missing"]
    assert doctor(text + ",NUMATopologyFilter", cloud=site.cloud) == []
