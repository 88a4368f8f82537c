"""Write in Nova whose a server is, before its user is let in and for as long as they have it."""

from __future__ import annotations

import contextlib
import threading

from nova_gpu.broker import marks
from nova_gpu.broker.db.tables import Lease, Pool, Stage
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import deletion, hooks, recovery
from nova_gpu.broker.pools.state import lock_pool
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError, CloudError, NovaGpuError
from nova_gpu.planner.pool_spec import PoolSpec

# A slow Nova must not take all of the API's threads. The loop does what they leave.
_TURNS = threading.BoundedSemaphore(8)
_TURN_WAIT_S = 1
_SPARES_TRIED = 3


def description(broker: Broker, spec: PoolSpec, lease: Lease) -> str:
    """Return what the description of the lease's server should be."""
    assert lease.server is not None and lease.server.nova_id is not None
    return marks.describe(broker.vault, lease.server.nova_id, mark(broker, spec, lease))


def mark(broker: Broker, spec: PoolSpec, lease: Lease) -> marks.Mark:
    """Return what that description should say, with whichever key it is sealed."""
    assert lease.server is not None
    whose = spec.kind, spec.name, lease.user_id, lease.project_id
    return marks.Mark(*whose, broker.password(lease.server), lease.server.sleep_id)


def hurry(broker: Broker, pool: Pool, lease_id: str) -> None:
    """Hand the lease's spare over now, so that its user need not wait for the loop."""
    for _ in range(_SPARES_TRIED):
        with broker.db.transaction() as session:
            lease = session.get(Lease, lease_id)
        if lease is None or lease.server is None or lease.server.stage != Stage.ASSIGNING:
            return
        if not _TURNS.acquire(timeout=_TURN_WAIT_S):
            return
        try:
            run(broker, pool, lease)
        except NovaGpuError:
            return
        finally:
            _TURNS.release()


def run(broker: Broker, pool: Pool, lease: Lease) -> None:
    """It can be repeated, also by two at once, since a spare is only ever assigned once."""
    server = lease.server
    assert server is not None and server.nova_id is not None
    found = broker.nova.find(server.nova_id)
    if found is None:
        return
    if recovery.is_due(broker, server, found):
        recovery.run(broker, server, found)
        with lock_pool(broker.db, pool.id) as state:
            state.serve_queue()
        return
    trouble, refusal = _trouble(broker, found), None
    if trouble is None and server.hook_state is not None:
        # This comes first, so that every server that Nova names a user of is bound to them.
        trouble = hooks.bind(broker, server, lease)
    if trouble is None:
        try:
            broker.nova.describe(found.id, description(broker, pool.spec, lease))
        except ApiError as error:
            refusal = f"its user cannot be written in Nova, and waits: {error}"
    with lock_pool(broker.db, pool.id) as state:
        current = state.server(server.id)
        holder = state.lease_of(current) if current else None
        if current is None or holder is None or current.stage != Stage.ASSIGNING:
            return
        if trouble is not None:
            deletion.discard(state, current, trouble)
            state.serve_queue()
        elif refusal is None:
            hooks.complete_hand_over(state, holder)
        elif current.asked_at is None:
            current.asked_at = state.now
            state.record("notice", state.label(current), refusal)


def _trouble(broker: Broker, spare: NovaServer) -> str | None:
    """Return why nobody should be given this spare."""
    if not spare.is_running or spare.task is not None:
        return f"Nova shows it {spare.task or spare.status}"
    if spare.host_trouble:
        return spare.host_trouble
    # Without Placement, the loop's last check of the cards stays in force.
    with contextlib.suppress(CloudError):
        return broker.supply.card_troubles([spare]).get(spare.id)
    return None
