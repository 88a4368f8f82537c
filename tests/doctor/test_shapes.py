"""A host whose card has shapes, from its rendered files through the agent to the commands."""

import shutil
import time

import pytest

from nova_gpu.agent.settings import SettingsFiles
from nova_gpu.cli.capacity import ShowCapacity
from nova_gpu.cli.card import ListCards
from nova_gpu.demo.sysfs import L40S, T4, Sysfs
from nova_gpu.placement import changes
from tests.doctor.rig import run
from tests.doctor.test_cloud import FILTERS, Site
from tests.layout import rig
from tests.layout.test_shapes import FIRST, change, layout_of

LAYOUT = layout_of("[4Q, 16Q, passthrough]")
SMALL, LARGE = ({f"resources:CUSTOM_VGPU_T4_{size}": "1"} for size in ("4Q", "16Q"))
WHOLE = {"pci_passthrough:alias": "gpu-10de-1eb8:1"}


@pytest.fixture
def host(tmp_path, sysfs, newest_nova):
    return rig.Site(tmp_path, sysfs.root)


@pytest.fixture
def site(placement, sysfs, host):
    sysfs.mdev(FIRST, T4)
    assert host.render(LAYOUT) == ""
    site = Site(placement, sysfs)
    placement.add("gpu-1_pci_0000_3b_00_0", site.node, CUSTOM_VGPU_T4_4Q=4)
    site.settings = SettingsFiles(lambda: [host.etc / "nova/nova.conf.d"]).current
    site.report_by_agent(site.settings)
    return site


def give_flavors(site, *specs):
    made = []
    for each in specs:
        site.flavor(each)
        made += site.flavors
    site.flavors[:] = made


def test_the_doctor_wants_a_flavor_an_alias_and_a_changer_and_no_more(doctor, site, host):
    give_flavors(site, SMALL, WHOLE)
    assert doctor(cloud=site.cloud) == ["warning changer-silent", "warning shape-without-flavor"]
    assert "never reported" in doctor.said and f"shape 16Q of {FIRST} on gpu-1" in doctor.said
    changes.report_changer(site.placement.client, site.node, "gpu-1", time.time())
    give_flavors(site, SMALL, LARGE, WHOLE)
    changes.ask(site.placement.client, "gpu-1", FIRST, "16Q", 60)
    assert doctor(host.etc / "nova/nova.conf.d", cloud=site.cloud) == []
    assert doctor(FILTERS, cloud=site.cloud) == ["error shape-without-alias"]
    changes.fail(site.placement.client, "gpu-1", FIRST, "it is busy", 120, cordon=False)
    give_flavors(site, SMALL, LARGE, WHOLE, {"resources:CUSTOM_VGPU_T4_8Q": "1"})
    assert doctor(cloud=site.cloud) == ["error flavor-never-starts", "warning change-failed"]


def test_the_aliases_of_other_shapes_are_not_wrong_on_the_host(doctor, host, sysfs):
    sysfs.vendor_vfio(FIRST, L40S, 12, 4)
    assert host.render(layout_of("[4Q, 24Q, passthrough]")) == ""
    assert "The doctor finds" not in host.notes
    folder = host.etc / "nova/nova.conf.d"
    assert doctor(folder, sysfs=sysfs.root) == []
    assert not [code for code in doctor.infos if code.startswith("alias")]
    (folder / "60-nova-gpu-alias-vgpu-l40s-24q.conf").unlink()
    assert doctor(folder, sysfs=sysfs.root) == ["error shape-without-alias"]
    host.put(host.files()[rig.COMPUTE].decode().replace('"now"', '"x"'), rig.COMPUTE)
    assert doctor(folder, sysfs=sysfs.root) == ["error option-invalid"]


def test_card_list_follows_a_change(site, host):
    def row():
        (found,) = run(ListCards, cloud=site.cloud)[1]
        return found["state"], found["shape"], found["shapes"], found["change"]

    names = ["4Q", "16Q", "passthrough"]
    assert row() == ("ok", "4Q", names, None)
    changes.ask(site.placement.client, "gpu-1", FIRST, "passthrough", 60)
    shutil.rmtree(host.root)
    Sysfs(host.root).passthrough(FIRST, T4)
    change(host, LAYOUT, "passthrough")
    site.report_by_agent(site.settings)
    asked = {
        "shape": "passthrough",
        "stage": "asked",
        "since": "1970-01-01T00:01:00Z",
        "reason": "",
    }
    assert row() == ("changing", "passthrough", names, asked)


def test_a_flavor_of_a_shape_that_no_card_has_is_a_gpu_flavor_that_cannot_start_now(site):
    for specs in (LARGE, WHOLE):
        site.flavor(specs)
        rows = run(ShowCapacity, cloud=site.cloud)[1]
        assert [row["can_start"] for row in rows if row["flavor"] == "f"] == [0]
    for name in ("CUSTOM_VGPU_T4_16Q", "CUSTOM_PCI_10DE_1EB8"):
        assert site.placement.client.providers(resources=f"{name}:1") == []
