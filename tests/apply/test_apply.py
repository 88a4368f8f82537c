import fcntl
import itertools
import os

import pytest

from nova_gpu.demo.sysfs import A10, A100, L40S, M60, T4, Sysfs, write
from nova_gpu.errors import LayoutError, UsageError
from nova_gpu.hardware import changes, slicing
from nova_gpu.hardware.tools import ToolError, Tools
from nova_gpu.layout import apply
from nova_gpu.model.change import Action, CardPlan, Step
from tests.apply.kernel import A100_TYPES, L40S_TYPES, Crash, Kernel
from tests.doctor.rig import mdevs, pci, spec
from tests.fakes.domains import add_mdev, domain, uri, uuid_of
from tests.layout.rig import Site
from tests.support import cards_in

CARD, AUDIO, OTHER = "0000:17:00.0", "0000:17:00.1", "0000:31:00.0"
FIRST_VF = "0000:17:00.4"
WHOLE = "cards: [{mode: passthrough}]"
MIXED = "cards: [{profile: {3-40C: 1, 2-20C: 2}}]"


def profile(name):
    return f"cards: [{{profile: {name}}}]"


def actions(rows):
    return [action for action, _ in itertools.groupby(row["action"] for row in rows)]


def applied(kernel, layout, *options):
    """The actions of a run that succeeds, after which another has nothing to do."""
    status, rows = kernel.layout("apply", layout, *options)
    assert status == 0, rows
    log = list(kernel.log)
    assert kernel.layout("apply", layout, *options) == (0, [])
    assert kernel.log == log
    return actions(rows)


def refusal(kernel, layout, *options):
    log = list(kernel.log)
    status, (row,) = kernel.layout("apply", layout, *options)
    assert (status, row["result"], kernel.log) == (1, "refused", log)
    assert kernel.layout("plan", layout, *options) == (1, [row])
    return row["reason"]


def no_guests(kernel):
    return "--uri", uri(kernel.root.parent)


def test_card_and_audio_are_bound_but_not_their_bridge(kernel, sysfs):
    sysfs.passthrough(CARD, A10, driver="nouveau", audio=True)
    sysfs.function("0000:16:02.0", "8086:347a", 0x060400, "pcieport", group=1)
    status, rows = kernel.layout("plan", WHOLE)
    assert [(row["result"], row["device"]) for row in rows] == [
        ("planned", CARD),
        ("planned", AUDIO),
    ]
    assert (status, kernel.log) == (0, [])

    assert applied(kernel, WHOLE) == ["bind"]

    drivers = list(map(kernel.driver, (CARD, AUDIO, "0000:16:02.0")))
    assert drivers == ["vfio-pci", "vfio-pci", "pcieport"]


def test_xen_takes_cards_with_pciback(kernel, sysfs):
    write(sysfs.root / "hypervisor", type="xen")
    sysfs.passthrough(CARD, M60, driver="nouveau")
    applied(kernel, WHOLE)
    assert kernel.driver(CARD) == "pciback"


def test_cards_that_are_off_or_on_a_variant_driver_stay_as_they_are(kernel, sysfs):
    sysfs.passthrough(CARD, A100, driver="nouveau")
    sysfs.passthrough(OTHER, A100, driver="nvgrace_gpu_vfio_pci")
    assert (
        applied(kernel, f"cards: [{{address: '{CARD}', mode: off}}, {{mode: passthrough}}]") == []
    )


def test_console_is_never_taken_and_holds_up_no_other_card(kernel, sysfs):
    write(sysfs.function(CARD, A10.ids, driver="nouveau"), boot_vga=1)
    assert applied(kernel, "") == []
    assert "host's own console" in refusal(kernel, WHOLE)
    sysfs.passthrough(OTHER, A100, driver="nouveau")
    assert kernel.layout("apply", WHOLE)[0] == 1
    assert [kernel.driver(CARD), kernel.driver(OTHER)] == ["nouveau", "vfio-pci"]


def test_hosts_disk_controller_is_not_taken_along(kernel, sysfs):
    sysfs.passthrough(CARD, A100, driver="nouveau")
    sysfs.function("0000:18:00.0", "144d:a808", 0x010802, "nvme", group=1)
    assert "0000:18:00.0" in refusal(kernel, WHOLE)


