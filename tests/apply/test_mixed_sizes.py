"""vGPUs of several sizes on one card, which its driver allows only in mixed-size mode."""

import pytest

from nova_gpu.demo.sysfs import A10
from tests.apply.kernel import A10_TYPES
from tests.apply.test_apply import CARD, FIRST_VF, actions, applied, no_guests, profile, refusal
from tests.fakes.domains import add_mdev, domain, uri, uuid_of
from tests.layout.rig import Site

MIXED = profile("{4Q: 2, 8Q: 2}")


@pytest.fixture
def a10(kernel):
    return kernel.nvidia(CARD, A10.ids, A10_TYPES)


def start(kernel, name, defined=True):
    """Put a 4Q on the first VF, as mdevctl does once that VF appears."""
    add_mdev(kernel.sysfs, FIRST_VF, "nvidia-593", name)
    if defined:
        kernel.define(FIRST_VF, "nvidia-593", name)


def test_the_mode_is_set_after_the_vfs_and_again_after_a_reboot(kernel, a10, tmp_path):
    assert actions(kernel.layout("plan", MIXED)[1]) == ["enable-vfs", "enable-mixed-sizes"]
    assert applied(kernel, MIXED) == ["enable-vfs", "enable-mixed-sizes"]
    assert a10.mixed == "Enabled"
    site = Site(tmp_path, kernel.root)
    assert site.render(MIXED, "--nova-release", "34") == ""
    kernel.reboot()
    steps = applied(kernel, "", "--nova-conf", site.etc / "nova/nova.conf.d")
    assert steps == ["enable-vfs", "enable-mixed-sizes"] and a10.mixed == "Enabled"


def test_a_stopped_servers_mdev_makes_way_and_stays_defined(kernel, a10, tmp_path):
    applied(kernel, profile("4Q"))
    start(kernel, "a")
    guests = uri(tmp_path, domain("a", uuid_of("a"), running=False))
    assert applied(kernel, MIXED, "--uri", guests) == ["stop-vgpu", "enable-mixed-sizes"]
    assert kernel.defined() == {uuid_of("a")}


@pytest.mark.parametrize(("running", "defined"), [(True, True), (False, False)])
def test_an_mdev_that_would_not_come_back_is_left(kernel, a10, tmp_path, running, defined):
    applied(kernel, profile("4Q"))
    start(kernel, "a", defined)
    guests = uri(tmp_path, domain("a", uuid_of("a"), running=running))
    assert "in use" in refusal(kernel, MIXED, "--uri", guests)


def test_the_mode_is_left_only_where_it_would_cost_slots(kernel, a10):
    applied(kernel, MIXED)
    assert applied(kernel, "cards: [{profile: 4Q, slots: 4}]") == []
    assert applied(kernel, profile("4Q"), *no_guests(kernel)) == ["disable-mixed-sizes"]


def test_a_driver_without_the_mode_is_named(kernel, a10):
    a10.mixed = "N/A"
    applied(kernel, profile("4Q"))
    assert "cannot mix sizes" in refusal(kernel, MIXED)


def test_sizes_that_fit_in_memory_but_not_in_place_are_refused(kernel, a10):
    assert "only at certain places" in refusal(kernel, profile("{4Q: 4, 8Q: 1}"))
    assert "do not fit" in refusal(kernel, profile("{4Q: 9999999, 8Q: 1}"))
