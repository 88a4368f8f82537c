from types import SimpleNamespace

from nova_gpu.hardware import slicing
from nova_gpu.layout import mig
from nova_gpu.model.change import MigInstance
from tests.support import shared


def real_h100():
    answers = {
        "-lgi": shared("captures/nvidia-mig/mig-lgi-h100nvl.txt").read_text(),
        "-lgipp": shared("captures/nvidia-mig/mig-lgipp-h100.txt").read_text(),
    }
    tools = SimpleNamespace(run=lambda command: answers.get(command[-1], "Enabled\n"))
    return slicing.mig_state(tools, "0000:17:00.0")


def test_real_listings_are_read():
    state = real_h100()
    assert state.instances == (MigInstance(9, 0, 4), MigInstance(9, 4, 4))
    assert len(state.placements) == 25 and MigInstance(0, 0, 8) in state.placements


def test_instances_are_placed_so_that_all_fit():
    allowed = real_h100().placements
    assert [each.start for each in mig.place([9, 14, 14], allowed)] == [4, 0, 2]
    assert len(mig.place([19] * 7, allowed)) == 7
    assert mig.place([19] * 8, allowed) is None
    assert mig.place([14, 14], allowed, kept=[MigInstance(9, 0, 4)]) is None
