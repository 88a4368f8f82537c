"""Give a server back to the user whom Nova names, where the database has lost that."""

from __future__ import annotations

import dataclasses
import itertools

from sqlalchemy import select

from nova_gpu.broker import marks
from nova_gpu.broker.db.tables import Deletion, Lease, Pool, Server, Stage, new_id
from nova_gpu.broker.marks import Mark
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import hooks
from nova_gpu.broker.pools.state import PoolState, lock_pool
from nova_gpu.broker.service import Broker
from nova_gpu.broker.vault import PASSWORD
from nova_gpu.display.metadata import PROTOCOL_KEY
from nova_gpu.errors import CloudError, NovaGpuError
from nova_gpu.model.protocols import Protocol
from nova_gpu.planner.pool_spec import PoolSpec

# This leaves room for a suffix in a pool's 48 characters.
_STEM_LENGTH = 34


def is_due(broker: Broker, server: Server | None, nova_server: NovaServer) -> bool:
    """Return whether Nova's mark overrules our record of the server, or our lack of one."""
    mark = marks.read(broker.vault, nova_server)
    if mark is None or nova_server.is_going:
        return False
    if server is not None and server.user_id is None:
        return True
    if mark.password is None:
        return False  # Another key's, or edited by hand.
    if server is None or server.user_id != mark.user_id:
        return True
    woke = mark.sleep_id != server.sleep_id or nova_server.is_running
    return server.delete_reason == Deletion.EXPIRED and woke


def run(broker: Broker, stale: Server | None, nova_server: NovaServer) -> str:
    """Return the ID of the server's record. It changes nothing in the cloud."""
    mark = marks.read(broker.vault, nova_server)
    assert mark is not None
    try:
        user_name = broker.keystone.user_name(mark.user_id)
    except NovaGpuError:
        user_name = mark.user_id
    made = stale or _new_record(broker, nova_server, mark)
    with lock_pool(broker.db, made.pool_id or _pool_for(broker, made, mark)) as state:
        server = state.server(made.id)
        if stale is None:
            server, made.pool_id = made, state.pool.id
            state.session.add(made)
            if state.pool.recovered:
                state.pool.settings = {
                    **state.pool.settings,
                    "maximum": len(state.servers) + 1,
                }
        if server is not None and is_due(broker, server, nova_server):
            _give_back(state, server, nova_server, mark, user_name)
    return made.id


def _give_back(
    state: PoolState, server: Server, nova_server: NovaServer, mark: Mark, user_name: str
) -> None:
    hooks.note(server, nova_server)
    lease = state.lease_of(server)
    if lease is not None and lease.user_id == mark.user_id and nova_server.is_running:
        hooks.complete_hand_over(state, lease)
        return
    if lease is not None:
        lease.server = None
        if server.stage != Stage.ASSIGNING:
            state.end(lease, "vanished")
        state.session.flush()
    lease = _vacant_lease(state, mark) or state.add_lease(mark.user_id, user_name, mark.project_id)
    lease.server, lease.ended, lease.project_id = server, None, mark.project_id
    lease.last_seen_at, lease.ends_at = state.now, None
    server.nova_id, server.user_id, server.used = nova_server.id, mark.user_id, True
    server.delete_reason = server.missing_since = None
    server.move_to(Stage.STARTING, state.now)
    state.record("recover", state.label(server), f"Nova shows that it is {user_name}'s")


def _vacant_lease(state: PoolState, mark: Mark) -> Lease | None:
    """Return the user's place in the queue, or what is left of a desktop that had vanished."""
    own = (lease for lease in state.leases if lease.user_id == mark.user_id)
    return next((e for e in own if e.server is None and e.ended in (None, "vanished")), None)


def _new_record(broker: Broker, nova_server: NovaServer, mark: Mark) -> Server:
    assert mark.password is not None
    address = broker.neutron.address
    networks = (n for n in broker.networks if address(nova_server.id, nova_server.project_id, n))
    network_id = next(networks, None)
    if network_id is None and len(broker.networks) != 1:
        raise CloudError(f"{nova_server.name} has no port on any of [gpu_broker] networks")
    with broker.db.transaction() as session:
        is_free = nova_server.row_id and session.get(Server, nova_server.row_id) is None
    named = (each for each in Protocol if each.value == nova_server.metadata.get(PROTOCOL_KEY))
    server = Server(
        id=nova_server.row_id if is_free else new_id(),
        nova_id=nova_server.id,
        project_id=nova_server.project_id,
        network_id=network_id or next(iter(broker.networks)),
        protocol=next(named, next(iter(Protocol))).value,
        sealed_password=broker.vault.seal(PASSWORD, mark.password),
        created_at=broker.db.clock(),
    )
    server.move_to(Stage.STARTING, server.created_at)
    return server


def _pool_for(broker: Broker, server: Server, mark: Mark) -> str:
    """Return the ID of the open pool that the mark names, or of a stand-in that ends nothing."""
    stem = f"{mark.pool[:_STEM_LENGTH]}-recovered"
    names = itertools.chain((mark.pool, stem), (f"{stem}-{n}" for n in itertools.count(2)))
    with broker.db.transaction() as session:
        pools = {pool.name: pool for pool in session.scalars(select(Pool))}
        while (name := next(names)) in pools:
            pool = pools[name]
            is_alike = (pool.spec.project, pool.spec.kind) == (server.project_id, mark.kind)
            if is_alike and not pool.closing:
                return pool.id
        spec = PoolSpec(
            name=name,
            project=server.project_id,
            flavor="unknown",
            image="unknown",
            network=str(server.network_id),
            maximum=0,
            description="Desktops that were found in Nova. `pool create` completes this pool.",
            kind=mark.kind,
            protocol=server.protocol,
            spares=0,
            idle_minutes=0,
            clipboard="off",
        )
        pool = Pool(id=new_id(), name=name, settings=dataclasses.asdict(spec), recovered=True)
        session.add(pool)
        broker.db.record(session, name, "create-pool", name, "Nova has desktops of it")
        return pool.id
