"""`layout render` writes the scheduler's filters only once it has read the cloud's own."""

import pytest

from nova_gpu.demo.sysfs import A100
from nova_gpu.layout import novaconf
from tests.layout.rig import COMPUTE, CONTROLLER
from tests.support import shared

OWN = "[filter_scheduler]\nenabled_filters = ComputeFilter,AggregateMultiTenancyIsolation\n"
KEPT = ("ComputeFilter", "AggregateMultiTenancyIsolation", "GpuFilter", "PciPassthroughFilter")
OF_A_COMPUTE = "[DEFAULT]\ncompute_driver = libvirt.LibvirtDriver\n"


@pytest.fixture(autouse=True)
def card(sysfs):
    sysfs.passthrough("0000:17:00.0", A100)


def scheduler(site):
    return novaconf.scheduler_settings(site.conf())


@pytest.mark.parametrize("text", [None, "", OF_A_COMPUTE])
def test_a_host_that_knows_no_filters_writes_none(site, text):
    if text is not None:
        site.put(text)
    assert site.render() == ""
    assert COMPUTE in site.files() and "enabled_filters" not in site.text()
    assert "--nova-conf" in site.render("", "--role", "controller")


def test_a_compute_hosts_file_is_not_taken_for_the_schedulers(site):
    given = site.put(OF_A_COMPUTE, "copy.conf")
    assert site.render("", "--nova-conf", given) == "" and CONTROLLER not in site.files()
    assert site.render("", "--role", "controller", "--nova-conf", given) == ""
    assert scheduler(site).enabled_filters[-3:] == ("ServerGroupAffinityFilter", *KEPT[2:])


def test_the_clouds_settings_outlive_the_file_that_they_came_from(site):
    text = f"{OWN}weight_classes = our.Weigher\n[scheduler]\nmax_placement_results = 200\n"
    assert site.render("", "--nova-conf", site.put(text, "controller.conf")) == ""
    first = scheduler(site)
    assert (first.enabled_filters, first.weight_classes[0]) == (KEPT, "our.Weigher")
    for local in ("", "[filter_scheduler]\nenabled_filters = ComputeFilter\n"):
        site.put(local)
        assert site.render() == "" and scheduler(site) == first
    assert first.max_results == 200 and "pci_in_placement" not in site.text()


def test_the_schedulers_file_adds_and_removes_filters(site):
    given = site.put(OWN)
    assert site.render() == "" and scheduler(site).enabled_filters == KEPT
    site.put(OWN.replace("AggregateMultiTenancyIsolation", "SameHostFilter"))
    assert site.render("", "--role", "controller", "--nova-conf", given) == ""
    assert scheduler(site).enabled_filters == ("ComputeFilter", "SameHostFilter", *KEPT[2:])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("comment.conf", "no filter's name"),
        ("semicolons.conf", "no filter's name"),
        ("bom.conf", "plain UTF-8"),
        ("utf-16.conf", "plain UTF-8"),
    ],
)
def test_a_file_that_the_scheduler_would_misread_is_named(site, name, cause):
    path = shared(f"cases/render-misreads-controller-conf/{name}")
    refusal = site.render("", "--role", "controller", "--nova-conf", path)
    assert cause in refusal and name in refusal


@pytest.mark.parametrize("text", ["", "# copied\n[DEFAULT]\n"])
def test_an_empty_copy_is_not_taken_for_a_scheduler_with_the_default_filters(site, text):
    copy = site.put(text, "copy.conf")
    assert "sets nothing" in site.render("", "--role", "controller", "--nova-conf", copy)


def test_filters_under_a_name_that_this_release_does_not_read_are_told_of(site):
    old = site.put("[DEFAULT]\nscheduler_default_filters = SameHostFilter\n", "copy.conf")
    options = ("--role", "controller", "--nova-conf", old)
    assert site.render("", *options) == "" and "SameHostFilter" not in site.text()
    assert "line 2 has no effect in Nova 34" in site.notes
    assert site.render("", *options, "--nova-release", 22) == "" and "SameHostFilter" in site.text()


def test_a_filter_that_nova_lacks_is_refused_at_the_operators_line(site):
    site.put(OWN.replace("ComputeFilter", "AvailabilityZoneFilter"))
    refusal = site.render()
    assert "nova.conf line 2" in refusal and "--role compute" in refusal
    assert site.render("", "--role", "compute") == ""
