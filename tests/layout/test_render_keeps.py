"""`layout render` changes only what a rule asks for."""

import json
import shutil

import pytest
import yaml

from nova_gpu.demo.sysfs import A10, A100, L40S, T4, write
from nova_gpu.layout import novaconf
from tests.apply.kernel import A100_TYPES, L40S_TYPES, Kernel
from tests.doctor.rig import alias, mdevs, pci, spec
from tests.layout.rig import COMPUTE
from tests.support import shared

FIRST, SECOND, THIRD = "0000:17:00.0", "0000:31:00.0", "0000:41:00.0"
NIC = spec(devname="eth0", physical_network="provider")
WHOLE = [(None, "CUSTOM_PCI_10DE_20B5", 1)]
SIXTEEN = [("T4-16Q", "VGPU", 1)]
EIGHT = [("T4-8Q", "CUSTOM_VGPU_T4_8Q", 2)]
IN_PLACEMENT = "pci_in_placement: true\n"


def rule(address, words):
    return f"cards: [{{address: '{address}', {words}}}]"


def leaves_nova_alone(site, layout=""):
    before = site.files("nova")
    return site.render(layout) == "" and site.files("nova") == before


@pytest.mark.parametrize(
    "text",
    [
        mdevs("nvidia-234"),
        mdevs("nvidia-234", FIRST, mdev_class="CUSTOM_BIG"),
        "[devices]\nenabled_vgpu_types = nvidia-234\n",
        pci(spec(A100.ids), alias(A100.ids)),
        pci(spec(address=THIRD, resource_class="big"), "report_in_placement = true"),
        pci(NIC, spec(address={"bus": "41"})) + mdevs("nvidia-234"),
    ],
    ids=["any-card", "one-card", "old-name", "by-ids", "in-placement", "both"],
)
def test_a_working_host_is_left_as_it_is(site, sysfs, text):
    sysfs.mdev(FIRST, T4)
    sysfs.mdev(SECOND, T4)
    sysfs.passthrough(THIRD, A100)
    site.put(text)
    assert leaves_nova_alone(site)


@pytest.mark.parametrize("name", ["stackhpc-mig.conf", "stackhpc-vgpu.conf"])
def test_an_operators_vgpu_host_is_left_as_it_is_before_and_after_apply(site, sysfs, name):
    kernel = Kernel(sysfs)
    types = {**A100_TYPES, 697: ("GRID A100D-40C", 40, 2, None)}
    for address in ("0000:21:00.0", "0000:81:00.0"):
        kernel.nvidia(address, A100.ids, types)
    path = site.put(shared(f"captures/nova-conf/{name}").read_text())
    assert leaves_nova_alone(site)
    assert kernel.layout("apply", "", "--nova-conf", path)[0] == 0
    assert all(site.offers()) and leaves_nova_alone(site)


@pytest.mark.parametrize("name", ["h200", "rtx6k"])
def test_an_operators_passthrough_host_gets_no_second_spec(site, sysfs, name):
    hiera = yaml.safe_load(shared(f"captures/nova-conf/nrec-compute-{name}.yaml").read_text())
    (device,), (named,) = hiera["nova::compute::pci::passthrough"], hiera["nova::pci::aliases"]
    sysfs.function(FIRST, "{vendor_id}:{product_id}".format(**device), driver="vfio-pci")
    site.put(pci(f"device_spec = {json.dumps(device)}", f"alias = {json.dumps(named)}"))
    assert leaves_nova_alone(site)
    assert leaves_nova_alone(site, "cards: [{mode: passthrough}]")


def test_a_host_with_no_gpu_settings_gets_some_and_stays_out_of_placement(site, sysfs):
    sysfs.mdev(FIRST, T4)
    sysfs.passthrough(SECOND, A100)
    site.put(pci(NIC, spec("144d:a80a")))
    assert site.render() == ""
    assert site.offers() == [[("T4-4Q", "CUSTOM_VGPU_T4_4Q", 4)], WHOLE]
    assert "in_placement" not in site.text()
    assert leaves_nova_alone(site)


def test_the_real_a2_host_gets_the_profile_that_it_runs(site, a2_root):
    site.root, site.source = a2_root, ["--sysfs-root", a2_root]
    assert site.render() == ""
    assert site.offers() == [[("A2-4Q", "CUSTOM_VGPU_A2_4Q", 2)]]
    assert leaves_nova_alone(site)


