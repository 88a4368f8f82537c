"""What `nova-gpu capacity` predicts then boots, in the modes that need an older Nova."""

import pytest

from nova_gpu.clients import cloud_state
from nova_gpu.planner.room import flavor_capacities


def check(cloud, flavor, expected):
    cloud.boot(flavor)
    cloud.publish()
    found = cloud_state.read(cloud.api)
    predicted = {p.demand.name: p.can_start for p in flavor_capacities(found.demands, found.nodes)}
    assert predicted[flavor] == expected
    cloud.boot(flavor, count=predicted[flavor])
    cloud.refusal(flavor)


@pytest.mark.nova(21)
def test_xenserver_vgpus(cloud):
    from tests.fakes import xapi
    from tests.releases.hosts.xenserver import Member

    pool = xapi.Pool()
    cloud.start(*(Member(name, pool).add_card("0000:05:00.0") for name in ("xs1", "xs2")))
    check(cloud, "vgpu.m60-2q", 7)


@pytest.mark.nova(28)
def test_remotefx(cloud):
    from tests.releases.hosts.hyperv import M60, REMOTEFX, Device, HypervHost

    cloud.start(HypervHost("hv1", Device(M60, 5, "remotefx", 3 * 1024 + 256), layout=REMOTEFX))
    check(cloud, "remotefx.3840x2160", 2)


@pytest.mark.nova(28)
def test_pci_outside_placement(cloud):
    from tests.releases.hosts.hyperv import V100, Device, HypervHost

    devices = Device(V100, 0x3B), Device(V100, 0xAF)
    cloud.start(HypervHost("hv1", *devices, layout="pci_in_placement: false"))
    check(cloud, "gpu.v100-pcie-16gb", 1)