def test_hosts_own_function_in_the_cards_slot_is_not_taken_along(kernel, sysfs):
    sysfs.passthrough(CARD, A100, driver="nouveau")
    sysfs.function("0000:17:00.6", "1022:7901", 0x010601, "ahci", group=1)
    assert "0000:17:00.6" in refusal(kernel, WHOLE)


def test_console_in_the_same_slot_is_not_taken_along(kernel, sysfs):
    write(sysfs.function(CARD, A10.ids, driver="nouveau", group=1), boot_vga=1)
    sysfs.function(AUDIO, A10.ids, driver="nouveau", group=1)
    assert CARD in refusal(kernel, f"cards: [{{address: '{AUDIO}', mode: passthrough}}]")


def test_card_is_not_unbound_while_the_iommu_is_off(kernel, sysfs):
    (sysfs.function(CARD, A100.ids, driver="nouveau") / "iommu_group").unlink()
    assert "IOMMU is off" in refusal(kernel, WHOLE)


def test_card_that_a_program_of_the_host_has_open_is_left(kernel, sysfs):
    sysfs.passthrough(CARD, A100, driver="nvidia")
    proc = sysfs.root.parent / "proc"
    write(proc / "driver/nvidia/gpus" / CARD, information="Device Minor: \t 3")
    write(proc / "812", comm="python")
    write(proc / "812/fd")
    (proc / "812/fd/5").symlink_to("/dev/nvidia3")
    assert "in use by process 812 (python)" in refusal(kernel, WHOLE)


def test_mig_is_carved_after_the_vfs_and_again_after_a_reboot(kernel):
    card = kernel.nvidia(CARD, A100.ids, A100_TYPES)
    order = ["enable-mig", "enable-vfs", "carve-mig"]
    assert actions(kernel.layout("plan", MIXED)[1]) == order

    assert applied(kernel, MIXED) == order
    assert sorted(card.instances) == [(9, 4), (14, 0), (14, 2)]

    kernel.reboot()
    assert applied(kernel, MIXED) == order[1:]
    assert sorted(card.instances) == [(9, 4), (14, 0), (14, 2)]


def test_mig_card_is_recarved_then_time_sliced_then_passed_through_and_back(kernel):
    card = kernel.nvidia(CARD, A100.ids, A100_TYPES)
    applied(kernel, MIXED)
    assert applied(kernel, profile("1-10C")) == ["clear-mig", "carve-mig"]
    assert len(card.instances) == 7
    steps = ["clear-mig", "disable-vfs", "disable-mig", "enable-vfs"]
    assert applied(kernel, profile("A100D-10C")) == steps
    assert applied(kernel, WHOLE) == ["disable-vfs", "bind"]
    assert applied(kernel, MIXED) == ["release", "enable-mig", "enable-vfs", "carve-mig"]


@pytest.mark.parametrize(
    ("layout", "reason"),
    [
        (profile("{3-40C: 2, 1-10C: 1}"), "do not fit"),
        (profile("{3-40C: 1, A100D-10C: 1}"), "never both"),
        (profile("{3-40C: 3}"), "holds 2"),
        (profile("9Q"), "no profile '9Q'"),
    ],
)
def test_impossible_layout_is_refused_before_anything_changes(kernel, layout, reason):
    kernel.nvidia(CARD, A100.ids, A100_TYPES)
    assert reason in refusal(kernel, layout)


def test_mig_mode_that_stays_pending_is_a_failure(kernel):
    kernel.nvidia(CARD, A100.ids, A100_TYPES).pending = True
    status, rows = kernel.layout("apply", MIXED)
    assert status == 1 and "pending" in rows[-1]["reason"] and not kernel.vfs(CARD)


def test_vendor_vfio_card_gets_as_many_profiles_as_it_holds(kernel):
    kernel.nvidia(CARD, L40S.ids, L40S_TYPES, vendor_vfio=True)
    assert applied(kernel, profile("12Q")) == ["enable-vfs", "set-profile"]
    assert kernel.types(CARD) == [1153] * 4 + [0] * 8

    assert "only libvirt can tell" in refusal(kernel, profile("24Q"))
    assert applied(kernel, profile("24Q"), *no_guests(kernel)) == ["clear-profile", "set-profile"]
    assert kernel.types(CARD) == [1155] * 2 + [0] * 10


