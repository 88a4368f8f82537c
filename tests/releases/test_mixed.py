"""Clouds of several hypervisors. Each test imports the drivers that its release has."""

import pytest

from nova_gpu.demo import sysfs
from tests.fakes import xapi
from tests.releases.cloud import host_of
from tests.releases.hosts.libvirt import KvmHost, XenHost

ADDRESS = "0000:05:00.0"


def m60(driver):
    return lambda tree: tree.passthrough(ADDRESS, sysfs.M60, driver=driver)


@pytest.mark.nova(21)
def test_a_vgpu_flavor_lands_only_where_its_profile_is(cloud):
    from tests.releases.hosts.xenserver import Member

    cloud.start(
        Member("xs1", xapi.Pool(), "cards: [{profile: 8Q}]").add_card(ADDRESS),
        KvmHost("kvm1", lambda tree: tree.mdev(ADDRESS, sysfs.T4), "cards: [{profile: 16Q}]"),
        XenHost("xen1", m60("pciback")),
    )

    # Nova knows both as one VGPU, and the other host still has one.
    assert host_of(*cloud.boot("vgpu.m60-8q")) == "xs1"
    assert "gpu:profile 1" in cloud.refusal("vgpu.m60-8q")
    assert host_of(*cloud.boot("vgpu.t4-16q")) == "kvm1"
    assert host_of(*cloud.boot("gpu.m60")) == "xen1"


@pytest.mark.nova(21, 28)
def test_remotefx_lands_only_on_hyperv(cloud):
    from tests.releases.hosts.hyperv import M60, REMOTEFX, Device, HypervHost

    shared = HypervHost("hv1", Device(M60, 5, "remotefx", 1024), layout=REMOTEFX)
    cloud.start(shared, KvmHost("kvm1", m60(None)))

    assert host_of(*cloud.boot("remotefx.3840x2160")) == "hv1"
    # Stock Nova would boot it on KVM, with no GPU.
    cloud.refusal("remotefx.3840x2160")
    assert host_of(*cloud.boot("gpu.m60")) == "kvm1"


@pytest.mark.nova(22, 28)
def test_one_passthrough_flavor_serves_every_hypervisor_unless_it_names_one(cloud):
    from tests.releases.hosts.hyperv import M60, Device, HypervHost

    cloud.start(HypervHost("hv1", Device(M60, 5)), KvmHost("kvm1", m60("vfio-pci")))
    windows = cloud.add_flavor("windows", {**cloud.flavors["gpu.m60"], "gpu:hypervisor": "hyperv"})

    (server,) = cloud.boot(windows)

    assert host_of(server) == "hv1"
    cloud.refusal(windows)
    server.delete()
    assert sorted(map(host_of, cloud.boot("gpu.m60", count=2))) == ["hv1", "kvm1"]
    cloud.refusal("gpu.m60")


@pytest.mark.nova(22)
def test_xen_is_told_from_kvm(cloud):
    cloud.start(XenHost("xen1", m60("pciback")), KvmHost("kvm1", m60("vfio-pci")))
    on_xen = cloud.add_flavor("on-xen", {**cloud.flavors["gpu.m60"], "gpu:hypervisor": "xen"})

    assert host_of(*cloud.boot(on_xen)) == "xen1"
    cloud.refusal(on_xen)
    assert host_of(*cloud.boot("gpu.m60")) == "kvm1"
