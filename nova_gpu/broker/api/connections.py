"""The ways into a desktop."""

from __future__ import annotations

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.tables import Lease, Pool, Server, Stage
from nova_gpu.broker.gateway import tickets
from nova_gpu.broker.pools import hooks, leases
from nova_gpu.broker.service import Broker
from nova_gpu.display import links
from nova_gpu.errors import ApiError
from nova_gpu.model.protocols import Protocol
from nova_gpu.model.transfer_rules import UNRESTRICTED

# We cannot see a connection that bypasses the gateway, so its desktop is not idle for this long.
UNSEEN_USE_S = 12 * 3600


def kinds(broker: Broker, server: Server | None, pool: Pool | None) -> list[str]:
    if server is None or server.stage == Stage.ASSIGNING:
        return []
    own = broker.conf.gpu_broker
    # Nothing stands between a native client and the guest to enforce a rule.
    unrestricted = pool is None or pool.spec.transfer_rules == UNRESTRICTED
    offered = {
        "gateway": True,
        "guacamole": bool(own.guacamole_url),
        "rdp": own.native_rdp and server.protocol == "rdp" and unrestricted,
        "console": True,
    }
    return [kind for kind, is_offered in offered.items() if is_offered]


def of_gateway(broker: Broker, server: Server | None, pool: Pool | None) -> dict[str, object]:
    """Return the gateway's paths to the desktop, and which way they carry text and files."""
    rules = pool.spec.transfer_rules if pool else UNRESTRICTED
    network = broker.networks.get(server.network_id or "") if server else None
    if server is None or network is None:
        return {"paths": [], "clipboard": rules.clipboard, "files": "off"}
    protocol = Protocol(server.protocol)
    files = rules.files if network.carries_files(protocol) else "off"
    return {"paths": network.paths(protocol), "clipboard": rules.clipboard, "files": files}


def open_one(call: Call, lease: Lease, kind: str) -> dict[str, str]:
    broker = call.broker
    with broker.db.reading() as session:
        pool = session.get(Pool, lease.pool_id) if lease.pool_id else None
    leases.check_access(call.caller, lease, pool)
    offered = kinds(broker, lease.server, pool)
    if offered and kind not in offered:
        raise ApiError(409, "not-offered", f"this desktop offers no {kind} connection")
    if kind == "console" and offered and lease.server and lease.server.nova_id:
        console = broker.nova.act(lease.server.nova_id, "get_vnc_console", "novnc")
        broker.db.note_seen(lease, broker.db.clock() + UNSEEN_USE_S)
        return {"url": console["remote_console"]["url"]}
    server, rules = tickets.admit(call.caller, lease, pool)
    hooks.confirm(broker, server)
    broker.db.note_seen(lease, broker.db.clock() + (0 if kind == "gateway" else UNSEEN_USE_S))
    if kind == "gateway":
        return {"ticket": tickets.issue(broker, tickets.Grant(lease.id, call.caller))}
    _, target = broker.route(server, rules)
    if kind == "rdp":
        found = {"file": links.rdp_file(target), "user": target.display.user}
        return found if call.caller.visit else {**found, "password": target.password}
    own = broker.conf.gpu_broker
    key, expires_at = bytes.fromhex(own.guacamole_key), broker.db.clock() + own.ticket_lifetime
    user = call.caller.user_name
    return {
        "url": links.guacamole_url(own.guacamole_url, key, user, lease.title, target, expires_at)
    }
