"""/v1/pools"""

from __future__ import annotations

import json
from typing import Any

from sqlalchemy import select

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.tables import Pool
from nova_gpu.broker.pools import catalog, leases, summaries
from nova_gpu.broker.pools.summaries import Summary
from nova_gpu.errors import ApiError
from nova_gpu.planner.pool_spec import PoolSpec


def index(call: Call) -> Any:
    """List the pools that are open to you, or all of them for an operator."""

    def encode(found: list[Summary]) -> bytes:
        views = [_view(call, each) for each in found if _visible(call, each.spec)]
        return json.dumps({"pools": views}).encode()

    caller = call.caller
    access = caller.project_id, caller.member, tuple(caller.roles), call.may("pool:manage")
    return call.pool_summaries.answer(access, encode)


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
    with call.broker.db.reading() as session:
        pool = session.scalar(
            select(Pool).where((Pool.id == name_or_id) | (Pool.name == name_or_id))
        )
    if pool is None or not _visible(call, pool.spec):
        raise ApiError(404, "no-such-pool", f"no pool {name_or_id!r} is open to you")
    return pool


def _visible(call: Call, spec: PoolSpec) -> bool:
    return leases.is_entitled(call.caller, spec) or call.may("pool:manage")


def _answer(call: Call, pool_id: str) -> Any:
    for summary in summaries.read(call.broker.db, pool_id):
        return {"pool": _view(call, summary)}
    raise ApiError(404, "no-such-pool", "the pool has just been removed")


def _view(call: Call, summary: Summary) -> dict[str, Any]:
    view = {**summary.facts, "entitled": leases.is_entitled(call.caller, summary.spec)}
    if call.may("pool:manage"):
        view["settings"] = summary.spec.settings
    return view
