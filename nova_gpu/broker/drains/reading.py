"""What Nova shows of a drain's host and servers, and the switch that keeps new work off it."""

from __future__ import annotations

from typing import Mapping, NamedTuple

from nova_gpu.broker.db.drain_tables import Drain, MovePhase
from nova_gpu.broker.openstack.nova import Nova, NovaServer
from nova_gpu.planner.drains import Way

# Nova keeps this with the service, so a host that somebody else disabled is never enabled.
DISABLED_FOR = "nova-gpu drain"


class Seen(NamedTuple):
    """It was read `at` that time, while the drain `was_on` or was not.

    `servers` are those that are `listed` on its host, and those of its moves.
    """

    at: float
    was_on: bool
    servers: Mapping[str, NovaServer]
    listed: frozenset[str]
    is_listed_whole: bool


def keep_switched(nova: Nova, drain: Drain) -> bool:
    """Disable its host, or enable it again. Return whether Nova knows of the host."""
    service = nova.services.service(drain.service)
    if service is None:
        return False
    if drain.is_on and service.disabled_for is None:
        reason = f"{DISABLED_FOR}: {drain.reason}" if drain.reason else DISABLED_FOR
        # Nova's database holds no character beyond the basic plane.
        nova.services.disable(service, "".join(c for c in reason if c <= "\uffff")[:255])
    elif not drain.is_on and (service.disabled_for or "").startswith(DISABLED_FOR):
        nova.services.enable(service)
    return True


def read(nova: Nova, drain: Drain, now: float, with_resting: bool, may_switch: bool) -> Seen:
    """The servers that only wait for the host's return are asked for `with_resting`."""
    is_drain = drain.flavor is None
    is_known = is_drain and may_switch and keep_switched(nova, drain)
    servers = {
        each.id: each for each in (nova.on_host(drain.service) if is_drain and drain.is_on else ())
    }
    listed = frozenset(servers)
    for move in (each for each in drain.moves if not each.is_over):
        rests = move.phase == MovePhase.SHELVED and move.way == Way.SHELVE and drain.is_on
        if move.server_id not in servers and (with_resting or not rests):
            found = nova.find(move.server_id)
            # A 404 alone may come of a cell that cannot be reached.
            if found is not None or nova.was_deleted(move.server_id):
                servers[move.server_id] = found or NovaServer(move.server_id, "DELETED")
    return Seen(now, drain.is_on, servers, listed, is_known)
