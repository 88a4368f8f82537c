"""`layout apply` and `doctor` on Debian's kernel with an IOMMU. The tests are one story."""

from tests.lab import machines
from tests.lab.guest import hypervisor, product, system
from tests.lab.machines import AUDIO, CARD, MDEV_CARD, SRIOV_CARD

MACHINE = machines.KVM
WHOLE = f"cards:\n- {{address: '{CARD}', mode: passthrough}}\n"
UUID = "0c1f6f0e-6d55-4a53-9d5b-3f6c2f1d7a01"


def apply(guest, layout, *options):
    status, rows = guest.call(product.attempt, "layout", "apply", *options, layout=layout)
    return status, [(row["result"], row["action"], row["device"]) for row in rows], rows


def drivers(guest):
    return [guest.call(system.driver_of, address) for address in (CARD, AUDIO)]


def doctor(guest):
    conf = f'[pci]\ndevice_spec = {{"address": "{CARD}"}}\n'
    status, rows = guest.call(product.attempt, "doctor", "--sysfs-root", "/sys", nova_conf=conf)
    return status, [row["code"] for row in rows if row["severity"] != "info"]


def test_card_and_companion_go_to_vfio_and_a_second_run_changes_nothing(booted):
    booted.call(system.run, "modprobe", "snd_hda_intel")
    assert drivers(booted) == [None, "snd_hda_intel"]
    assert doctor(booted) == (1, ["group-member-wrong-driver"])

    status, steps, _ = apply(booted, WHOLE)

    assert (status, steps) == (0, [("done", "bind", CARD), ("done", "bind", AUDIO)])
    assert drivers(booted) == ["vfio-pci", "vfio-pci"]
    before = booted.call(system.events)
    assert apply(booted, WHOLE)[:2] == (0, [])
    assert booted.call(system.events) == before
    assert doctor(booted) == (0, [])


def test_run_that_died_between_unbinding_and_binding_is_resumed(booted):
    booted.call(system.bind, CARD, "vfio-pci")
    booted.call(system.bind, AUDIO, None)

    assert apply(booted, WHOLE)[:2] == (0, [("done", "bind", AUDIO)])
    assert drivers(booted) == ["vfio-pci", "vfio-pci"]


def test_card_in_use_is_left_alone_until_its_guest_is_gone(booted):
    booted.call(system.run, "modprobe", "-a", "labgpu", "vfio-pci")
    booted.call(system.bind, MDEV_CARD, "labgpu")
    booted.call(system.create_mdev, MDEV_CARD, "labgpu-1", UUID)
    booted.call(hypervisor.define_domain, "sliced", mdevs=[UUID])
    layout = f"cards:\n- {{address: '{MDEV_CARD}', mode: passthrough}}\n- mode: off\n"
    declared = ("--extra-card", machines.MDEV_CARD_IDS)

    status, _, (row,) = apply(booted, layout, *declared)
    assert status == 1 and "in use by domain sliced" in row["reason"]

    booted.call(hypervisor.start_domain, "sliced")
    status, _, (row,) = apply(booted, layout, *declared, "--driver", "sysfs")
    assert status == 1 and "in use by process" in row["reason"]
    assert booted.call(system.driver_of, MDEV_CARD) == "labgpu"

    booted.call(hypervisor.remove_domains)
    steps = [("done", "remove-vgpu", MDEV_CARD), ("done", "bind", MDEV_CARD)]
    assert apply(booted, layout, *declared)[:2] == (0, steps)
    assert booted.call(system.driver_of, MDEV_CARD) == "vfio-pci"


def test_vfs_are_removed_before_their_card_is_passed_through(booted):
    booted.call(system.run, "modprobe", "labgpu")
    booted.call(system.bind, SRIOV_CARD, "labgpu")
    booted.call(system.enable_vfs, SRIOV_CARD, 2)
    layout = f"cards:\n- {{address: '{SRIOV_CARD}', mode: passthrough}}\n- mode: off\n"

    status, steps, _ = apply(booted, layout, "--extra-card", machines.SRIOV_CARD_IDS)

    assert (status, [action for _, action, _ in steps]) == (0, ["disable-vfs", "bind"])
    assert booted.call(system.attribute, SRIOV_CARD, "sriov_numvfs") == "0"
    assert booted.call(system.driver_of, SRIOV_CARD) == "vfio-pci"
