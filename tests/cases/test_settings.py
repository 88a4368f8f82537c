"""nova.conf files that operators have reported, each with what Nova makes of it."""

import subprocess
import sys

import pytest

from tests.doctor.rig import Clinic
from tests.layout.rig import Site
from tests.support import shared


@pytest.fixture
def case(tmp_path, monkeypatch):
    """A call runs the doctor on a case's files, and on its host if it has one."""
    monkeypatch.delenv("OS_AUTH_URL", raising=False)
    doctor = Clinic(tmp_path)

    def examine(name, *files):
        folder, root = shared(f"cases/{name}"), None
        if (folder / "host.json").exists():
            root = tmp_path / "sys"
            command = [sys.executable, shared("cases/make-host"), folder / "host.json", root]
            subprocess.run(command, check=True)
        return doctor(*(folder / file for file in files), sysfs=root), doctor.said

    return examine


@pytest.mark.parametrize(
    ("name", "files", "expected", "words"),
    [
        ("mdev-settings-on-vendor-vfio", "nova.conf", ["error profile-missing"], "no mdevs"),
        (
            "alias-class-ignored-without-placement",
            "controller.conf compute.conf",
            ["warning option-ignored"] * 2,
            "ignores the class",
        ),
        ("filter-that-nova-lacks", "misspelt.conf", ["error filter-unavailable"], "NUMATopologyF"),
        ("filter-that-nova-lacks", "removed.conf", ["error filter-unavailable"] * 2, "was 27"),
        ("spec-dev-type-tag", "works.conf", [], ""),
        ("spec-dev-type-tag", "fails.conf", ["error alias-wrong-device-type"], "is type-PCI"),
        ("mdev-setting-dropped", "section-twice.conf", ["warning option-ignored"], "line 5 has no"),
        (
            "mdev-setting-dropped",
            "type-not-enabled.conf",
            ["warning option-ignored"],
            "line 8 has no effect",
        ),
        (
            "pci-option-never-read",
            "old-name-new-section.conf",
            ["warning option-ignored"],
            "line 3 is in the wrong section | write it as [pci] alias",
        ),
        ("pci-option-never-read", "plural.conf", ["warning option-ignored"], "write device_spec"),
        ("vf-rules-of-placement", "two-traits.conf", ["error option-invalid"], "CUSTOM_RESEARCH"),
        ("vf-rules-of-placement", "one-time-use.conf", ["error option-invalid"], "one_time_use"),
    ],
)
def test_the_doctor_says_what_nova_does(case, name, files, expected, words):
    found, said = case(name, *files.split())
    assert found == expected and words in said, said


def test_nobody_is_told_to_take_the_hosts_disks(case, tmp_path):
    found, said = case("advice-to-unbind-host-disk", "nova.conf")
    assert found == ["error group-member-wrong-driver"]
    site = Site(tmp_path, tmp_path / "sys")
    assert site.render() == ""
    without_settings = Clinic(tmp_path)
    assert without_settings(sysfs=site.root) == found
    for advice in (said, site.notes, without_settings.said):
        assert "move the card to another slot" in advice and "layout apply" not in advice