def test_a_card_that_the_host_drives_needs_a_rule(site, sysfs):
    sysfs.passthrough(FIRST, A100, driver="nvidia")
    assert site.render() == "" and site.offers() == [[]]
    assert site.render("cards: [{mode: passthrough}]") == "" and site.offers() == [WHOLE]


def test_a_host_with_only_mdevs_never_reports_pci_devices(site, sysfs):
    sysfs.mdev(FIRST, T4)
    assert site.render(IN_PLACEMENT) == ""
    assert "report_in_placement" not in site.text()


def test_pci_in_placement_follows_the_scheduler_and_is_never_turned_off(site, sysfs):
    sysfs.passthrough(FIRST, A100)
    site.put("[filter_scheduler]\npci_in_placement = true\n")
    assert site.render() == "" and "report_in_placement = true" in site.text()
    site.put("")
    assert leaves_nova_alone(site)
    assert leaves_nova_alone(site, "pci_in_placement: false")


def test_what_an_earlier_layout_chose_outlives_its_rules(site, sysfs):
    sysfs.mdev(FIRST, T4)
    sysfs.passthrough(SECOND, A100)
    sysfs.sriov_mdev(THIRD, A10, vfs=8)
    sysfs.passthrough("0000:b1:00.0", A100)
    sysfs.vendor_vfio("0000:c1:00.0", L40S, vfs=8, profile_gb=12)
    layout = """
    pci_in_placement: true
    cards:
      - {model: T4, profile: 16Q, resource_class: VGPU}
      - {address: "31:00.0", resource_class: CUSTOM_BIG}
      - {address: "b1:00.0", mode: off}
      - {model: A10, profile: {8Q: 1, 4Q: 2}}
    """
    assert site.render(layout) == ""
    assert leaves_nova_alone(site) and leaves_nova_alone(site, layout)


@pytest.mark.parametrize("build", ["mdev", "passthrough"])
def test_a_card_that_has_left_the_bus_keeps_its_settings(site, sysfs, build):
    for address in (FIRST, SECOND):
        getattr(sysfs, build)(address, T4)
    assert site.render() == ""
    shutil.rmtree(sysfs.root / "bus/pci/devices" / FIRST)
    assert leaves_nova_alone(site) and "address-missing" in site.notes


def test_render_and_apply_agree_about_a_card_across_a_reboot(site, sysfs):
    kernel = Kernel(sysfs)
    kernel.nvidia(FIRST, L40S.ids, L40S_TYPES, vendor_vfio=True)
    layout = "cards: [{profile: 24Q}]"
    assert kernel.layout("apply", layout)[0] == 0 and site.render(layout) == ""
    before = site.offers()
    kernel.reboot()
    assert leaves_nova_alone(site)
    assert kernel.layout("apply", "", "--nova-conf", site.etc / "nova/nova.conf.d")[0] == 0
    assert site.offers() == before == [[("L40S-24Q", "CUSTOM_VF_L40S_24Q", 2)]]


@pytest.fixture
def two_t4(site, sysfs):
    sysfs.mdev(FIRST, T4)
    sysfs.mdev(SECOND, T4)
    site.put(mdevs("nvidia-234"))


@pytest.mark.parametrize(
    ("layout", "offers"),
    [
        (rule(SECOND, "profile: 8Q"), [SIXTEEN, EIGHT]),
        (rule(SECOND, "mode: off"), [SIXTEEN, []]),
        (rule(SECOND, "mode: passthrough"), [SIXTEEN, [(None, "CUSTOM_PCI_10DE_1EB8", 1)]]),
        ("cards: [{profile: 16Q}]", [SIXTEEN] * 2),
        ("cards: [{mode: vgpu}]", [SIXTEEN] * 2),
        ("cards: [{profile: 8Q}]", [[("T4-8Q", "VGPU", 2)]] * 2),
        ("cards: [{resource_class: CUSTOM_BIG}]", [[("T4-16Q", "CUSTOM_BIG", 1)]] * 2),
        ("cards: [{mode: off}]", [[], []]),
    ],
)
@pytest.mark.libvirt
def test_a_rule_changes_only_what_it_names(site, two_t4, layout, offers):
    assert site.render(layout, guests=()) == ""
    assert site.offers() == offers
    assert leaves_nova_alone(site) and leaves_nova_alone(site, layout)


