"""Lines of nova.conf that have no effect, by the release that reads them."""

import sys

import pytest

from nova_gpu.demo.sysfs import A100, T4, write
from nova_gpu.doctor import installed
from nova_gpu.layout import novaconf
from tests.doctor.rig import alias, mdevs, pci, spec

CARD, OTHER = "0000:17:00.0", "0000:31:00.0"
IGNORED = ["warning option-ignored"]


@pytest.fixture(params=["with Nova", "without Nova"])
def either(request, doctor, monkeypatch):
    if request.param == "without Nova":
        monkeypatch.setattr("nova_gpu.layout.novaconf.installed_release", lambda: None)
    return doctor


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[pci]\naliases = {}", "write alias"),
        ("[pci]\ndevice-spec = {}", "write device_spec"),
        ("[pci]\nfrobnicate = 1", "remove the line"),
        ("[pci]\npci_passthrough_whitelist = {}", "[pci] device_spec"),
        ("[default]\npci_alias = {}", "[pci] alias"),
        ("[DEFAULT]\npci_aliases = {}", "[pci] alias"),
        ("[libvirt]\nenabled_vgpu_types = nvidia-232", "[devices] enabled_mdev_types"),
        ("[device]\nenabled_mdev_type = nvidia-232", "[devices] enabled_mdev_types"),
        ("[devices]\nmax_instances = 2", "[mdev_TYPE] max_instances"),
        ("[mdev-nvidia-232]\nmax_instances = 2", "[mdev_TYPE] max_instances"),
        ("[filter-scheduler]\nhost_subset_size = 2", "[filter_scheduler] host_subset_size"),
        ("[scheduler]\nram_weight_multiplier = -1", "[filter_scheduler] ram_weight_multiplier"),
        ("[scheduler]\ndriver = filter_scheduler", "last release to read it was 22"),
        ("[gpu_scheduler]\nsnapshot_intervall = 5", "write snapshot_interval"),
        ("[gpu_source_pool]\nurl = x", "write uri"),
        ("[scheduler]\nmax_attempts = 3\nmax_attempts = 5", "line 3 replaces it"),
        ("[devices]\nenabled_vgpu_types = a\nenabled_mdev_types =", "line 3 replaces it"),
        (pci(spec(A100.ids, device_type="type-PF")), "belongs in an alias"),
        (pci(spec(vendor_id="10de", productid="20b5")), "write product_id"),
        (pci(spec(address={"bus": "17", "func": "0"})), "'func' in its address"),
    ],
)
def test_line_without_effect_is_named_with_its_likely_cause(either, text, words):
    assert either(text) == IGNORED
    assert "service0.conf line 2" in either.said and words in either.said


def test_other_sections_and_repeats_are_left_alone(either):
    text = """[DEFAULT]
debug = true
transport_url = rabbit://openstack:secret@controller
state_path = /var/lib/nova
instances_path = $state_path/instances
[placement]
auth_type = v3applicationcredential
application_credential_id = 1
[neutron_physnet_a]
numa_nodes = 0
[os_vif_ovs]
ovsdb_connection = tcp:127.0.0.1:6640
[scheduler]
workers = 2
workers = 2
"""
    assert either(text) == [] and either.infos == []


def test_the_installed_nova_judges_every_option_of_its_own(doctor):
    assert doctor("[libvirt]\nvirt_typ = kvm\n[DEFAULT]\nuse_neutron = true") == []
    assert doctor.infos == ["option-ignored"] * 2 and "write virt_type" in doctor.said
    assert doctor("[libvirt]\nvirt_type = xen") == ["error option-invalid"]
    assert doctor("[vnc]\nnovncproxy_base_url = me:hunter2@host") == ["error option-invalid"]
    assert "hunter2" not in doctor.said


def test_a_nova_that_does_not_load_is_done_without(doctor, monkeypatch):
    monkeypatch.setitem(sys.modules, "nova.conf.opts", None)
    monkeypatch.setattr(installed, "ask", installed.ask.__wrapped__)
    assert doctor("[pci]\naliases = {}") == IGNORED and "does not load" in doctor.notes


