import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nova_gpu.clients.cloud import explained
from nova_gpu.demo import cloud as embedded_cloud
from nova_gpu.demo.hosts import SimulatedHost
from nova_gpu.demo.sysfs import A100, T4, Sysfs
from tests.functional import manual_broker


class Rig:
    """The embedded cloud: two hosts with two T4 of four slots each, and two with two A100."""

    def __init__(self, embedded):
        self.embedded = embedded
        self.admin = embedded.connect()
        self.nova = self.admin.nova
        self.image = self.nova.glance.find_image(embedded_cloud.IMAGE).id

    def run(self, *arguments, cloud="nova-gpu-admin", program="nova-gpu"):
        environment = {key: value for key, value in os.environ.items() if not key.startswith("OS_")}
        environment["OS_CLIENT_CONFIG_FILE"] = str(self.embedded.site.clouds_file)
        command = [Path(sys.executable).with_name(program), "--os-cloud", cloud, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)

    def json(self, *arguments, **options):
        done = self.run(*arguments, "-f", "json", **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def flavor(self, name):
        return next(flavor for flavor in self.admin.flavors() if flavor.name == name)

    def create(self, flavor, name="test", **options):
        return self.nova.servers.create(
            name, self.image, self.flavor(flavor), nics="none", **options
        )

    def boot(self, flavor, **options):
        return self.settled(self.create(flavor, **options))

    def settled(self, server, status="ACTIVE"):
        def is_settled():
            server.get()
            idle = getattr(server, "OS-EXT-STS:task_state") is None
            # Nova records the fault a moment after the status.
            has_failed = server.status == "ERROR" and "fault" in server.to_dict()
            return idle and (has_failed or server.status == status != "ERROR")

        self.until(is_settled)
        assert server.status == status, getattr(server, "fault", None)
        return server

    def until(self, condition):
        deadline = time.monotonic() + 180
        while not condition():
            assert time.monotonic() < deadline, self.embedded.processes.tail("nova")
            time.sleep(0.2)

    def servers(self):
        return self.nova.servers.list(search_opts={"all_tenants": True})

    def place(self, server):
        """The host and the cards that the hypervisor gave it."""
        record = json.loads(self.embedded.site.guest_file(server.id).read_text())
        return (record["host"], *record["cards"])

    def clear(self):
        for server in self.servers():
            server.delete()
        self.until(lambda: not self.servers())


@pytest.fixture(scope="package")
def shared_rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloud")
    hosts = []
    for name in ("t4-a", "t4-b", "a100-a", "a100-b"):
        sysfs = Sysfs(folder / name)
        for address in ("0000:17:00.0", "0000:31:00.0"):
            sysfs.mdev(address, T4) if name.startswith("t4") else sysfs.passthrough(address, A100)
        hosts.append(SimulatedHost(name, "", sysfs.root))
    with embedded_cloud.running(folder, hosts) as embedded, explained():
        rig = Rig(embedded)
        rig.first_sync = rig.json("flavor", "sync", "--public")
        yield rig


@pytest.fixture
def rig(shared_rig):
    yield shared_rig
    shared_rig.clear()


@pytest.fixture
def manual(rig, tmp_path):
    with manual_broker.running(rig, tmp_path) as running:
        yield running
