"""The manual's page on quota, as it is written, in the embedded cloud."""

import re

import pytest
from novaclient import exceptions

from nova_gpu.demo import cloud as embedded_cloud
from nova_gpu.demo.hosts import SimulatedHost
from nova_gpu.demo.sysfs import A100, T4, Sysfs
from tests.functional.conftest import Rig
from tests.support import ROOT

PAGE = (ROOT / "doc/admin/quota.md").read_text()


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quota")
    sysfs = Sysfs(folder / "sys")
    sysfs.mdev("0000:17:00.0", T4)
    for address in ("0000:31:00.0", "0000:32:00.0"):
        sysfs.passthrough(address, A100)
    with embedded_cloud.running(folder, [SimulatedHost("one", "", sysfs.root)]) as embedded:
        rig, site = Rig(embedded), embedded.site
        rig.json("flavor", "sync", "--public")
        for line in re.findall(r"(?m)^\$ openstack (.*)", PAGE):
            done = rig.run(*line.split(), program="openstack")
            assert done.returncode == 0, done.stderr
        endpoints = rig.json("endpoint", "list", "--service", "nova", program="openstack")
        text = re.search(r"(?s)```ini\n(.*?)```", PAGE)[1].replace("ENDPOINT", endpoints[0]["ID"])
        text = text.replace("KEYSTONE", site.url("keystone"))
        path = site.etc / "nova/nova.conf.d/70-limits.conf"
        path.write_text(text.replace("PASSWORD", site.passwords["nova"]))
        embedded.restart("nova")
        yield rig


@pytest.mark.parametrize(
    ("flavor", "limit", "name"),
    [("vgpu.t4-4q", 2, "CUSTOM_VGPU_T4_4Q"), ("gpu.a100-pcie-80gb", 1, "CUSTOM_PCI_10DE_20B5")],
)
def test_a_project_gets_its_limit_and_shelving_frees_it(rig, flavor, limit, name):
    member = rig.embedded.connect("nova-gpu-demo").nova

    def create():
        return member.servers.create("test", rig.image, rig.flavor(flavor), nics="none")

    with pytest.raises(exceptions.Forbidden, match=f"class:{name}"):
        rig.create(flavor)
    servers = [rig.settled(create()) for _ in range(limit)]
    with pytest.raises(exceptions.Forbidden, match=f"class:{name}"):
        create()
    servers[0].shelve()
    rig.settled(servers[0], "SHELVED_OFFLOADED")
    rig.settled(create())
    servers[0].unshelve()
    rig.until(lambda: member.instance_action.list(servers[0])[0].message == "Error")
    rig.settled(servers[0], "SHELVED_OFFLOADED")
