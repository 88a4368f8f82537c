"""Mdevs that are defined and inactive, each of which nova-compute must be able to start."""

import pytest

from nova_gpu.demo.sysfs import A100, L40S, T4
from tests.apply.kernel import A100_TYPES, L40S_TYPES
from tests.apply.test_apply import (
    CARD,
    FIRST_VF,
    MIXED,
    OTHER,
    WHOLE,
    applied,
    no_guests,
    nova_conf,
    profile,
    refusal,
)
from tests.doctor.rig import mdevs
from tests.fakes.domains import add_mdev, domain, uri


@pytest.mark.parametrize("layout", [WHOLE, profile("8Q")])
def test_a_changed_card_loses_its_live_and_its_inactive_mdevs(kernel, sysfs, layout):
    sysfs.mdev(CARD, T4)
    add_mdev(sysfs, CARD, "nvidia-232", "live")
    kernel.define(CARD, "nvidia-232", "live")
    kernel.define(CARD, "nvidia-232", "inactive")
    anothers = {kernel.define(parent, "x", parent) for parent in (OTHER, "mtty")}
    applied(kernel, layout, *no_guests(kernel))
    assert kernel.defined() == anothers


@pytest.mark.parametrize("layout", [WHOLE, profile("2-20C")])
def test_those_of_vfs_that_a_reboot_removed_go_before_anything_else(kernel, layout):
    kernel.nvidia(CARD, A100.ids, A100_TYPES)
    kernel.define(FIRST_VF, "nvidia-692", "old")
    steps = applied(kernel, layout, *no_guests(kernel))
    assert (kernel.defined(), steps[0]) == (set(), "undefine-vgpu")


def test_a_card_that_is_already_passed_through_loses_them(kernel, sysfs):
    sysfs.passthrough(CARD, T4)
    kernel.define(CARD, "nvidia-232", "old")
    assert "only libvirt can tell" in refusal(kernel, WHOLE)
    assert applied(kernel, WHOLE, *no_guests(kernel)) == ["undefine-vgpu"]


def test_a_kernel_without_mdevs_for_the_card_keeps_none(kernel):
    kernel.nvidia(CARD, L40S.ids, L40S_TYPES, vendor_vfio=True)
    kernel.define(FIRST_VF, "nvidia-1153", "old")
    applied(kernel, profile("12Q"), *no_guests(kernel))
    assert kernel.defined() == set()


def test_as_many_stay_as_the_new_layout_holds_and_a_servers_first(kernel, tmp_path):
    kernel.nvidia(CARD, A100.ids, A100_TYPES)
    first, _, held = (kernel.define(f"0000:17:00.{n}", "nvidia-700", str(n)) for n in (4, 5, 6))
    applied(kernel, MIXED, "--uri", uri(tmp_path, domain("a", held, running=False)))
    assert kernel.defined() == {first, held}


def test_a_stopped_servers_mdev_stays(kernel, sysfs, tmp_path):
    sysfs.mdev(CARD, T4)
    held = kernel.define(CARD, "nvidia-232", "held")
    kernel.define(CARD, "nvidia-232", "idle")
    guests = "--uri", uri(tmp_path, domain("a", held, running=False))
    assert "in use by server" in refusal(kernel, WHOLE, *guests)
    applied(kernel, profile("8Q"), *guests)
    assert kernel.defined() == {held}


@pytest.mark.parametrize("layout", ["", profile("2-20C"), "cards: [{mode: off}]"])
def test_a_reboot_that_changes_nothing_keeps_them_and_needs_no_libvirt(kernel, layout):
    kernel.nvidia(CARD, A100.ids, A100_TYPES)
    kept = kernel.define(FIRST_VF, "nvidia-700", "kept")
    applied(kernel, layout, *nova_conf(kernel, mdevs("nvidia-700", FIRST_VF)))
    assert kernel.defined() == {kept}
