import time

import pytest

from nova_gpu.errors import CloudError
from nova_gpu.model.cloud import Stock
from nova_gpu.model.floors import EVERYONE, HARVEST, Floor, key_of
from tests.scheduler.rig import VGPU, Scheduler, card, gpu_host, request
from tests.scheduler.test_held import HARVEST as TWIN

OWNER = key_of("bio", "id")


def keeping(host, *floors):
    scheduler, now = Scheduler(host), int(time.time())
    made = (Floor(key, now + start, now + end, *rest) for key, start, end, *rest in floors)
    scheduler.floors = {host.uuid: tuple(made)}
    return scheduler


def of(project, specs=VGPU, **flavor):
    spec = request(specs, project_id=project)
    for name, value in {"flavorid": "id", **flavor}.items():
        setattr(spec.flavor, name, value)
    return spec


@pytest.mark.parametrize(
    ("start", "end", "owners", "strangers"), [(-9, 900, 3, 1), (60, 900, 1, 1), (-9, -1, 4, 4)]
)
def test_an_owner_passes_only_during_its_time(start, end, owners, strangers):
    def boots(spec):
        floors = (OWNER, start, end, {}, 3), (EVERYONE, -99, end, {"VGPU": 3})
        return len(keeping(gpu_host("a", card(0)), *floors).create(4, spec))

    assert (boots(of("bio")), boots(of("chem"))) == (owners, strangers)
    assert boots(of("bio", flavorid="other")) == strangers


def test_only_a_harvest_server_that_can_be_parked_borrows():
    floors = (HARVEST, -9, 900), (EVERYONE, -9, 900, {"VGPU": 4})
    scheduler = keeping(gpu_host("a", card(0)), *floors)
    assert scheduler.tries(of("x", TWIN)) == ["a/0"]
    assert scheduler.tries(of("x", TWIN, ephemeral_gb=1)) == []


@pytest.mark.parametrize(("name", "size"), [("MEMORY_MB", "memory_mb"), ("DISK_GB", "root_gb")])
def test_a_server_without_a_gpu_leaves_what_is_reserved(name, size):
    host = gpu_host("a", card(0), stock={name: Stock(10)})
    scheduler = keeping(host, (EVERYONE, -9, 900, {name: 8}))
    assert [len(scheduler.tries(of("x", {}, **{size: amount}))) for amount in (3, 2)] == [0, 1]


def test_a_floor_holds_while_placement_cannot_be_read():
    scheduler = keeping(gpu_host("a", card(0)), (EVERYONE, -9, 900, {"VGPU": 4}))
    assert scheduler.tries(of("x")) == []
    scheduler.failure = CloudError("down")
    assert scheduler.tries(of("x")) == []
