"""The layout's `live_migration`, which is for vGPUs on vendor VFIO cards."""

import pytest

from nova_gpu.demo.sysfs import A100, L40S
from nova_gpu.discovery import libvirt

KEY = '"live_migratable": "yes"'


@pytest.fixture(autouse=True)
def cards(sysfs):
    sysfs.vendor_vfio("0000:17:00.0", L40S, vfs=4, profile_gb=24)
    sysfs.passthrough("0000:3b:00.0", A100)


def test_it_is_offered_when_it_is_not_asked_for_and_stays_once_it_is(site):
    assert site.render() == "" and KEY not in site.text()
    assert "live_migration: true" in site.notes
    for layout in ("live_migration: true", ""):
        assert site.render(layout) == "" and site.text().count(KEY) == 3
    assert site.render("live_migration: false") == "" and KEY not in site.text()


@pytest.mark.libvirt
@pytest.mark.parametrize(("qemu", "refusal"), [(8_002_001, "host's QEMU"), (8_002_002, "")])
def test_it_is_refused_where_nova_compute_would_not_start(site, monkeypatch, qemu, refusal):
    real = libvirt.LibvirtDriver.versions

    def versions(driver):
        assert real(driver)["libvirt"] > 1_000_000
        return {"libvirt": 10_000_000, "QEMU": qemu}

    monkeypatch.setattr(libvirt.LibvirtDriver, "versions", versions)
    said = site.render("live_migration: true", guests=[])
    assert refusal in said and bool(said) == bool(refusal)
