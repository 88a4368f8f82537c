"""Choose a new server's networks."""

from __future__ import annotations

from typing import Sequence

from nova_gpu.clients.cloud import Cloud
from nova_gpu.errors import LaunchError


def choose_nics(cloud: Cloud, network_ids: Sequence[str]) -> list[dict[str, str]] | str:
    """Return novaclient's `nics` for these networks, or else for the project's only internal one.

    Nova's own `auto` takes an external network as readily as any other. It is used only where
    the project has no network at all, for which Neutron then makes an internal one.
    """
    if network_ids:
        return [{"net-id": network_id} for network_id in network_ids]
    # Nova would choose from the project's own networks and the shared ones.
    own = {"project_id": cloud.sdk.current_project_id, "is_admin_state_up": True}
    networks = cloud.sdk.network.networks
    available = [*networks(is_shared=False, **own), *networks(is_shared=True)]
    if not available:
        return "auto"
    internal = [network for network in available if not network.is_router_external]
    if len(internal) == 1:
        return [{"net-id": internal[0].id}]
    names = ", ".join(sorted(network.name or network.id for network in internal or available))
    problem = "several networks" if internal else "only external networks"
    raise LaunchError(f"the project has {problem} ({names}); name one with --network")
