"""The routes of hand-over hooks, and of pools as files."""

from __future__ import annotations

from typing import Any

from nova_gpu.broker.api import desktops, schemas
from nova_gpu.broker.api.call import Call
from nova_gpu.broker.api.route import Route, one
from nova_gpu.broker.api.schemas import Schema
from nova_gpu.broker.db.tables import Lease, Pool
from nova_gpu.broker.pools import files, hooks, leases
from nova_gpu.display import hook
from nova_gpu.errors import ApiError
from nova_gpu.planner.pool_spec import PoolSpec

_CHOICE = schemas.record(
    {"choice": schemas.choice("Run it again, or go on without it.", *hook.CHOICES)}
)
_POOLS = schemas.array(schemas.NEW_POOL, maxItems=1000)
_DOCUMENT = schemas.record({"pools": _POOLS, "dry_run": schemas.FLAG}, optional=("dry_run",))
_CHANGE = schemas.record(
    {
        **dict.fromkeys(("pool", "setting"), schemas.TEXT),
        "action": schemas.choice("What happens to the pool.", "create", "change"),
        **{name: {"description": "The setting's value."} for name in ("before", "after")},
    }
)


def export_pools(call: Call) -> Any:
    """List the open pools' settings but for the defaults, with names where those are unique."""
    return {"pools": [each for each in files.export(call.broker) if _may(call, each["name"])]}


def apply_pools(call: Call) -> Any:
    """Create and change these pools, or none if any is refused. Other pools stay as they are."""
    for name in (each["name"] for each in call.body["pools"]):
        if not _may(call, name):
            raise ApiError(
                403, "forbidden", f"the policy gpu:pool:manage does not allow you the pool {name}"
            )
    dry_run = call.body.get("dry_run", False)
    return {"changes": files.apply(call.broker, call.caller, call.body["pools"], dry_run)}


def _may(call: Call, name: str) -> bool:
    """A policy can tell pools apart, so it is asked of each."""
    pool = call.pool_named(name)
    return call.may_in(pool.spec if pool else PoolSpec(name, "", "", "", "", 0), "pool:manage")


def choose_after_hook(call: Call) -> Any:
    """Say what to do with your desktop, now that its hand-over hook has failed."""
    with call.broker.db.reading() as session:
        lease = session.get(Lease, call.path["desktop"])
        pool = session.get(Pool, lease.pool_id) if lease and lease.pool_id else None
    if lease is None or lease.user_id != call.caller.user_id:
        raise leases.not_found()
    leases.check_access(call.caller, lease, pool)
    hooks.choose(call.broker, lease.server, call.body["choice"], call.caller.user_name)
    return desktops.show(call)


COMPONENTS: dict[str, Schema] = {}

ROUTES: tuple[Route, ...] = (
    Route(
        "GET",
        "/v1/pool-settings",
        export_pools,
        "pool:manage",
        200,
        schemas.record({"pools": schemas.array(schemas.NEW_POOL)}),
    ),
    Route(
        "POST",
        "/v1/pool-settings",
        apply_pools,
        "pool:manage",
        200,
        schemas.record({"changes": schemas.array(_CHANGE)}),
        _DOCUMENT,
    ),
    Route(
        "POST",
        "/v1/desktops/{desktop}/hook",
        choose_after_hook,
        "desktop:use",
        200,
        one("desktop"),
        _CHOICE,
    ),
)
