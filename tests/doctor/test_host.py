"""Faults of a host's hardware, and of its settings against it."""

import re
import shutil

import pytest

from nova_gpu.demo import hosts
from nova_gpu.demo.sysfs import A10, A100, L40S, T4, Sysfs, write
from nova_gpu.layout import dropins, settings
from nova_gpu.layout.novaconf import SchedulerSettings
from nova_gpu.layout.planning import plan_host
from nova_gpu.model.layout import Layout
from nova_gpu.model.release import NovaTarget
from tests.apply.kernel import A100_TYPES, Kernel
from tests.doctor.rig import alias, mdevs, pci, spec
from tests.fakes.domains import add_mdev, domain, uri
from tests.support import shared

CARD, AUDIO, OTHER = "0000:17:00.0", "0000:17:00.1", "0000:31:00.0"
VFS = [f"0000:17:{n // 8:02x}.{n % 8}" for n in range(4, 20)]
WHOLE = pci(spec(A100.ids), alias(A100.ids, device_type="type-PCI"))


def device(sysfs, address=CARD):
    return sysfs.root / "bus/pci/devices" / address


def with_bars(sysfs, address, gib):
    sizes = (16 << 20, gib << 30, 32 << 20)
    write(device(sysfs, address), resource="\n".join(f"{s:#x} {2 * s - 1:#x} 0x0" for s in sizes))


def rendered(host, etc):
    found = host.discover()
    plan = plan_host(host.layout, found.cards, host.name, NovaTarget.newest_for(found.hypervisor))
    files = {
        **settings.compute_files(plan, host.name),
        **settings.controller_files(host.layout, plan, SchedulerSettings()),
        **settings.placement_files(Layout()),
    }
    for change in dropins.compare(files, etc):
        dropins.write(change)
    return etc / "nova", etc / "placement"


def test_rendered_settings_are_clean_on_every_kind_of_host(doctor, tmp_path):
    for host in hosts.standard_hosts(tmp_path)[:4]:
        assert doctor(*rendered(host, tmp_path / "etc" / host.name), sysfs=host.root) == []


def test_real_a2_host(doctor, a2_root, tmp_path):
    host = hosts.SimulatedHost("a2", "", a2_root)
    assert doctor(*rendered(host, tmp_path), sysfs=a2_root) == []
    assert doctor(sysfs=a2_root) == []
    assert doctor(mdevs("nvidia-746", "0000:08:02.0", "0000:08:00.5"), sysfs=a2_root) == []
    assert doctor(mdevs("nvidia-746", max_instances=2), sysfs=a2_root) == []
    assert doctor(mdevs("nvidia-746"), sysfs=a2_root) == ["error slots-overstated"]
    assert "14 slots" in doctor.said
    first_four = [f"0000:08:00.{n}" for n in range(4, 8)]
    assert doctor(mdevs("nvidia-746", *first_four), sysfs=a2_root) == ["error slots-overstated"]
    found = doctor(mdevs("nvidia-747"), sysfs=a2_root)
    assert found == ["warning profile-no-room", "warning slots-overstated"]


@pytest.mark.parametrize(
    "line",
    [
        spec(A100.ids.upper()),
        spec(address="*:17:*.*"),
        spec(address="17:00.0"),
        spec(address={"bus": "1[0-7]", "function": "0"}),
        spec(vendor_id="10de"),
        'passthrough_whitelist = [{"vendor_id": "10de",\n   "product_id": "20b5"},\n'
        '   {"devname": "eth2", "physical_network": "physnet1"}]',
        f"{spec(T4.ids)}\n{spec(A100.ids)}\n{alias(T4.ids, 't4')}\n{spec('8086:154c')}",
    ],
)
def test_hand_written_passthrough_is_clean(doctor, sysfs, line):
    sysfs.passthrough(CARD, A100, audio=True)
    sysfs.function("0000:16:02.0", "8086:347a", 0x060400, "pcieport", group=1)
    assert doctor(pci(line, alias(A100.ids)), sysfs=sysfs.root) == []
    assert "card-not-offered" not in doctor.infos


def test_operators_own_files(doctor, sysfs, tmp_path):
    folder = shared("captures/nova-conf")
    sysfs.function(CARD, "10de:1db4", driver="vfio-pci")
    template, api = folder / "stackhpc-snippet-2.txt", folder / "stackhpc-snippet-3.txt"
    assert doctor(template) == ["error config-unreadable"] and "template" in doctor.said
    compute = "".join(line for line in template.read_text().splitlines(True) if "{%" not in line)
    for files in ([compute], [api], [api, compute]):
        assert doctor(*files, sysfs=sysfs.root) == doctor(*files) == []
    kernel = Kernel(sysfs)
    for address in ("0000:21:00.0", "0000:81:00.0"):
        kernel.nvidia(address, A100.ids, A100_TYPES)
    mig = folder / "stackhpc-mig.conf"
    assert set(doctor(mig, sysfs=sysfs.root)) == {"error address-missing"}
    assert kernel.layout("apply", "", "--nova-conf", mig)[0] == 0
    assert doctor(mig, sysfs=sysfs.root) == []


