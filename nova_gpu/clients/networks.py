"""Choose a new server's networks."""

from __future__ import annotations

from typing import Any, Sequence

from keystoneauth1 import adapter

from nova_gpu.clients.cloud import Cloud
from nova_gpu.errors import LaunchError


def choose_nics(cloud: Cloud, network_ids: Sequence[str]) -> list[dict[str, str]] | str:
    """Return novaclient's `nics` for these networks, or else for the project's only internal one.

    Nova's own `auto` takes an external network as readily as any other. It is used only where
    the project has no network at all, for which Neutron then makes an internal one.
    """
    if network_ids:
        return [{"net-id": network_id} for network_id in network_ids]
    available = _available(cloud)
    if not available:
        return "auto"
    internal = [network for network in available if not network.get("router:external")]
    if len(internal) == 1:
        return [{"net-id": internal[0]["id"]}]
    names = ", ".join(sorted(network["name"] or network["id"] for network in internal or available))
    problem = "several networks" if internal else "only external networks"
    raise LaunchError(f"the project has {problem} ({names}); name one with --network")


def _available(cloud: Cloud) -> list[dict[str, Any]]:
    """Return the networks that Nova would choose from: the project's own, and the shared ones."""
    compute = cloud.nova.client
    neutron = adapter.Adapter(
        compute.session,
        service_type="network",
        interface=compute.interface,
        region_name=compute.region_name,
    )
    own = {"tenant_id": compute.session.get_project_id(), "shared": False, "admin_state_up": True}
    return [
        network
        for query in (own, {"shared": True})
        for network in neutron.get("/v2.0/networks", params=query).json()["networks"]
    ]