def test_mig_backed_profiles_on_vendor_vfio_are_set_last(kernel):
    kernel.nvidia(CARD, A100.ids, A100_TYPES, vendor_vfio=True)
    order = ["enable-mig", "enable-vfs", "carve-mig", "set-profile"]
    assert applied(kernel, profile("2-20C")) == order
    assert kernel.types(CARD).count(700) == 3


def test_reboot_restores_what_nova_offers_where_no_rule_says(kernel, tmp_path):
    kernel.nvidia(CARD, L40S.ids, L40S_TYPES, vendor_vfio=True)
    spec = '{{"address": "0000:17:01.{}", "resource_class": "CUSTOM_VF_L40S_24Q"}}'
    conf = tmp_path / "nova.conf"
    conf.write_text("[pci]\n" + "".join(f"device_spec = {spec.format(n)}\n" for n in (0, 2)))
    stopped = uri(tmp_path, domain("a", "0000:17:01.2", running=False))

    applied(kernel, "", "--nova-conf", conf, "--uri", stopped)

    assert kernel.types(CARD) == [0, 0, 0, 0, 1155, 0, 1155, 0, 0, 0, 0, 0]


def test_card_with_no_rule_keeps_the_mode_in_which_nova_offers_it(kernel, sysfs, tmp_path):
    conf = tmp_path / "nova.conf"
    sysfs.passthrough(OTHER, T4, driver="nvidia")
    conf.write_text(f"[devices]\nenabled_mdev_types = a\n[mdev_a]\ndevice_addresses = {OTHER}")
    assert "offers no vGPU profile" in refusal(kernel, "", "--nova-conf", conf)

    kernel.nvidia(CARD, A100.ids, A100_TYPES)
    conf.write_text(f'[pci]\ndevice_spec = {{"address": "{CARD}"}}')
    layout = "cards: [{model: T4, mode: off}]"
    assert kernel.layout("plan", layout) == (0, [])
    assert applied(kernel, layout, "--nova-conf", conf) == ["bind"]


def nova_conf(kernel, text):
    path = kernel.root.parent / "nova.conf"
    path.write_text(text)
    return "--nova-conf", path


def test_type_without_addresses_is_restored_too(kernel):
    card = kernel.nvidia(CARD, A100.ids, A100_TYPES)
    applied(kernel, "", *nova_conf(kernel, mdevs("nvidia-700", max_instances=3)))
    assert sorted(card.instances) == [(14, 0), (14, 2), (14, 4)]
    applied(kernel, MIXED)
    assert applied(kernel, "", *nova_conf(kernel, mdevs("nvidia-700"))) == []


def test_vgpu_host_whose_driver_did_not_load_is_not_passed_through(kernel, sysfs):
    sysfs.function(CARD, T4.ids, driver="nouveau")
    conf = nova_conf(kernel, mdevs("nvidia-232"))
    assert "offers no vGPU profile" in refusal(kernel, "", *conf)


def test_card_that_nova_offers_whole_is_taken_from_the_vgpu_driver(kernel, sysfs):
    sysfs.mdev(CARD, T4)
    whole = pci(spec(address=CARD))
    assert kernel.layout("plan", "", *nova_conf(kernel, whole + mdevs("nvidia-232"))) == (0, [])
    assert actions(kernel.layout("plan", "", *nova_conf(kernel, whole))[1]) == ["bind"]


def test_whole_card_is_not_released_unless_libvirt_can_say_that_it_is_idle(kernel):
    kernel.nvidia(CARD, L40S.ids, L40S_TYPES)
    applied(kernel, WHOLE)
    options = nova_conf(kernel, pci(spec(address=CARD)))
    assert "only libvirt can tell" in refusal(kernel, profile("12Q"), *options)
    assert applied(kernel, profile("12Q"), *options, *no_guests(kernel))[0] == "release"