def test_one_file_serves_a_vgpu_host_and_a_passthrough_host(doctor, tmp_path):
    sliced, whole = Sysfs(tmp_path / "a"), Sysfs(tmp_path / "b")
    sliced.mdev(OTHER, T4)
    whole.passthrough(CARD, A100)
    text = WHOLE + spec(address="0000:5e:00.*", physical_network=None) + "\n" + mdevs("nvidia-232")
    assert doctor(text, sysfs=sliced.root) == doctor(text, sysfs=whole.root) == []
    assert doctor(pci(alias(A100.ids)) + mdevs("nvidia-232"), sysfs=sliced.root) == []


def test_limit_below_a_card_without_vfs_withdraws_it(doctor, sysfs):
    sysfs.mdev(OTHER, T4)
    assert doctor(mdevs("nvidia-232", max_instances=4), sysfs=sysfs.root) == []
    assert doctor(mdevs("nvidia-232", max_instances=3), sysfs=sysfs.root) == [
        "error option-invalid"
    ]


def test_type_whose_name_is_too_long_for_a_file(doctor, sysfs):
    sysfs.mdev(OTHER, T4)
    write(sysfs.root / "devices/virtual/mtty/mtty/mdev_supported_types")
    assert doctor(mdevs("x" * 300), sysfs=sysfs.root) == ["error profile-missing"]
    assert doctor(mdevs("x", "a_" + "b" * 300), sysfs=sysfs.root) == ["error address-missing"]


def test_defined_mdev_that_nova_compute_could_not_start(doctor, sysfs):
    kernel = Kernel(sysfs)
    sysfs.mdev(CARD, T4)
    kernel.define(CARD, "nvidia-232", "fits")
    assert doctor(mdevs("nvidia-232"), sysfs=sysfs.root) == []
    stuck = [kernel.define(CARD, "nvidia-9", "a"), kernel.define("0000:99:00.4", "nvidia-232", "b")]
    assert doctor(mdevs("nvidia-232"), sysfs=sysfs.root) == ["error mdev-cannot-start"]
    assert all(uuid in doctor.said for uuid in stuck)


def test_iommu_off(doctor, sysfs):
    sysfs.passthrough(CARD, A100)
    sysfs.mdev(OTHER, T4)
    shutil.rmtree(sysfs.root / "kernel")
    for address in (CARD, OTHER):
        (device(sysfs, address) / "iommu_group").unlink()
    assert doctor(WHOLE, sysfs=sysfs.root) == doctor(sysfs=sysfs.root) == ["error iommu-off"]
    assert doctor(mdevs("nvidia-232"), sysfs=sysfs.root) == []
    write(sysfs.root / "hypervisor", type="xen")
    assert doctor(WHOLE.replace("device_spec", "passthrough_whitelist"), sysfs=sysfs.root) == []


def test_group_member_on_a_host_driver(doctor, sysfs):
    sysfs.passthrough(CARD, A100)
    sysfs.function(AUDIO, "10de:1aef", 0x040300, "snd_hda_intel", group=1)
    assert doctor(sysfs=sysfs.root) == ["error group-member-wrong-driver"]
    assert doctor(WHOLE, sysfs=sysfs.root) == ["error group-member-wrong-driver"]
    assert AUDIO in doctor.said and "snd_hda_intel" in doctor.said
    both = pci(spec(vendor_id="10de"), alias(A100.ids), alias("10de:1aef", "audio"))
    assert doctor(both, sysfs=sysfs.root) == []


def test_card_on_a_host_driver(doctor, sysfs):
    sysfs.passthrough(CARD, A100, driver="nouveau")
    assert doctor(WHOLE, sysfs=sysfs.root) == ["warning card-wrong-driver"]
    assert doctor(pci(spec(A100.ids, managed="no")), sysfs=sysfs.root) == [
        "error card-wrong-driver"
    ]


def test_two_cards_in_one_group(doctor, sysfs):
    for address in (CARD, OTHER):
        sysfs.function(address, A100.ids, driver="vfio-pci", group=7)
    assert doctor(WHOLE, sysfs=sysfs.root) == ["warning group-shared"]


