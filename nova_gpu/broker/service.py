"""The parts of one broker, which the API, the gateway and the loop share."""

from __future__ import annotations

import functools
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Mapping

from oslo_config import cfg

from nova_gpu.broker import keys, networks
from nova_gpu.broker.api.policies import AccessRules
from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Server
from nova_gpu.broker.gateway.metrics import ViewerMetrics
from nova_gpu.broker.networks import Network
from nova_gpu.broker.openstack.hosts import HostReader
from nova_gpu.broker.openstack.keystone import Keystone
from nova_gpu.broker.openstack.neutron import Neutron
from nova_gpu.broker.openstack.nova import Nova
from nova_gpu.broker.openstack.sessions import Sessions
from nova_gpu.broker.openstack.supply import Supply
from nova_gpu.broker.vault import PASSWORD, Keys, Vault
from nova_gpu.clients.cloud import Cloud
from nova_gpu.display import software
from nova_gpu.display.metadata import Display
from nova_gpu.display.target import DisplayTarget
from nova_gpu.errors import ConfigError, DisplayError
from nova_gpu.model.protocols import Protocol
from nova_gpu.model.transfer_rules import UNRESTRICTED, TransferRules


@functools.lru_cache(16384)
def _opened(held: Keys, sealed_password: str) -> str | None:
    return Vault(held).open(PASSWORD, sealed_password)


@dataclass(frozen=True)
class Broker:
    """Setting `nudge` has this broker's loop go round at once."""

    conf: cfg.ConfigOpts
    db: Database
    vault: Vault
    networks: Mapping[str, Network]
    software: software.Software
    admin: Cloud
    keystone: Keystone
    nova: Nova
    neutron: Neutron
    supply: Supply
    nudge: threading.Event = field(default_factory=threading.Event)
    viewer_metrics: ViewerMetrics = field(default_factory=ViewerMetrics)

    @classmethod
    def from_conf(cls, conf: cfg.ConfigOpts) -> Broker:
        sessions = Sessions(conf)
        db = Database(**conf.database)
        db.check_schema()
        key_file = Path(conf.gpu_broker.key_file)
        keys.check(db, key_file)
        vault = Vault(keys.in_force(db, Keys.read(key_file)))
        keys.remember(db, vault)
        return cls(
            conf=conf,
            db=db,
            vault=vault,
            networks=networks.from_conf(conf),
            software=software.from_conf(conf),
            admin=sessions.admin,
            keystone=Keystone(sessions),
            nova=Nova(sessions),
            neutron=Neutron(sessions),
            supply=Supply(sessions.admin),
        )

    @functools.cached_property
    def rules(self) -> AccessRules:
        return AccessRules(self.conf)

    @functools.cached_property
    def hosts(self) -> HostReader:
        return HostReader(self.supply, self.nova, self.db.clock)

    def password(self, server: Server) -> str:
        password = _opened(self.vault.keys, server.sealed_password)
        if password is None:
            raise ConfigError("no key in key_file opens this desktop's password; restore the file")
        return password

    def route(
        self, server: Server, rules: TransferRules = UNRESTRICTED
    ) -> tuple[Network, DisplayTarget]:
        """The only source of where the gateway connects: the operator's settings, and Neutron."""
        network = self.networks.get(server.network_id or "")
        if network is None or server.nova_id is None:
            raise DisplayError("network", "the desktop is on no network that this broker serves")
        address = self.neutron.address(server.nova_id, server.project_id, network.id)
        if address is None:
            raise DisplayError("network", "the desktop has no port on its network")
        display = Display(Protocol(server.protocol))
        # A server has one user in its life, so nobody finds another's files on a drive.
        has_drive = network.has_drive(display.protocol)
        drive = f"{network.drive_folder}/{server.nova_id}" if has_drive else None
        return network, DisplayTarget(display, address, self.password(server), rules, drive)
