"""/v1/pools"""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.tables import Pool
from nova_gpu.broker.pools import catalog, leases, summaries
from nova_gpu.broker.pools.summaries import Summary
from nova_gpu.errors import ApiError
from nova_gpu.planner.pool_spec import PoolSpec


def index(call: Call) -> Any:
    """List the pools that are open to you or that you own, or all of them for an operator."""
    caller = call.caller
    owners = call.pool_summaries.answer("owners", _owners)
    is_named = caller.user_id.encode() in owners or call.broker.rules.may_depend_on(caller.user_id)
    if not is_named:
        # The answer is shared, so it must not show a pool that they have come to own just now.
        call = dataclasses.replace(call, caller=dataclasses.replace(caller, user_id=""))

    def encode(found: list[Summary]) -> bytes:
        views = [_view(call, each) for each in found if _visible(call, each.spec)]
        return json.dumps({"pools": views}).encode()

    access = call.caller.user_id, caller.project_id, caller.member, tuple(caller.roles)
    return call.pool_summaries.answer(access, encode)


def show(call: Call) -> Any:
    """Show a pool."""
    return _answer(call, find(call, call.path["pool"]).id)


def create(call: Call) -> Any:
    """Create a pool, if its project's quota holds its maximum."""
    named = PoolSpec(call.body["name"], "", "", "", "", 0)
    if not call.may_in(named, "pool:manage"):
        raise ApiError(403, "forbidden", "the policy gpu:pool:manage does not allow you this name")
    return _answer(call, catalog.create(call.broker, call.caller, call.body))


def update(call: Call) -> Any:
    """Change the settings that are given."""
    pool = find(call, call.path["pool"])
    catalog.update(call.broker, call.caller, pool, call.body)
    return _answer(call, pool.id)


def delete(call: Call) -> None:
    """Close a pool. It disappears once its desktops have gone."""
    if call.flag("force"):
        call.require("desktop:manage")
    catalog.close(call.broker, call.caller, find(call, call.path["pool"]), call.flag("force"))


def reopen(call: Call) -> Any:
    """Keep a pool that is closing, with the desktops that it still has."""
    pool = find(call, call.path["pool"])
    catalog.reopen(call.broker, call.caller, pool)
    return _answer(call, pool.id)


def find(call: Call, name_or_id: str) -> Pool:
    pool = call.pool_named(name_or_id)
    if pool is None or not _visible(call, pool.spec):
        raise ApiError(404, "no-such-pool", f"no pool {name_or_id!r} is open to you")
    return pool


def _visible(call: Call, spec: PoolSpec) -> bool:
    rules = ("pool:manage", "pool:book")
    return leases.is_entitled(call.caller, spec) or any(call.may_in(spec, rule) for rule in rules)


def _owners(found: list[Summary]) -> bytes:
    return " ".join({owner for each in found for owner in each.spec.owners}).encode()


def _answer(call: Call, pool_id: str) -> Any:
    for summary in summaries.read(call.broker.db, pool_id):
        return {"pool": _view(call, summary)}
    raise ApiError(404, "no-such-pool", "the pool has just been removed")


def _view(call: Call, summary: Summary) -> dict[str, Any]:
    view = {**summary.facts, "entitled": leases.is_entitled(call.caller, summary.spec)}
    view["may_book"] = call.may_in(summary.spec, "pool:book")
    if call.may_in(summary.spec, "pool:manage"):
        view["settings"] = summary.spec.settings
    return view