def test_unreadable_device_is_not_called_missing(doctor, sysfs):
    write(sysfs.function(CARD, A100.ids), device="")
    assert doctor(pci(spec(address=CARD)), sysfs=sysfs.root) == ["warning device-unreadable"]


def test_card_left_out_and_alias_left_out_are_only_notes(doctor, sysfs):
    sysfs.passthrough(CARD, A100)
    sysfs.passthrough(OTHER, A100)
    assert doctor(pci(spec(address=CARD)), sysfs=sysfs.root) == []
    assert sorted(doctor.infos) == ["alias-missing", "card-not-offered"]


def test_whole_and_sliced(doctor, sysfs):
    sysfs.mdev(OTHER, T4)
    sysfs.vendor_vfio(CARD, L40S, vfs=4, profile_gb=12)
    both = ["error whole-and-sliced"]
    assert doctor(pci(spec(T4.ids)) + mdevs("nvidia-232"), sysfs=sysfs.root) == both
    by_ids = pci(spec(L40S.ids, managed="no"), alias(L40S.ids, device_type="type-VF"))
    assert doctor(by_ids, sysfs=sysfs.root) == []
    assert doctor(by_ids + "report_in_placement = true", sysfs=sysfs.root) == both
    assert doctor(by_ids + alias(L40S.ids, "pf", device_type="type-PF"), sysfs=sysfs.root) == both
    add_mdev(sysfs, OTHER, "nvidia-232")
    assert doctor(pci(spec(T4.ids)), sysfs=sysfs.root) == both


def test_more_slots_than_the_card_holds(doctor, sysfs):
    sysfs.sriov_mdev(CARD, A10, vfs=16)
    for conf, wrong in (
        (mdevs("nvidia-593"), True),
        (mdevs("nvidia-593", max_instances=6), False),
        (mdevs("nvidia-593", max_instances=7), True),
        (mdevs("nvidia-593", *VFS[:6]), False),
        (mdevs("nvidia-593", *VFS[:7]), True),
        (mdevs("nvidia-593", *VFS[:6]).replace("_mdev", "_vgpu").replace("[mdev", "[vgpu"), False),
    ):
        assert doctor(conf, sysfs=sysfs.root) == ["error slots-overstated"] * wrong
    two = mdevs("nvidia-593", *VFS[:4]) + mdevs("nvidia-596", *VFS[4:6])
    two = re.sub("types = .*", "types = nvidia-593, nvidia-596", two)
    assert doctor(two, sysfs=sysfs.root) == ["error slots-overstated"]
    assert "together" in doctor.said


def test_vendor_vfio_faults(doctor, sysfs):
    sysfs.vendor_vfio(CARD, L40S, vfs=8, profile_gb=12)

    def check(addresses, **tags):
        lines = (spec(address=address, **{"managed": "no", **tags}) for address in addresses)
        return doctor(pci(*lines), sysfs=sysfs.root)

    assert check(VFS[:4], resource_class="CUSTOM_VF_L40S_12Q") == []
    assert check(VFS[:5]) == ["error slots-overstated"]
    assert check(VFS[:4], managed="yes") == ["error vf-managed"]
    assert check(VFS[:4], resource_class="CUSTOM_VF_L40S_24Q") == ["error profile-differs"]
    classes = (spec(address=a, managed="no", resource_class=c) for a, c in zip(VFS, "ab"))
    conf = pci(*classes, "report_in_placement = true")
    assert doctor(conf, sysfs=sysfs.root) == ["error option-invalid"]
    assert doctor(mdevs("nvidia-1153", VFS[0]), sysfs=sysfs.root) == ["error profile-missing"]
    assert "no mdevs" in doctor.said


@pytest.mark.parametrize(
    ("conf", "found", "words"),
    [
        (mdevs("nvidia-999"), "error profile-missing", "nvidia-593 (NVIDIA A10-4Q)"),
        (mdevs("nvidia-999", VFS[0]), "error profile-missing", VFS[0]),
        (mdevs("nvidia-593", CARD), "error profile-missing", "name the card's VFs"),
        (mdevs("nvidia-593", "0000:99:00.4"), "error address-missing", "0000:99:00.4"),
        (mdevs("mtty-1", "mtty_mtty"), "error address-missing", "mtty_mtty"),
        (pci(spec(address="0000:99:00.0")), "error address-missing", "0000:99:00.0"),
        (pci(spec(T4.ids, address=CARD)), "error spec-matches-nothing", A10.ids),
        (pci(spec(T4.ids)), "warning spec-matches-nothing", T4.ids),
    ],
)
def test_what_does_not_exist(doctor, sysfs, conf, found, words):
    sysfs.sriov_mdev(CARD, A10, vfs=4)
    assert doctor(conf, sysfs=sysfs.root) == [found]
    assert words in doctor.said


