"""Where everything of one embedded cloud is, shared by its processes through a file."""

from __future__ import annotations

import pickle
import random
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from nova_gpu.clients import broker
from nova_gpu.demo.hosts import SimulatedHost

REGION = "RegionOne"

# The service type and the path of its endpoint, by the name of the service.
SERVICES = {
    "keystone": ("identity", "/v3"),
    "placement": ("placement", ""),
    "glance": ("image", ""),
    "neutron": ("network", ""),
    "nova": ("compute", "/v2.1"),
    "broker": (broker.SERVICE_TYPE, ""),
}

# The project and the roles of each user.
USERS = {
    "admin": ("admin", ("admin",)),
    "demo": ("demo", ("member",)),
    "demo2": ("demo", ("member",)),
    "nova": ("service", ("admin", "service")),
    "nova-gpu": ("service", ("admin", "service")),
}
# No user has a role in it.
POOLS_PROJECT = "desktops"

_FILE = "site.pickle"


@dataclass(frozen=True)
class Backends:
    """A message broker, and a server with a database of each name in `DATABASES`."""

    DATABASES = ("nova_api", "nova_cell0", "nova_cell1", "placement")

    transport_url: str
    database_server_url: str


@dataclass(frozen=True)
class Site:
    """The ports, passwords and files of one embedded cloud. Only its owner can enter `folder`.

    With `backends`, Nova and Placement use real servers, and the caller starts nova-scheduler.
    A `stock` cloud has none of nova-gpu's settings, services and accounts.
    """

    folder: Path
    ports: Mapping[str, int]
    passwords: Mapping[str, str]
    hosts: Sequence[SimulatedHost]
    guacd_port: int
    network_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    # Every desktop listens on the same port, so two clouds on one machine need different ranges.
    cidr: str = field(
        default_factory=lambda: f"127.{random.randint(16, 250)}.{random.randrange(0, 256, 4)}.0/22"
    )
    backends: Backends | None = None
    stock: bool = False

    @property
    def etc(self) -> Path:
        """The controller's /etc."""
        return self.folder / "etc"

    @property
    def clouds_file(self) -> Path:
        return self.folder / "clouds.yaml"

    def database_url(self, name: str) -> str:
        if self.backends and name in Backends.DATABASES:
            return f"{self.backends.database_server_url}/{name}"
        return f"sqlite:///{self.folder}/{name}.sqlite"

    def host(self, name: str) -> SimulatedHost:
        return next(host for host in self.hosts if host.name == name)

    def host_etc(self, name: str) -> Path:
        return self.folder / "hosts" / name / "etc"

    def guest_file(self, server_id: str) -> Path:
        """Return the file in which the simulated hypervisor notes a server's host and devices."""
        return self.folder / "guests" / f"{server_id}.json"

    def guest_files(self) -> Iterator[Path]:
        return self.folder.glob("guests/*.json")

    def guest_home(self, server_id: str) -> Path:
        return self.folder / "guests" / server_id

    def id_file(self, user: str) -> Path:
        return self.folder / f"{user}.id"

    def url(self, service: str) -> str:
        return f"http://127.0.0.1:{self.ports[service]}{SERVICES[service][1]}"

    def save(self) -> None:
        (self.folder / _FILE).write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: Path) -> Site:
        site: Site = pickle.loads((folder / _FILE).read_bytes())
        return site
