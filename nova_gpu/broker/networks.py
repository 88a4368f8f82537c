"""The networks that desktops may be on, and the paths by which a picture can come from each."""

from __future__ import annotations

import ipaddress
import uuid
from dataclasses import dataclass
from pathlib import PurePosixPath

from oslo_config import cfg

from nova_gpu import options as common
from nova_gpu.broker import options
from nova_gpu.errors import ConfigError
from nova_gpu.model.protocols import GUACD, Protocol


@dataclass(frozen=True)
class Network:
    """Without `guacd_cidrs` no guacd reaches it, and without `broker_cidrs` only guacd does."""

    id: str
    name: str
    guacd: tuple[str, int]
    guacd_cidrs: tuple[str, ...] = ()
    broker_cidrs: tuple[str, ...] = ()
    drive_folder: str | None = None

    def paths(self, protocol: Protocol) -> list[str]:
        """Return the paths to a desktop of this protocol, the best first."""
        relayed = [each.value for each in protocol.with_fallback if each.record.is_relayed]
        return (relayed if self.broker_cidrs else []) + ([GUACD] if self.guacd_cidrs else [])

    def has_drive(self, protocol: Protocol) -> bool:
        return protocol is Protocol.RDP and self.drive_folder is not None

    def carries_files(self, protocol: Protocol) -> bool:
        return self.has_drive(protocol) or Protocol.H264.value in self.paths(protocol)

    def openings(self) -> set[tuple[str, int]]:
        """Return each range of addresses that desktops must admit, with the port."""
        by_guacd = [each for each in Protocol if each.record.guacd_parameters is not None]
        relayed = [each for each in Protocol if each.record.is_relayed]
        ways = (self.guacd_cidrs, by_guacd), (self.broker_cidrs, relayed)
        return {(cidr, each.port) for cidrs, served in ways for cidr in cidrs for each in served}


def from_conf(conf: cfg.ConfigOpts) -> dict[str, Network]:
    """Return the networks by UUID."""
    return {each.id: each for each in (_read(conf, name) for name in conf.gpu_broker.networks)}


def _read(conf: cfg.ConfigOpts, name: str) -> Network:
    group = options.NETWORK_GROUP.format(name=name)
    conf.register_opts(options.NETWORK_OPTIONS, group)
    common.check(conf, group)
    own = conf[group]

    def cidrs(option: str) -> tuple[str, ...]:
        try:
            return tuple(str(ipaddress.ip_network(cidr)) for cidr in own[option])
        except ValueError as error:
            raise ConfigError(f"[{group}] {option}: {error}") from None

    try:
        network_id = str(uuid.UUID(own.id or ""))
    except ValueError:
        raise ConfigError(f"[{group}] id must be the network's UUID, not {own.id!r}") from None
    if not (own.guacd_cidrs or own.broker_cidrs):
        raise ConfigError(f"[{group}] needs broker_cidrs or guacd_cidrs, or no desktop is reached")
    if own.drive_folder and not PurePosixPath(own.drive_folder).is_absolute():
        raise ConfigError(f"[{group}] drive_folder must start with /")
    guacd = own.guacd_host, own.guacd_port
    ranges = cidrs("guacd_cidrs"), cidrs("broker_cidrs")
    return Network(network_id, name, guacd, *ranges, own.drive_folder or None)
