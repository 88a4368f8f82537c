"""/v1/pools"""

from __future__ import annotations

import dataclasses
from typing import Any

from sqlalchemy import select

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.tables import Pool
from nova_gpu.broker.pools import catalog, leases
from nova_gpu.broker.pools.locking import LockedPool
from nova_gpu.errors import ApiError


def index(call: Call) -> Any:
    """List the pools that are open to you, or all of them for an operator."""
    with call.broker.db.transaction() as session:
        pools = session.scalars(select(Pool).order_by(Pool.name)).all()
        locked_pools = [
            LockedPool(call.broker.db, session, pool) for pool in pools if _visible(call, pool)
        ]
    return {"pools": [_view(call, locked_pool) for locked_pool in locked_pools]}


def show(call: Call) -> Any:
    """Show a pool."""
    return _answer(call, find(call, call.path["pool"]).id)


def create(call: Call) -> Any:
    """Create a pool, if its project's quota holds its maximum."""
    return _answer(call, catalog.create(call.broker, call.caller, call.body))


def update(call: Call) -> Any:
    """Change the settings that are given."""
    pool = find(call, call.path["pool"])
    catalog.update(call.broker, call.caller, pool, call.body)
    return _answer(call, pool.id)


def delete(call: Call) -> None:
    """Close a pool. It disappears once its desktops have gone."""
    catalog.close(call.broker, call.caller, find(call, call.path["pool"]), call.flag("force"))


def find(call: Call, name_or_id: str) -> Pool:
    with call.broker.db.transaction() as session:
        pool = session.scalar(
            select(Pool).where((Pool.id == name_or_id) | (Pool.name == name_or_id))
        )
    if pool is None or not _visible(call, pool):
        raise ApiError(404, "no-such-pool", f"no pool {name_or_id!r} is open to you")
    return pool


def _entitled(call: Call, pool: Pool) -> bool:
    return leases.is_entitled(call.caller, pool.spec)


def _visible(call: Call, pool: Pool) -> bool:
    return _entitled(call, pool) or call.may("pool:manage")


def _answer(call: Call, pool_id: str) -> Any:
    with call.broker.db.transaction() as session:
        locked_pool = LockedPool(call.broker.db, session, session.get_one(Pool, pool_id))
    return {"pool": _view(call, locked_pool)}


def _view(call: Call, locked_pool: LockedPool) -> dict[str, Any]:
    pool, spec, ready = locked_pool.pool, locked_pool.spec, len(locked_pool.ready_spares())
    view = {
        "id": pool.id,
        **{
            name: getattr(spec, name)
            for name in ("name", "description", "kind", "protocol", "maximum")
        },
        "entitled": _entitled(call, pool),
        "closing": pool.closing,
        "recovered": pool.recovered,
        "discard_ephemeral": spec.discard_ephemeral,
        "ready": ready,
        "starting": len(locked_pool.coming_spares()),
        "in_use": locked_pool.counts().in_use,
        "queued": len(locked_pool.queue()),
        "waiting_for": pool.waiting_for,
    }
    if call.may("pool:manage"):
        view["settings"] = dataclasses.asdict(spec)
    return view
