"""Cards that neither a rule nor nova.conf names."""

import pytest

from nova_gpu.demo.sysfs import A10, A100, T4
from tests.apply.kernel import A100_TYPES
from tests.apply.test_apply import CARD, OTHER, applied, no_guests, nova_conf
from tests.doctor.rig import mdevs, pci, spec

INSTANCES = [(9, 4), (14, 0), (14, 2)]


@pytest.mark.parametrize("vgpu_driver", [False, True])
@pytest.mark.parametrize(
    ("layout", "settings"),
    [
        ("", ""),
        ("cards: [{host: gpu-2, mode: passthrough}, {model: T4, profile: 4Q}]", ""),
        ("", pci(spec("8086:1572"), spec(T4.ids))),
        ("", mdevs("nvidia-232")),
    ],
    ids=["nothing", "rules for others", "specs for others", "the type of another model"],
)
def test_carved_card_of_the_hosts_own_is_left_alone(kernel, vgpu_driver, layout, settings):
    card = kernel.nvidia(CARD, A100.ids, A100_TYPES)
    card.mig, card.instances = True, list(INSTANCES)
    if not vgpu_driver:
        (kernel.root / "module/nvidia_vgpu_vfio").rmdir()
        card.lists_types = False

    status, rows = kernel.layout("apply", layout, *nova_conf(kernel, settings), *no_guests(kernel))

    assert (card.instances, kernel.driver(CARD), kernel.log) == (INSTANCES, "nvidia", [])
    assert (status, rows) == (0, [])
    assert f"{CARD} (A100 PCIe 80GB) is left alone" in kernel.notes


def test_only_the_card_that_nova_conf_names_is_bound(kernel, sysfs):
    sysfs.passthrough(CARD, A10, driver="nouveau")
    sysfs.passthrough(OTHER, A10, driver="nouveau")
    assert applied(kernel, "", *nova_conf(kernel, pci(spec(address=OTHER)))) == ["bind"]
    assert [kernel.driver(CARD), kernel.driver(OTHER)] == ["nouveau", "vfio-pci"]
