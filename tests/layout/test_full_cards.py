"""A vendor-VFIO card that is full, and so names no profile."""

import dataclasses

import pytest

from nova_gpu.demo.sysfs import L40S, write
from nova_gpu.hardware import nvidia
from tests.layout.rig import COMPUTE
from tests.support import cards_in

CARD, OTHER = "0000:17:00.0", "0000:31:00.0"
NEW = dataclasses.replace(L40S, ids="10de:3fff", types={24: 9001})


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """The place of the driver's table, which is empty until a test writes it."""
    monkeypatch.setattr(nvidia, "VGPU_CONFIG", tmp_path / "vgpuConfig.xml")
    return nvidia.VGPU_CONFIG


def name_it(sysfs):
    """Add a second card, whose first VF is free."""
    sysfs.vendor_vfio(OTHER, NEW, 4, 24)
    folder = sysfs.root / "bus/pci/devices/0000:31:00.4/nvidia"
    write(folder, current_vgpu_type=0, creatable_vgpu_types="9001  : NVIDIA X1-24Q")


def test_another_card_of_the_host_names_the_profile(sysfs):
    sysfs.vendor_vfio(CARD, NEW, 4, 24)
    name_it(sysfs)
    assert [card.profiles[0].name for card in cards_in(sysfs.root)] == ["NVIDIA X1-24Q"] * 2


def test_the_drivers_table_gives_the_name_the_limit_and_the_memory(sysfs, table):
    table.write_text(
        '<vgpuType id="9001" name="NVIDIA X1-24Q"/><vgpuType id="9002" name="NVIDIA X1-96Q"/>\n'
        '<pgpu><supportedVgpu vgpuId="9001">\n  <maxVgpus>3</maxVgpus></supportedVgpu></pgpu>'
    )
    sysfs.vendor_vfio(CARD, NEW, 4, 24)
    (card,) = cards_in(sysfs.root)
    assert [(p.name, p.max_instances) for p in card.profiles] == [("NVIDIA X1-24Q", 3)]
    assert card.memory_mb == 96 * 1024


def test_no_class_is_made_of_a_number(site, sysfs):
    sysfs.vendor_vfio(CARD, NEW, 4, 24)
    assert site.render() == "" and CARD[:-1] not in site.text()
    assert "does not name its profile" in site.notes
    for name in ("24Q", "nvidia-9001"):
        assert "does not name its profile" in site.render(f"cards: [{{profile: {name}}}]")


def test_a_class_that_was_made_of_one_is_kept(site, sysfs):
    sysfs.vendor_vfio(CARD, L40S, 4, 24)
    site.render()
    path = site.etc / COMPUTE
    path.write_text(path.read_text().replace("CUSTOM_VF_L40S_24Q", "CUSTOM_VF_1155"))
    assert site.render("pci_in_placement: true\ncards: [{profile: 24Q}]") == ""
    assert site.offers() == [[("L40S-24Q", "CUSTOM_VF_1155", 2)]]