def test_kernels_sample_mdev_driver_is_clean(doctor, sysfs):
    write(
        sysfs.root / "devices/virtual/mtty/mtty/mdev_supported_types/mtty-1", available_instances=24
    )
    for options in ((), ("--extra-card", "4348:3253")):
        assert doctor(mdevs("mtty-1", "mtty_mtty"), sysfs=sysfs.root, options=options) == []


def test_bars_against_the_default_address_width(doctor, sysfs, tmp_path):
    cards = [f"0000:{bus}:00.0" for bus in range(17, 21)]
    for address in cards:
        sysfs.passthrough(address, A100)
        with_bars(sysfs, address, 128)

    def guest(count, ram_gb, cpu=""):
        guests = uri(tmp_path, domain("a", *cards[:count], ram_gb=ram_gb, cpu=cpu))
        return doctor(WHOLE, sysfs=sysfs.root, options=["--uri", guests])

    # What an operator saw: three cards beside 256 GiB, two beside 512 and one beside 768.
    for count, ram_gb in ((3, 256), (2, 512), (1, 768)):
        assert guest(count, ram_gb) == []
        assert guest(count + 1, ram_gb) == ["warning bars-too-large"]
    assert guest(4, 768, "<cpu mode='host-passthrough'/>") == []
    assert guest(4, 768, "<cpu><maxphysaddr mode='emulate' bits='42'/></cpu>") == []
    assert doctor.infos == ["bars-too-large"] and "at most 3" in doctor.said


def test_guest_whose_device_is_gone_or_no_longer_offered(doctor, sysfs, tmp_path):
    sysfs.passthrough(CARD, A100)
    sysfs.mdev(OTHER, T4)
    mdev = add_mdev(sysfs, OTHER, "nvidia-232")
    conf = WHOLE + mdevs("nvidia-232")

    def check(conf, *guests):
        return doctor(conf, sysfs=sysfs.root, options=["--uri", uri(tmp_path, *guests)])

    assert check(conf, domain("a", CARD), domain("b", mdev)) == []
    assert check(conf, domain("a", "0000:99:00.0")) == ["error guest-device-missing"]
    lost = domain("a", mdev[:-1] + "0", running=False)
    assert check(conf, lost) == ["warning guest-device-missing"]
    assert check(mdevs("nvidia-232"), domain("a", CARD)) == ["error guest-device-not-offered"]
    assert check(WHOLE, domain("b", mdev)) == ["error guest-device-not-offered"]
    assert check(WHOLE, domain("b", mdev, nova=False)) == []


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({"reset_method": "flr bus"}, []),
        ({"reset": ""}, []),
        ({"reset_method": "", "reset": ""}, ["warning card-not-reset"]),
        ({}, ["warning card-not-reset"]),
    ],
)
def test_a_card_that_cannot_be_reset(doctor, sysfs, files, found):
    sysfs.passthrough(CARD, A100)
    write(device(sysfs), **files)
    write(sysfs.function(OTHER, "8086:1572", 0x020000), reset_method="flr")
    assert doctor(WHOLE, sysfs=sysfs.root) == doctor(sysfs=sysfs.root) == found


@pytest.mark.parametrize("driver", ["vfio-pci", "nvgrace_gpu_vfio_pci"])
def test_a_superchips_gpu_needs_its_own_driver(doctor, sysfs, driver):
    sysfs.function(CARD, "10de:2941", driver=driver)
    conf = pci(spec("10de:2941"), alias("10de:2941", device_type="type-PCI"))
    assert doctor(conf, sysfs=sysfs.root) == ["error card-wrong-driver"] * (driver == "vfio-pci")


def test_builds_that_could_take_the_same_mdev(doctor, sysfs):
    sysfs.mdev(OTHER, T4)
    assert doctor(mdevs("nvidia-232"), sysfs=sysfs.root) == []
    assert doctor.infos == ["mdev-build-race"]
    for text in (mdevs("nvidia-234"), mdevs("nvidia-232") + "[DEFAULT]\nmax_concurrent_builds = 1"):
        assert doctor(text, sysfs=sysfs.root) == doctor.infos == []


def test_an_apus_usb_controller_stays_with_the_host(doctor, sysfs):
    sysfs.function("0000:06:00.0", "1002:1638", 0x030000, "vfio-pci", group=4)
    sysfs.function("0000:06:00.3", "1022:1639", 0x0C0330, "xhci_hcd", group=4)
    assert doctor(sysfs=sysfs.root) == ["error group-member-wrong-driver"]
    assert "layout apply" not in doctor.said