@pytest.mark.parametrize(
    ("text", "clean", "faulty", "found"),
    [
        (pci(spec(A100.ids)), 26, 25, "warning option-ignored"),
        ("[filter_scheduler]\nenabled_filters = RetryFilter", 21, 22, "error filter-unavailable"),
        ("[DEFAULT]\nscheduler_default_filters = ComputeFilter", 23, 24, "warning option-ignored"),
        (pci(alias(A100.ids, traits="fast")), 27, 26, "error option-invalid"),
        (pci(spec(A100.ids, managed="no")), 31, 30, "warning option-ignored"),
        (mdevs("nvidia-232", CARD), 29, 28, "warning option-ignored"),
    ],
)
def test_the_release_decides(doctor, text, clean, faulty, found):
    assert doctor(text, options=["--nova-release", clean]) == []
    assert doctor(text, options=["--nova-release", faulty]) == [found]
    assert f"Nova {faulty}" in doctor.said and f"Nova {faulty}" in doctor.notes


def test_spec_that_an_earlier_one_hides(doctor, sysfs):
    sysfs.passthrough(CARD, A100)
    sysfs.passthrough(OTHER, A100)
    wide, narrow = spec(A100.ids), spec(address=CARD, managed="no")
    assert doctor(pci(narrow, wide), sysfs=sysfs.root) == []
    assert doctor(pci(wide, narrow), sysfs=sysfs.root) == IGNORED
    assert "line 3 has no effect" in doctor.said


def test_limit_that_leaves_out_one_of_two_cards(doctor, sysfs):
    sysfs.mdev(CARD, T4)
    sysfs.mdev(OTHER, T4)
    assert doctor(mdevs("nvidia-232", max_instances=8), sysfs=sysfs.root) == []
    assert doctor(mdevs("nvidia-232", max_instances=6), sysfs=sysfs.root) == [
        "warning option-invalid"
    ]


def test_another_packages_filters_are_neither_imported_nor_refused(either):
    text = """[filter_scheduler]
available_filters = nova.scheduler.filters.all_filters
available_filters = os.abort
weight_classes = os.abort
enabled_filters = ComputeFilter,BlazarFilter"""
    assert either(text) == []
    assert either(text + ",NumaTopologyFilter") == ["warning filter-unavailable"]


@pytest.mark.parametrize(
    ("version", "release"), [("33.1.0.dev412", 34), ("33.0.1.dev4", 33), ("33.1.0", 33)]
)
def test_the_master_branch_counts_as_the_next_release(monkeypatch, version, release):
    monkeypatch.setattr(novaconf.metadata, "version", lambda _: version)
    assert novaconf.installed_release() == release


@pytest.mark.parametrize(
    "text",
    [
        "[service_user]\nsend_service_user_token = true\n password = hunter3",
        "[scheduler]\nworkers = 2\n password = hunter3",
        "[DEFAULT]\ntransport_url = rabbit://\nZm9vHunter3==",
    ],
)
def test_a_secret_on_a_broken_line_is_not_repeated(doctor, text):
    doctor(text)
    assert "line " in doctor.said and "hunter3" not in doctor.said.lower()


def test_a_variable_of_the_operators_own_stops_nova(either):
    text = "[DEFAULT]\ngpu_vendor = 10de\n" + pci(spec("$gpu_vendor:20b5"))
    assert either(text) == ["error option-invalid"] and "$gpu_vendor" in either.said


@pytest.mark.parametrize("place", ["[DEFAULT]\npci_whitelist", "[pci_passthrough]\ndevices"])
def test_a_spec_under_any_other_name_is_known_by_its_value(either, place):
    assert either(spec(A100.ids).replace("device_spec", place)) == IGNORED
    assert "write [pci] device_spec" in either.said


def test_a_card_that_a_later_drop_in_loses(doctor, tmp_path):
    texts = {"10.conf": mdevs("nvidia-232", CARD), "20.conf": mdevs("nvidia-232", OTHER)}
    write(tmp_path / "nova.conf.d", **texts)
    assert doctor(tmp_path / "nova.conf.d") == IGNORED and "10.conf line 4" in doctor.said


def test_classes_that_nova_ignores_show_without_the_cards(doctor):
    specs = (spec(A100.ids, address=a, resource_class=c) for a, c in ((CARD, "a"), (OTHER, "b")))
    text = pci(*specs, alias(A100.ids, resource_class="a"))
    assert doctor(text) == IGNORED and "line 3, of class CUSTOM_B" in doctor.said
    assert doctor(text + "report_in_placement = true") == []
    assert doctor.infos == ["option-ignored"]


@pytest.mark.parametrize("section", ["gpu_agent", "gpu_source_pool"])
def test_our_own_options_are_checked_too(either, section):
    assert either(f"[{section}]\ntimeout = 0") == ["error option-invalid"]