def test_card_that_nova_slices_is_not_bound_unless_libvirt_can_say_that_it_is_idle(kernel):
    kernel.nvidia(CARD, A100.ids, A100_TYPES)
    options = nova_conf(kernel, mdevs("nvidia-692", FIRST_VF))
    assert "only libvirt can tell" in refusal(kernel, WHOLE, *options)
    assert applied(kernel, WHOLE, *options, *no_guests(kernel)) == ["bind"]


def test_xen_guest_shows_in_no_process_so_its_card_is_not_released(kernel, sysfs):
    write(sysfs.root / "hypervisor", type="xen")
    sysfs.passthrough(CARD, M60, driver="pciback")
    assert "only libvirt can tell" in refusal(kernel, profile("2Q"))


@pytest.mark.parametrize("defined", [True, False])
def test_stopped_server_keeps_the_card_of_an_mdev_that_a_reboot_removed(kernel, tmp_path, defined):
    kernel.nvidia(CARD, A100.ids, A100_TYPES)
    kernel.nvidia(OTHER, A100.ids, A100_TYPES)
    mdev = uuid_of("mdev")
    options = ["--uri", uri(tmp_path, domain("a", mdev, running=False))]
    if defined:
        write(tmp_path / "etc/mdevctl.d" / FIRST_VF, **{mdev: "{}"})
    else:
        options += nova_conf(kernel, mdevs("nvidia-692", FIRST_VF))
    assert kernel.layout("apply", WHOLE, *options)[0] == 1
    assert [kernel.driver(CARD), kernel.driver(OTHER)] == ["nvidia", "vfio-pci"]
    layout = f"cards: [{{address: '{OTHER}', mode: off}}, {{mode: vgpu}}]"
    assert applied(kernel, layout, *options) == ["enable-vfs"]


@pytest.mark.parametrize("vendor_vfio", [True, False])
def test_boot_does_not_put_a_stopped_servers_card_into_mig_mode(kernel, tmp_path, vendor_vfio):
    kernel.nvidia(CARD, A100.ids, A100_TYPES, vendor_vfio)
    conf, held = mdevs("nvidia-692", FIRST_VF), uuid_of("mdev")
    if vendor_vfio:
        conf, held = pci(spec(address=FIRST_VF, resource_class="CUSTOM_VF_A100D_10C")), FIRST_VF
    options = *nova_conf(kernel, conf), "--uri", uri(tmp_path, domain("a", held, running=False))
    assert "in use" in refusal(kernel, profile("2-20C"), *options)


def test_mig_is_restored_when_the_driver_lists_its_types_late(kernel, tmp_path, monkeypatch):
    card = kernel.nvidia(CARD, A100.ids, A100_TYPES, vendor_vfio=True)
    listed = slicing.vgpu_types
    monkeypatch.setattr(slicing, "vgpu_types", lambda *a: listed(*a) if kernel.log else [])
    stopped = uri(tmp_path, domain("a", FIRST_VF, running=False))
    conf = nova_conf(kernel, pci(spec(address=FIRST_VF, resource_class="CUSTOM_VF_A100D_2_20C")))
    applied(kernel, "", "--uri", stopped, *conf)
    assert card.mig and kernel.types(CARD)[0] == 700


def test_card_that_a_killed_sriov_manage_left_goes_back_to_its_driver(kernel):
    kernel.nvidia(CARD, L40S.ids, L40S_TYPES)
    (kernel.devices / CARD / "driver").unlink()
    (kernel.devices / CARD / "driver").symlink_to("../../drivers/pci-pf-stub")
    assert applied(kernel, "cards: [{mode: vgpu}]") == ["release", "enable-vfs"]


def test_card_that_nvidia_smi_cannot_read_holds_up_no_other(kernel, sysfs, monkeypatch):
    kernel.nvidia(CARD, A100.ids, A100_TYPES).mig = True
    sysfs.passthrough(OTHER, T4, driver="nouveau")

    def lost(*_):
        raise ToolError("GPU is lost", 15)

    monkeypatch.setattr(slicing, "mig_command", lost)
    status, rows = kernel.layout("apply", "cards: [{model: T4, mode: passthrough}, {mode: vgpu}]")
    assert (status, kernel.driver(OTHER), kernel.vfs(CARD)) == (1, "vfio-pci", [])
    assert "GPU is lost" in rows[-1]["reason"]


