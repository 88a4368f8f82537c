"""Desktops' addresses, and the security group that admits the gateway to them."""

from __future__ import annotations

import ipaddress
import threading
from typing import Any

from nova_gpu.broker.networks import Network
from nova_gpu.broker.openstack.sessions import Sessions
from nova_gpu.clients.cloud import explained
from nova_gpu.display import hook


class Neutron:
    """The broker's calls to Neutron, as its own user."""

    def __init__(self, sessions: Sessions) -> None:
        self._sdk = sessions.admin.sdk
        self._one_at_a_time = threading.Lock()

    @explained()
    def address(self, server_id: str, project_id: str, network_id: str) -> str | None:
        """Return the server's address on this network, with IPv4 preferred."""
        ports = self._ports(server_id, project_id, network_id)
        found = [ipaddress.ip_address(ip["ip_address"]) for port in ports for ip in port.fixed_ips]
        return str(min(found, key=lambda address: address.version)) if found else None

    @explained()
    def is_usable(self, network_id: str) -> bool:
        """Return whether the network exists and has the port security that groups need."""
        return any(map(_has_port_security, self._sdk.network.networks(id=network_id)))

    def display_group(self, project_id: str, network: Network) -> str:
        """Return the ID of a group that admits only the brokers and guacd, made or mended."""
        return self._group(f"nova-gpu-display-{network.id}", project_id, network.openings())

    def hook_group(self, project_id: str, network: Network) -> str:
        """Return the ID of a group that admits only the brokers to the service of a hook."""
        openings = {(cidr, hook.PORT) for cidr in network.broker_cidrs}
        return self._group(f"nova-gpu-hook-{network.id}", project_id, openings)

    @explained()
    def _group(self, name: str, project_id: str, openings: set[tuple[str, int]]) -> str:
        facts = {"name": name, "project_id": project_id}
        note, neutron = "Kept by nova-gpu-broker; changes are undone.", self._sdk.network
        # Neutron would let two groups have one name.
        with self._one_at_a_time:
            groups = list(neutron.security_groups(**facts))
            groups = groups or [neutron.create_security_group(description=note, **facts)]
            for group in groups:
                self._mend(group.id, project_id, openings)
        return str(min(group.id for group in groups))

    @explained()
    def admit_gateway(self, server_id: str, project_id: str, network: Network) -> None:
        """Add the display group to the ports of a server that the broker did not boot."""
        for port in filter(_has_port_security, self._ports(server_id, project_id, network.id)):
            groups = {*port.security_group_ids, self.display_group(project_id, network)}
            self._sdk.network.update_port(port, security_group_ids=sorted(groups))

    def _mend(self, group_id: str, project_id: str, openings: set[tuple[str, int]]) -> None:
        wanted, neutron = set(openings), self._sdk.network
        for rule in list(neutron.security_group_rules(security_group_id=group_id)):
            key = rule.remote_ip_prefix, rule.port_range_min
            if key in wanted and rule.protocol == "tcp" and rule.port_range_max == key[1]:
                wanted.remove(key)
            elif rule.direction == "ingress":
                neutron.delete_security_group_rule(rule)
        for cidr, port in sorted(wanted):
            neutron.create_security_group_rule(
                security_group_id=group_id,
                project_id=project_id,
                direction="ingress",
                ether_type=f"IPv{ipaddress.ip_network(cidr).version}",
                protocol="tcp",
                port_range_min=port,
                port_range_max=port,
                remote_ip_prefix=cidr,
            )

    def _ports(self, server_id: str, project_id: str, network_id: str) -> list[Any]:
        """Return the server's own ports. Another project can create one that names the server."""
        return [
            port
            for port in self._sdk.network.ports(device_id=server_id, network_id=network_id)
            if port.project_id == project_id and port.device_owner.startswith("compute:")
        ]


def _has_port_security(resource: Any) -> bool:
    """Return whether a port or network takes security groups. Without the extension, all do."""
    # Where the field is absent, openstacksdk's own attribute says False.
    return bool(resource._body.get("port_security_enabled", True))
