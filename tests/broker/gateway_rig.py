"""The real gateway and real guacd, in front of a display that the test provides."""

import asyncio
import contextlib
import dataclasses
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from nova_gpu.broker import server
from nova_gpu.broker.db.tables import Server, Stage
from nova_gpu.broker.gateway import tickets
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import catalog, handover, leases
from nova_gpu.broker.pools.state import boot_settings_hash, lock_pool
from nova_gpu.broker.service import Broker
from nova_gpu.broker.vault import PASSWORD
from nova_gpu.demo import displays, viewer
from nova_gpu.demo.loopback import free_port
from tests.broker.fakes import ADMIN, NETWORK, POOL, make_broker, student
from tests.support import missing

RELAYED = {"broker_cidrs": "127.0.0.1"}


def wait_for_port(address, port):
    deadline = time.monotonic() + 60
    while True:
        try:
            return socket.create_connection((address, port)).close()
        except ConnectionRefusedError:
            assert time.monotonic() < deadline, f"nothing listens on {address}:{port}"
            time.sleep(0.05)


@contextlib.contextmanager
def guacd(folder):
    program, port = displays.find("guacd") or missing("guacd"), free_port()
    command = [program, "-f", "-b", "127.0.0.1", "-l", str(port)]
    environment = {"HOME": str(folder), "PATH": "/usr/bin:/bin"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for_port("127.0.0.1", port)
            yield port
        finally:
            process.kill()


def give_desktop(broker, password, caller=None, **settings):
    """A ready one, of a pool of its own. Return the lease's ID."""
    pool_id = catalog.create(broker, ADMIN, {**POOL, **settings})
    with lock_pool(broker.db, pool_id) as pool_state:
        nova_id = f"server-of-{pool_state.spec.name}"
        row = Server(
            pool_id=pool_id,
            nova_id=nova_id,
            project_id="desktops",
            network_id=NETWORK,
            protocol=pool_state.spec.protocol,
            boot_settings_hash=boot_settings_hash(pool_state.spec),
            sealed_password=broker.vault.seal(PASSWORD, password),
            created_at=pool_state.now,
        )
        row.move_to(Stage.READY, pool_state.now)
        pool_state.session.add(row)
    broker.nova.servers[nova_id] = NovaServer(nova_id, "ACTIVE")
    lease_id = leases.request(broker.db, caller or student(1), pool_id, 1)
    handover.hurry(broker, pool_state.pool, lease_id)
    return lease_id


def ticket_for(broker, lease_id, caller=None):
    return tickets.issue(broker, tickets.Grant(lease_id, caller or student(1)))


@contextlib.asynccontextmanager
async def gateway(broker, wsgi=None):
    """Yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        scheme = "https" if broker.conf.gpu_broker.tls_certificate else "http"
        url = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"
        async with server.serving(broker, wsgi, listener):
            yield url


def frame_through_gateway(protocol, ports, password, path="guacd"):
    """From a guest whose ports, by protocol, are forwarded from 127.0.0.1."""

    class Forwarded(Broker):
        def route(self, *arguments):
            network, target = super().route(*arguments)
            return network, dataclasses.replace(target, address="127.0.0.1", ports=ports)

    async def fetch(broker):
        lease_id = give_desktop(broker, password, protocol=protocol.value)
        async with gateway(broker) as url:
            return await viewer.first_picture(url, ticket_for(broker, lease_id), path)

    with tempfile.TemporaryDirectory() as folder, guacd(folder) as guacd_port:
        options = {"guacd_port": guacd_port, "kind": Forwarded, "network": RELAYED}
        return asyncio.run(fetch(make_broker(Path(folder), **options)))
