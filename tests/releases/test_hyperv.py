"""Hyper-V, in the last release that drives it."""

import pytest

from tests.releases.cloud import domain_of, host_of
from tests.releases.hosts import hyperv
from tests.releases.hosts.hyperv import A2, M60, V100, Device, HypervHost

pytestmark = pytest.mark.nova(28)

WHOLE = "gpu.v100-pcie-16gb"
LARGE = "remotefx.3840x2160"


def remotefx_host(name, video_mb, **options):
    return HypervHost(
        name, Device(M60, 0x05, "remotefx", video_mb), layout=hyperv.REMOTEFX, **options
    )


@pytest.mark.parametrize("in_placement", [True, False])
def test_passthrough_until_the_cards_are_used_up(cloud, in_placement):
    # os-win gives the second an address that is not its own.
    devices = Device(V100, 0x3B), Device(V100, 0xAF, function=1)
    host = HypervHost("hv1", *devices, layout=f"pci_in_placement: {in_placement}")
    cloud.start(host)
    assert cloud.totals(host).get("CUSTOM_PCI_10DE_1DB4") == (2 if in_placement else None)

    servers = cloud.boot(WHOLE)
    cloud.publish()
    servers += cloud.boot(WHOLE)

    assert sorted(map(cloud.cards_of, servers)) == [["0000:3b:00.0"], ["0000:af:00.1"]]
    cloud.refusal(WHOLE)


@pytest.mark.parametrize("vendor_id", ["10de", "10DE"])
def test_a_device_spec_with_ids_matches_nothing(cloud, vendor_id):
    """Which is why the generated one has the address alone."""
    host = HypervHost("hv1", Device(V100, 0x3B), layout="cards: [{mode: off}]")
    host.conf += f'[pci]\ndevice_spec = {{"vendor_id": "{vendor_id}"}}\n'

    cloud.start_nova(host)

    assert set(cloud.totals(host)) == {"VCPU", "MEMORY_MB", "DISK_GB"}


def test_a_sick_card_closes_its_host_since_hyperv_attaches_any_like_card(cloud):
    sick = HypervHost("hv1", Device(V100, 0x3B), Device(V100, 0xAF))
    cloud.start(sick, HypervHost("hv2", Device(V100, 0x3B)))

    cloud.mark_sick(sick, "0000:3b:00.0")

    assert host_of(*cloud.boot(WHOLE)) == "hv2"
    assert "sick 1" in cloud.refusal(WHOLE)


def test_remotefx_until_the_video_memory_is_used_up(cloud):
    host = remotefx_host("hv1", 2048 + 256)
    cloud.start(host)

    cloud.boot(LARGE)
    cloud.publish()
    cloud.boot(LARGE)

    # The agent has not yet seen the second server.
    assert "os:vram 1" in cloud.refusal(LARGE)
    cloud.boot("remotefx.1920x1200")
    assert host.free_mb(host.devices[0]) == 0
    cloud.publish()
    assert "os:vram 1" in cloud.refusal("remotefx.1920x1200")


def test_a_remotefx_multi_create_counts_the_video_memory(cloud):
    cloud.start(remotefx_host("hv1", 2048), remotefx_host("hv2", 1024))

    servers = cloud.boot(LARGE, count=3)

    assert sorted(map(host_of, servers)) == ["hv1", "hv1", "hv2"]
    assert "os:vram 2" in cloud.refusal(LARGE)


def test_a_refused_remotefx_multi_create_holds_no_video_memory(cloud):
    cloud.start(remotefx_host("hv1", 2048))

    assert "os:vram 1" in cloud.refusal(LARGE, count=3)

    assert len(cloud.boot(LARGE, count=2)) == 2


def test_too_many_monitors_for_the_resolution(cloud):
    host = remotefx_host("hv1", 8192)
    cloud.start(host)
    specs = {"os:resolution": "2560x1600", "os:vram": "512"}

    (server,) = cloud.boot(cloud.add_flavor("two", {**specs, "os:monitors": "2"}))

    assert host.adapters[domain_of(server)][1:] == (2, 512)
    assert "os:monitors 1" in cloud.refusal(cloud.add_flavor("3", {**specs, "os:monitors": "3"}))


def test_no_flavor_for_partitions_or_a_patched_windows(cloud):
    partitioned = HypervHost("hv1", Device(A2, 0xAF, "partitionable"), windows=hyperv.SERVER_2022)
    patched = HypervHost("hv2", Device(M60, 0x05, "remotefx", 8192), windows=hyperv.PATCHED)
    cloud.start(partitioned, patched)

    assert cloud.flavors == {}
    assert ["Nova cannot attach it" in note for note in cloud.flavor_notes] == [True, True]
    assert "Nova cannot attach GPU partitions" in cloud.notes
    assert "April 2021 removed RemoteFX" in cloud.notes
    by_hand = cloud.add_flavor("by-hand", {"os:resolution": "1920x1200"})
    assert "no RemoteFX 2" in cloud.refusal(by_hand)