def test_an_mdev_parent_that_is_no_card_keeps_its_type(site, sysfs):
    sysfs.mdev(FIRST, T4)
    site.put(mdevs("mlx5-local", THIRD, mdev_class="CUSTOM_NIC"))
    assert site.render("cards: [{profile: 8Q}]") == "" and site.offers() == [EIGHT]
    kept = novaconf.MdevType("mlx5-local", (THIRD,), "CUSTOM_NIC")
    assert kept in novaconf.compute_settings(site.conf()).mdev_types


def test_a_new_card_gets_the_class_that_flavors_ask_for(site, two_t4):
    site.put(mdevs("nvidia-234", FIRST, mdev_class="CUSTOM_BIG"))
    assert site.render(rule(SECOND, "profile: 16Q")) == ""
    assert site.offers() == [[("T4-16Q", "CUSTOM_BIG", 1)]] * 2


@pytest.mark.libvirt
def test_a_rule_that_nova_conf_would_defeat_is_refused(site, sysfs, two_t4):
    sysfs.passthrough(THIRD, A100)
    site.put(pci(spec(A100.ids)) + mdevs("nvidia-234", FIRST, max_instances=1))
    assert "device_spec offers" in site.render(rule(THIRD, "mode: off"), guests=())
    assert "max_instances" in site.render(rule(SECOND, "profile: 16Q"), guests=())
    site.put(mdevs("nvidia-234", FIRST), "nova/nova.conf.d/gpu.conf")
    assert "gpu.conf is read after" in site.render(rule(SECOND, "profile: 8Q"), guests=())


def test_a_compute_hosts_file_may_be_named_from_elsewhere(site, sysfs, tmp_path):
    sysfs.mdev(FIRST, T4)
    write(tmp_path, **{"kolla.conf": mdevs("nvidia-234")})
    assert site.render("", "--nova-conf", tmp_path / "kolla.conf") == ""
    assert site.files("nova") == {}


def test_nothing_is_written_with_which_nova_would_not_start(site, sysfs):
    sysfs.passthrough(FIRST, A100)
    site.put(pci(NIC))
    assert "devname" in site.render(IN_PLACEMENT)
    site.put(pci(*(alias(ids, device_type="type-PCI") for ids in (A100.ids, T4.ids))))
    roles = "--role", "controller", "--nova-conf", site.etc / "nova/nova.conf"
    assert "repeated" in site.render(IN_PLACEMENT, *roles)


def test_the_operators_alias_and_provider_are_not_defined_again(site, sysfs):
    sysfs.passthrough(FIRST, A100)
    sysfs.mdev(SECOND, T4)
    site.put(pci(alias(A100.ids, "gpu-10de-20b5")))
    provider = {"identification": {"name": "gpu-07_pci_0000_31_00_0"}}
    site.put(yaml.safe_dump({"providers": [provider]}), "nova/provider_config/own.yaml")
    assert site.render() == "" and COMPUTE in site.files()
    assert site.text().count("alias =") == site.text().count("gpu-07_pci_0000_31_00_0") == 1


def test_placements_own_limits_stay(site):
    site.put("[placement]\nmax_allocation_candidates = 5000\n", "placement/placement.conf")
    ours = site.etc / "placement/placement.conf.d/60-nova-gpu.conf"
    assert site.render("", "--role", "placement") == ""
    assert "max_allocation" not in ours.read_text() and "breadth-first" in ours.read_text()
    for layout in ("max_candidates: 7000", ""):
        assert site.render(layout, "--role", "placement") == ""
        assert "max_allocation_candidates = 7000" in ours.read_text()


@pytest.mark.parametrize(("asked", "limit"), [(5000, 5000), (10, 1000)])
def test_placement_still_gives_as_many_candidates_as_the_scheduler_asks_for(site, asked, limit):
    site.put(f"[scheduler]\nmax_placement_results = {asked}\n")
    assert site.render("", "--role", "placement") == ""
    ours = site.etc / "placement/placement.conf.d/60-nova-gpu.conf"
    assert f"max_allocation_candidates = {limit}\n" in ours.read_text()