def test_driver_that_is_not_loaded_yet_is_waited_for(kernel, sysfs):
    sysfs.function(CARD, T4.ids)
    (card,) = cards_in(sysfs.root)
    driverless, naps = [CardPlan(card, (Step(Action.RELEASE, CARD),))], []
    looks = iter([driverless] * 3 + [[CardPlan(card)]])
    assert [o.result for o in apply.apply(lambda: next(looks), kernel, 5, naps.append)] == ["done"]
    assert apply.apply(lambda: driverless, kernel, 5, naps.append)[-1].result == "failed"
    assert len(naps) == 2 + 5


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("layout", [WHOLE, profile("24Q")])
def test_vf_of_a_server_is_not_taken_from_it(kernel, tmp_path, layout, running):
    kernel.nvidia(CARD, L40S.ids, L40S_TYPES, vendor_vfio=True)
    applied(kernel, profile("12Q"))
    guests = uri(tmp_path, domain("a", FIRST_VF, running=running))
    assert f"in use by server {uuid_of('a')}" in refusal(kernel, layout, "--uri", guests)


def test_card_whose_stopped_server_needs_a_vf_is_not_passed_through_at_boot(kernel, tmp_path):
    kernel.nvidia(CARD, L40S.ids, L40S_TYPES, vendor_vfio=True)
    guests = uri(tmp_path, domain("a", FIRST_VF, running=False))
    assert "in use" in refusal(kernel, WHOLE, "--uri", guests)


def test_stopped_servers_whole_card_is_bound_for_it_and_never_sliced(kernel, tmp_path):
    kernel.nvidia(CARD, L40S.ids, L40S_TYPES)
    guests = "--uri", uri(tmp_path, domain("a", CARD, running=False))
    assert "in use" in refusal(kernel, profile("12Q"), *guests)
    assert applied(kernel, WHOLE, *guests) == ["bind"]
    assert "in use" in refusal(kernel, profile("12Q"), *guests)


def test_only_idle_mdevs_make_way_for_a_new_profile(kernel, sysfs, tmp_path):
    sysfs.mdev(CARD, T4)
    used = add_mdev(sysfs, CARD, "nvidia-232", "used")
    add_mdev(sysfs, CARD, "nvidia-232", "idle")
    assert applied(kernel, profile("8Q")) == []
    guests = uri(tmp_path, domain("a", used, running=False))
    assert applied(kernel, profile("8Q"), "--uri", guests) == ["remove-vgpu"]
    assert [vgpu.uuid for vgpu in cards_in(sysfs.root)[0].vgpus] == [used]


def test_plain_vfs_follow_the_profile(kernel, sysfs):
    write(sysfs.function(CARD, "8086:56c0", 0x038000, "i915"), sriov_totalvfs=8)
    assert applied(kernel, "") == []
    assert applied(kernel, profile("1of4")) == ["enable-vfs"]
    assert applied(kernel, profile("1of2"), *no_guests(kernel)) == ["disable-vfs", "enable-vfs"]
    assert len(kernel.vfs(CARD)) == 2
    assert "at most 8 VFs" in refusal(kernel, profile("1of9"))


@pytest.mark.parametrize("layout", [WHOLE, profile("2-20C")])
def test_a_crash_before_any_change_is_resumed(tmp_path, layout):
    for lives in itertools.count():
        kernel = Kernel(Sysfs(tmp_path / str(lives) / "sys"))
        card = kernel.nvidia(CARD, A100.ids, A100_TYPES, vendor_vfio=True)
        card.mig = layout == WHOLE
        kernel.lives = lives
        try:
            kernel.layout("apply", layout)
        except Crash:
            assert kernel.layout("apply", layout)[0] == 0
        else:
            break
        if layout == WHOLE:
            assert (kernel.driver(CARD), card.mig) == ("vfio-pci", False)
        else:
            assert (len(card.instances), kernel.types(CARD).count(700)) == (3, 3)
    assert lives >= 5


