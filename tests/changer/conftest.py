import pytest

from nova_gpu.placement import client
from tests.changer.memory_placement import MemoryPlacement
from tests.changer.rig import Rig


@pytest.fixture
def rig(request, sysfs, newest_nova, monkeypatch):
    if getattr(request, "param", None) == "real Placement":
        return Rig(sysfs, request.getfixturevalue("placement"))
    placement = MemoryPlacement()
    monkeypatch.setattr(client, "from_conf", lambda _: placement.client)
    return Rig(sysfs, placement)
