"""The one place where the broker decides to delete a server, and where it asks Nova to."""

from __future__ import annotations

import logging

from nova_gpu.broker import marks
from nova_gpu.broker.db.tables import Deletion, Lease, Server, Stage
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import recovery
from nova_gpu.broker.pools.state import PoolState
from nova_gpu.broker.service import Broker

LOG = logging.getLogger(__name__)

# Where Nova reclaims lazily, a deleted server keeps its GPU until then. The others are left to
# wait there, so that an operator can restore those that were on a host.
_FORCED = (Deletion.UNUSED, Deletion.RELEASED)


def discard(state: PoolState, server: Server, why: str) -> None:
    """Give up a server that no user has been let into. Whoever was to get it keeps their place."""
    assert server.user_id is None
    lease = state.lease_of(server)
    if lease is not None:
        lease.server = None
    state.record("discard", state.label(server), why)
    _order(state, server, Deletion.UNUSED)


def destroy(
    state: PoolState, lease: Lease, reason: Deletion, why: str, actor: str | None = None
) -> None:
    """Give up a user's desktop with its disk. The caller then ends the lease."""
    assert lease.server is not None and lease.server.user_id == lease.user_id
    action = "release" if reason is Deletion.RELEASED else "destroy"
    state.record(action, state.label(lease.server), f"{why}; it was {lease.user_name}'s", actor)
    _order(state, lease.server, reason)


def is_done(server: Server, nova_server: NovaServer) -> bool:
    if nova_server.status == "SOFT_DELETED":
        if server.user_id is None:
            return marks.names_a_user(nova_server)
        return server.delete_reason not in _FORCED
    return nova_server.status == "DELETED"


def carry_out(broker: Broker, server: Server) -> None:
    """Nova has the last word: our record may be from a backup."""
    assert server.nova_id is not None and server.delete_reason is not None
    found = broker.nova.find(server.nova_id)
    if found is not None and not recovery.is_due(broker, server, found):
        _delete(broker, found, Deletion(server.delete_reason))


def delete_stray(broker: Broker, stray: NovaServer) -> None:
    """Delete a spare of which there is no record, unless it has a user by now."""
    found = broker.nova.find(stray.id)
    if found is None or not marks.is_our_spare(broker.vault, found):
        return
    with broker.db.transaction() as session:
        why = "it has never had a user, and this broker has no record of it"
        broker.db.record(session, None, "discard", found.name, why)
    _delete(broker, found, Deletion.UNUSED)


def _order(state: PoolState, server: Server, reason: Deletion) -> None:
    server.move_to(Stage.DELETING, state.now)
    server.delete_reason = reason.value


def _delete(broker: Broker, server: NovaServer, reason: Deletion) -> None:
    if server.status == "UNKNOWN":
        return  # Its cell is down, so its description cannot be read.
    if reason is Deletion.UNUSED and marks.names_a_user(server):
        return
    force = server.status == "SOFT_DELETED"
    if reason in _FORCED or not force:
        LOG.info("Deleting server %s (%r) as %s", server.id, server.name, reason.value)
        broker.nova.act(server.id, "force_delete" if force else "delete")