def test_sriov_manage_is_tried_again_while_the_card_is_polled(kernel):
    kernel.nvidia(CARD, L40S.ids, L40S_TYPES)
    step, naps = Step(Action.ENABLE_VFS, CARD, "all"), []
    kernel.busy = 5
    with pytest.raises(ToolError, match="unbindLock"):
        changes.perform(kernel, step, naps.append)
    kernel.busy = 2
    changes.perform(kernel, step, naps.append)
    assert kernel.vfs(CARD) and len(naps) == 6


def test_driver_that_is_starting_is_waited_for_but_not_for_ever(kernel, sysfs):
    sysfs.passthrough(CARD, T4, driver="nvidia")
    assert "offers no vGPU profile" in refusal(kernel, profile("4Q"))
    (card,) = cards_in(sysfs.root)
    early, naps = [CardPlan(card, refusal="not yet", early=True)], []
    looks = iter([early, early, [CardPlan(card)]])
    assert apply.apply(lambda: next(looks), kernel, 5, naps.append) == []
    assert [o.result for o in apply.apply(lambda: early, kernel, 5, naps.append)] == ["refused"]
    assert len(naps) == 2 + 5


def test_card_that_has_left_the_bus_holds_up_no_other(kernel, sysfs):
    sysfs.passthrough(CARD, A100, driver="nouveau")
    layout = f"cards: [{{address: ['{CARD}', '{OTHER}'], mode: passthrough}}]"
    status, _ = kernel.layout("apply", layout)
    assert (status, kernel.driver(CARD)) == (1, "vfio-pci")
    assert f"no card at {OTHER}" in kernel.notes


def test_two_runs_do_not_overlap(kernel):
    descriptor = os.open(kernel.devices, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    with pytest.raises(LayoutError, match="another"):
        kernel.layout("apply", "")
    os.close(descriptor)


def test_other_hypervisors_are_refused(kernel):
    with pytest.raises(UsageError, match="on the KVM or Xen host itself"):
        kernel.layout("apply", "", "--driver", "xenapi")


def test_a_copied_tree_runs_no_program_and_is_never_written_beyond(sysfs, tmp_path):
    tools, outside = Tools(sysfs.root), tmp_path / "outside"
    with pytest.raises(ToolError, match="not this machine's sysfs"):
        tools.run(["touch", str(outside)])
    assert not outside.exists()
    outside.write_text("kept")
    (sysfs.root / "link").symlink_to(outside)
    with pytest.raises(ToolError, match="leads out"):
        tools.write("link", "1")
    assert outside.read_text() == "kept"


def test_a_superchips_gpu_moves_to_its_own_vfio_driver(kernel, sysfs):
    sysfs.function(CARD, "10de:2342", driver="vfio-pci")
    assert applied(kernel, WHOLE) == ["bind"]
    assert kernel.driver(CARD) == "nvgrace_gpu_vfio_pci"
    assert kernel.log[0] == "modprobe nvgrace_gpu_vfio_pci"


@pytest.mark.parametrize("driver", ["i915", "xe"])
def test_intels_console_gets_vfs_that_the_host_leaves_alone(kernel, sysfs, tmp_path, driver):
    card = sysfs.function(CARD, "8086:46a6", 0x030000, driver)
    write(card, boot_vga=1, sriov_totalvfs=7, sriov_drivers_autoprobe=1)
    write(card / "drm/card0")
    write(tmp_path / "proc/812", comm="Xorg")
    write(tmp_path / "proc/812/fd")
    (tmp_path / "proc/812/fd/5").symlink_to("/dev/dri/card0")
    assert applied(kernel, profile("1of2")) == ["enable-vfs"]
    writes = [line.rpartition("/")[2] for line in kernel.log]
    assert writes == ["sriov_drivers_autoprobe < 0", "sriov_numvfs < 2"]
    site = Site(tmp_path, sysfs.root)
    assert site.render(profile("1of2"), "--nova-release", "34") == ""
    kernel.write(f"bus/pci/devices/{CARD}/sriov_numvfs", "0")
    assert applied(kernel, "", "--nova-conf", site.etc / "nova/nova.conf.d") == ["enable-vfs"]
    assert len(kernel.vfs(CARD)) == 2 and kernel.driver(CARD) == driver
