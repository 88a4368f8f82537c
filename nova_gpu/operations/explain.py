"""Say why a flavor or a server finds no host."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import re
import uuid
from collections import Counter
from dataclasses import dataclass
from typing import Any, Sequence

from novaclient import exceptions

from nova_gpu.capacity import fitting, outlook
from nova_gpu.capacity.fitting import Node
from nova_gpu.capacity.outlook import FlavorCapacity
from nova_gpu.clients import cloud_state
from nova_gpu.clients.cloud import Cloud
from nova_gpu.clients.cloud_state import CloudState
from nova_gpu.errors import UsageError
from nova_gpu.operations import numa_load
from nova_gpu.planner import room

_OTHER_CAUSES = (
    "If Nova still finds no host, the cause is one that is not counted here: an aggregate, the "
    "image or a scheduler hint. nova-scheduler's log names the filter."
)


@dataclass(frozen=True)
class Explanation:
    prospect: FlavorCapacity
    summary: str
    nearest: FlavorCapacity | None
    server: Any = None


def explain(cloud: Cloud, found: CloudState, subject: str) -> Explanation:
    """A flavor comes before a server of the same name."""
    flavor = next((each for each in found.flavors if subject in (each.id, each.name)), None)
    server, nodes = None, found.nodes
    if flavor is not None:
        demand = cloud_state.demand_of(flavor.to_dict())
    else:
        server = _server(cloud, found, subject)
        demand = cloud_state.demand_of(server.flavor, from_volume=not server.image)
        nodes = _open_to(cloud, found, server)
    if not demand.wants and demand.remotefx is None:
        raise UsageError(f"flavor {demand.name} asks for no GPU, so nova-gpu cannot explain it")
    demands = [demand, *found.demands]
    nodes = numa_load.with_load(cloud, nodes, demands)
    wanted, *others = room.flavor_capacities(demands, nodes, found.held(), found.reserved)
    nearest = None if wanted.can_start else outlook.nearest(wanted, others)
    return Explanation(wanted, _summary(wanted, server), nearest, server)


def _server(cloud: Cloud, found: CloudState, subject: str) -> Any:
    with contextlib.suppress(ValueError, exceptions.NotFound):
        return cloud.nova.servers.get(str(uuid.UUID(subject)))
    # Nova takes the name for a pattern, in the dialect of its database.
    search = {"all_tenants": True, "name": re.sub(r"[^\w-]", ".", subject)}
    listed = cloud.nova.servers.list(detailed=False, search_opts=search, limit=-1)
    named = [server.id for server in listed if server.name == subject]
    if len(named) > 1:
        raise UsageError(f"{len(named)} servers are named {subject!r}; give the ID of one")
    if not named:
        near = difflib.get_close_matches(subject, [flavor.name for flavor in found.flavors])
        hint = f"did you mean {' or '.join(near)}?" if near else "give its name or ID"
        raise UsageError(f"there is no flavor or server {subject!r}; {hint}")
    return cloud.nova.servers.get(named[0])


def _open_to(cloud: Cloud, found: CloudState, server: Any) -> Sequence[Node]:
    """The nodes, barred where the server's zone or its group rules them out."""
    facts = server.to_dict()
    # A server on a host shows that host's zone, whether or not it asked for one.
    zone = None if facts.get("hostId") else facts.get("OS-EXT-AZ:availability_zone")
    groups = [cloud.nova.server_groups.get(each) for each in facts.get("server_groups") or ()]
    members = {group.id: _member_hosts(cloud, group, server.id) for group in groups}

    def why_barred(node: Node) -> str | None:
        host = found.services.get(node.host.name, "")
        for group in groups:
            hosts, most = members[group.id], int(group.rules.get("max_server_per_host", 1))
            if group.policy == "anti-affinity" and hosts[host] >= most:
                return "server-group"
            if group.policy == "affinity" and hosts and host not in hosts:
                return "server-group"
        return "zone" if zone and node.zone != zone else None

    return [dataclasses.replace(n, barred=n.barred or why_barred(n)) for n in found.nodes]


def _member_hosts(cloud: Cloud, group: Any, leaving_out: str) -> Counter[str]:
    hosts: Counter[str] = Counter()
    for member in set(group.members) - {leaving_out}:
        with contextlib.suppress(exceptions.NotFound):
            if host := cloud.nova.servers.get(member).to_dict().get("OS-EXT-SRV-ATTR:host"):
                hosts[host] += 1
    return hosts


def _summary(prospect: FlavorCapacity, server: Any) -> str:
    fits = [fit for fit in prospect.fits.values() if fit.limit != fitting.NO_SUCH_GPU]
    if prospect.can_start:
        text = f"{prospect.can_start} more can start now. {_OTHER_CAUSES}"
    elif prospect.demand.refusal:
        text = f"None can start: Nova refuses the flavor, as {prospect.demand.refusal}."
    elif fits:
        limits = Counter(fit.limit for fit in fits).most_common()
        counts = ", ".join(f"{limit} on {hosts}" for limit, hosts in limits)
        text = f"None can start. Of the hosts with such GPUs, the limit is {counts}."
    else:
        text = "None can start: no host has a card that offers what this flavor asks for."
    host = server and server.to_dict().get("OS-EXT-SRV-ATTR:hypervisor_hostname")
    return f"The server is on {host}; this is about another place for it. {text}" if host else text
