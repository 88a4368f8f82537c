"""Real Keystone, Placement, Glance and Nova on loopback, over simulated hosts and network."""

from __future__ import annotations

import contextlib
import importlib.util
import secrets
import socket
import time
from pathlib import Path
from typing import Callable, Iterator, Sequence

from nova_gpu.clients.cloud import Cloud, connect, explained
from nova_gpu.demo import config, displays
from nova_gpu.demo.hosts import SimulatedHost
from nova_gpu.demo.loopback import free_port
from nova_gpu.demo.processes import Processes
from nova_gpu.demo.site import SERVICES, USERS, Backends, Site
from nova_gpu.errors import DemoError
from nova_gpu.placement.snapshot import SnapshotReader

IMAGE = "simulated-linux"
START_TIMEOUT_S = 600

_PACKAGES = ("keystone", "placement", "glance", "nova", "werkzeug", "aiohttp")


class EmbeddedCloud:
    def __init__(self, site: Site, processes: Processes, broker_socket: socket.socket) -> None:
        self.site = site
        self.processes = processes
        self._broker_socket = broker_socket

    def start_broker(self) -> None:
        fd = self._broker_socket.fileno()
        self.processes.start("broker", "broker", str(fd), [fd])

    def start_changer(self, host: str) -> None:
        self.processes.start(f"changer-{host}", "changer", host)

    def restart(self, *names: str) -> None:
        """Have Nova or Placement read its files again. Its data and its port stay."""
        for name in names:
            self.processes.stop(name)
            (self.site.folder / f"{name}.ready").unlink()
            with _listen(self.site.ports[name]) as listener:
                self.processes.start(name, name, str(listener.fileno()), [listener.fileno()])
        for name in names:
            self.wait_for(name, (self.site.folder / f"{name}.ready").exists)

    def connect(self, name: str = "nova-gpu-admin") -> Cloud:
        return connect(name, str(self.site.clouds_file))

    def wait_for(self, what: str, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not ready():
            self.processes.check()
            if time.monotonic() > deadline:
                raise DemoError(f"gave up waiting for {what} after {START_TIMEOUT_S} s")
            time.sleep(0.2)


def _listen(port: int = 0) -> socket.socket:
    return socket.create_server(("127.0.0.1", port), backlog=512)


def check_installed() -> None:
    missing = [name for name in _PACKAGES if importlib.util.find_spec(name) is None]
    if missing:
        raise DemoError(
            f"the demo needs {', '.join(missing)}; on Python 3.11 or later, install nova-gpu "
            'with its demo extra: pip install ".[demo]"'
        )


@contextlib.contextmanager
def running(
    folder: Path,
    hosts: Sequence[SimulatedHost],
    progress: Callable[[str], None] = lambda _: None,
    backends: Backends | None = None,
    desktops: bool = False,
    stock: bool = False,
) -> Iterator[EmbeddedCloud]:
    """Yield once every host's agent has reported. `folder` must be private and hold no cloud.

    With `desktops` a broker runs too, and guacd and the guests' displays if they are installed.
    A `stock` cloud has nothing of nova-gpu, so no agent is started or waited for.
    """
    with contextlib.ExitStack() as stack:
        # Bound here, a port cannot be taken meanwhile, and a service can start before those it
        # calls: its requests wait in the backlog.
        sockets = {name: stack.enter_context(_listen()) for name in SERVICES}
        ports = {name: listener.getsockname()[1] for name, listener in sockets.items()}
        passwords = {user: secrets.token_hex(12) for user in USERS}
        site = Site(folder, ports, passwords, hosts, free_port(), backends=backends, stock=stock)
        site.save()
        config.write_all(site)
        cloud = EmbeddedCloud(site, Processes(folder), sockets.pop("broker"))
        stack.callback(cloud.processes.stop_all)
        for name, listener in sockets.items():
            cloud.processes.start(name, name, str(listener.fileno()), [listener.fileno()])
            listener.close()
        for name in sockets:
            cloud.wait_for(name, (folder / f"{name}.ready").exists)
            progress(f"{name:10} {site.url(name)}")
        if not stock:
            _start_ours(cloud, desktops)
        admin = cloud.connect()
        with explained():
            _upload_image(admin, site)
        reader = SnapshotReader(admin.placement)
        cloud.wait_for("the agents", lambda: stock or len(reader.read().hosts) == len(hosts))
        yield cloud


def _start_ours(cloud: EmbeddedCloud, desktops: bool) -> None:
    config.write_broker(cloud.site)
    if desktops:
        cloud.start_broker()
        for name in () if displays.missing() else ("guacd", "guests"):
            cloud.processes.start(name, name, "")
    for host in cloud.site.hosts:
        cloud.processes.start(f"agent-{host.name}", "agent", host.name)
        if host.layout_text is not None:
            cloud.start_changer(host.name)


def _upload_image(admin: Cloud, site: Site) -> None:
    http, url = admin.nova.client.session, f"{site.url('glance')}/v2/images"
    image = {
        "name": IMAGE,
        "disk_format": "raw",
        "container_format": "bare",
        "visibility": "public",
    }
    image_id = http.post(url, json=image).json()["id"]
    headers = {"Content-Type": "application/octet-stream"}
    http.put(f"{url}/{image_id}/file", data=bytes(1024), headers=headers)
