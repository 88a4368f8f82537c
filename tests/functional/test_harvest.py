"""Harvesting in the embedded cloud: real Keystone trusts, Nova, Placement, filter and broker."""

import time

import pytest

from nova_gpu.clients.broker import BrokerClient
from nova_gpu.demo import displays
from nova_gpu.demo.cloud import IMAGE
from nova_gpu.errors import ApiError
from nova_gpu.model.times import timestamp
from nova_gpu.operations import flavor_sync
from nova_gpu.placement.snapshot import SnapshotReader
from nova_gpu.planner.jobs import DONE_AT_KEY, PARK_AT_KEY
from tests import desktop_cloud
from tests.support import missing

FLAVOR = "vgpu.t4-8q"
TWIN = f"{FLAVOR}.harvest"
DROPINS = {"nova-gpu": "[gpu_harvest]\nmin_run_minutes = 0\ninterval = 1\nnotice = 1\n"}


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    if displays.missing():
        missing(", ".join(displays.missing()))
    with desktop_cloud.running(tmp_path_factory.mktemp("cloud"), 1, DROPINS, "8Q") as running:
        yield running


def test_a_desktop_takes_a_slot_back_and_returns_it(cloud):
    member = cloud.sign_in("demo")
    broker, nova = BrokerClient(member), member.nova

    def states():
        return {job["name"]: job["state"] for job in broker.call("GET", "harvest", "jobs")["jobs"]}

    def boot_plainly(name):
        image = nova.glance.find_image(IMAGE)
        server = nova.servers.create(name, image, flavor_sync.flavor_id(TWIN), nics="none")
        cloud.until(lambda: server.get() or server.status != "BUILD")
        return server

    def holds():
        return SnapshotReader(cloud.admin.placement).read().holds

    plain = boot_plainly("plain")
    with pytest.raises(ApiError, match="gpu:priority=harvest"):
        broker.call("POST", "harvest", "jobs", body={"name": "x", "flavor": FLAVOR, "image": IMAGE})
    order = {"name": "job", "flavor": TWIN, "image": IMAGE, "count": 2}
    second = broker.call("POST", "harvest", "jobs", body=order)["jobs"][1]
    cloud.until(lambda: states() == {"plain": "running", "job-1": "running", "job-2": "queued"})
    locked = nova.servers.find(name="job-1")
    assert (locked.user_id, locked.tenant_id) == (plain.user_id, plain.tenant_id)
    broker.call("DELETE", "harvest", "jobs", second["id"])
    cloud.until(lambda: not cloud.service("keystone", "GET", "/OS-TRUST/trusts")["trusts"])
    # The older would be parked first, but is nearly done. A lock does not save the other.
    locked.lock()
    nova.servers.set_meta(plain, {DONE_AT_KEY: timestamp(time.time() + 800)})

    cloud.open_pool("lab", flavor=FLAVOR, spares=0)
    # The pool cannot boot meanwhile, which keeps the freed slot open to a racer for long.
    quotas, project = cloud.admin.nova.quotas, cloud.pool("lab")["settings"]["project"]
    quotas.update(project, instances=0)
    desktop = broker.call("POST", "desktops", body={"pool": "lab"})["desktop"]["id"]
    cloud.until(lambda: states()["job-1"] != "running")
    assert [hold.amounts["CUSTOM_VGPU_T4_8Q"] for hold in holds().values()] == [1]
    deadline = time.monotonic() + 300
    while states()["job-1"] != "parked":
        assert boot_plainly("racer").status == "ERROR" and time.monotonic() < deadline
    assert boot_plainly("racer").status == "ERROR"
    assert "held-for-desktops" in (cloud.site.folder / "logs/nova.log").read_text()
    assert PARK_AT_KEY in nova.servers.get(locked).metadata

    quotas.update(project, instances=-1)
    cloud.until(lambda: broker.call("GET", "desktops", desktop)["desktop"]["state"] == "ready")
    assert states() == {"plain": "running", "job-1": "parked"}
    broker.call("DELETE", "desktops", desktop)
    cloud.until(lambda: locked.get() or (locked.status, locked.metadata) == ("ACTIVE", {}))
    assert holds() == {}

    plain.shelve()
    cloud.until(lambda: cloud.operator.call("GET", "harvest")["harvest"]["rule"][0]["free"] == 1)
    cloud.until(lambda: states() == {"plain": "shelved", "job-1": "running"})
    used = {row["priority"] for row in broker.call("GET", "usage")["usages"] if row["gpu_hours"]}
    assert "harvest" in used
