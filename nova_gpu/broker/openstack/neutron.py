"""Desktops' addresses, and the security group that admits guacd to them."""

from __future__ import annotations

import ipaddress
import threading
from typing import Any

from nova_gpu.broker.config import Network
from nova_gpu.broker.openstack.sessions import Sessions
from nova_gpu.clients.cloud import explained
from nova_gpu.model.protocols import Protocol


class Neutron:
    def __init__(self, sessions: Sessions) -> None:
        self._http = sessions.service("network")
        self._one_at_a_time = threading.Lock()

    def address(self, server_id: str, project_id: str, network_id: str) -> str | None:
        ports = self._ports(server_id, project_id, network_id)
        found = [ipaddress.ip_address(ip["ip_address"]) for p in ports for ip in p["fixed_ips"]]
        return str(min(found, key=lambda address: address.version)) if found else None

    def is_usable(self, network_id: str) -> bool:
        """Without port security Nova refuses every server that has a security group."""
        found = self._list("networks", id=network_id)
        return any(network.get("port_security_enabled", True) for network in found)

    def display_group(self, project_id: str, network: Network) -> str:
        """Create or mend it, so that it admits the display ports from guacd and nothing else."""
        facts = {"name": f"nova-gpu-display-{network.id}", "project_id": project_id}
        # Neutron would let two groups have one name.
        with self._one_at_a_time:
            groups = self._list("security-groups", **facts)
            if not groups:
                body = {**facts, "description": "Kept by nova-gpu-broker; changes are undone."}
                groups = [self._post("security-groups", body)]
            for group in groups:
                self._mend(group["id"], project_id, network)
        return str(min(group["id"] for group in groups))

    def _mend(self, group_id: str, project_id: str, network: Network) -> None:
        wanted = {(cidr, each.port) for cidr in network.guacd_cidrs for each in Protocol}
        for rule in self._list("security-group-rules", security_group_id=group_id):
            key = rule.get("remote_ip_prefix"), rule.get("port_range_min")
            if key in wanted and rule["protocol"] == "tcp" and rule["port_range_max"] == key[1]:
                wanted.remove(key)
            elif rule["direction"] == "ingress":
                self._call("DELETE", f"security-group-rules/{rule['id']}")
        for cidr, port in sorted(wanted):
            rule = {
                "security_group_id": group_id,
                "project_id": project_id,
                "direction": "ingress",
                "ethertype": f"IPv{ipaddress.ip_network(cidr).version}",
                "protocol": "tcp",
                "port_range_min": port,
                "port_range_max": port,
                "remote_ip_prefix": cidr,
            }
            self._post("security-group-rules", rule)

    def admit_guacd(self, server_id: str, project_id: str, network: Network) -> None:
        """For a server that we did not boot."""
        for port in self._ports(server_id, project_id, network.id):
            if port.get("port_security_enabled", True):
                groups = {*port["security_groups"], self.display_group(project_id, network)}
                body = {"port": {"security_groups": sorted(groups)}}
                self._call("PUT", f"ports/{port['id']}", json=body)

    def _ports(self, server_id: str, project_id: str, network_id: str) -> list[Any]:
        """On a shared network, another project can create a port that names this server."""
        ports = self._list("ports", device_id=server_id, network_id=network_id)
        return [
            port
            for port in ports
            if port["tenant_id"] == project_id and port["device_owner"].startswith("compute:")
        ]

    def _list(self, kind: str, **query: str) -> list[Any]:
        return list(self._call("GET", kind, params=query).json()[kind.replace("-", "_")])

    def _post(self, kind: str, body: object) -> Any:
        key = kind.replace("-", "_")[:-1]
        return self._call("POST", kind, json={key: body}).json()[key]

    def _call(self, method: str, path: str, **arguments: Any) -> Any:
        with explained():
            return self._http.request(f"/v2.0/{path}", method, raise_exc=True, **arguments)
