"""A card is emptied and changed on real Nova and Placement, with the real broker and changers."""

import pytest

from nova_gpu.clients.broker import BrokerClient
from nova_gpu.demo import displays
from nova_gpu.demo.cloud import IMAGE
from tests import desktop_cloud
from tests.support import missing

pytestmark = pytest.mark.slow

DROPINS = {"nova-gpu": "[gpu_harvest]\ninterval = 1\n"}


def test_the_last_desktop_is_moved_live_and_a_job_gets_its_card(tmp_path):
    if displays.missing():
        missing(", ".join(displays.missing()))
    with desktop_cloud.running(tmp_path, 1, DROPINS, hosts=2, shapes=("2Q", "16Q")) as cloud:
        broker = BrokerClient(cloud.sign_in("demo"))
        services = cloud.admin.nova.services

        def desktops():
            return broker.call("GET", "desktops")["desktops"]

        def hosts():
            servers = (cloud.admin.nova.servers.get(each["server_id"]) for each in desktops())
            return sorted(getattr(server, "OS-EXT-SRV-ATTR:host") for server in servers)

        cloud.open_pool("lab", spares=0, per_user=2)
        for other in services.list(binary="nova-compute"):
            services.disable(other.id)
            broker.call("POST", "desktops", body={"pool": "lab"})
            cloud.until(lambda: {each["state"] for each in desktops()} == {"ready"})
            services.enable(other.id)
        assert hosts() == ["vdi-1", "vdi-2"]

        order = {"name": "job", "flavor": "vgpu.t4-16q.harvest", "image": IMAGE}
        broker.call("POST", "harvest", "jobs", body=order)
        cloud.until(lambda: broker.call("GET", "harvest", "jobs")["jobs"][0]["state"] == "running")
        assert len(set(hosts())) == 1
        assert [each["state"] for each in desktops()] == ["ready"] * 2
        moves = cloud.service("nova", "GET", "/os-migrations")["migrations"]
        assert [each["status"] for each in moves] == ["completed"]
