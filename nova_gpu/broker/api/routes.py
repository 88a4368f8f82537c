"""The API's one route table, from which its OpenAPI description is made too."""

from __future__ import annotations

from nova_gpu.broker.api import (
    class_routes,
    desktops,
    drain_routes,
    harvest,
    help_desk_routes,
    operations,
    operator_routes,
    pools,
    research_routes,
    research_schemas,
    schemas,
    service_routes,
    shape_routes,
    usage,
)
from nova_gpu.broker.api.route import Route, many, one

_POOL, _DESKTOP = "/v1/pools/{pool}", "/v1/desktops/{desktop}"
_JOBS = "/v1/harvest/jobs"
_FEATURES = (
    class_routes,
    drain_routes,
    help_desk_routes,
    operator_routes,
    service_routes,
    shape_routes,
)

COMPONENTS = {
    **schemas.COMPONENTS,
    **research_schemas.COMPONENTS,
    **{name: schema for each in _FEATURES for name, schema in each.COMPONENTS.items()},
}

ROUTES = (
    Route("GET", "/v1/pools", pools.index, "pool:list", 200, many("pool")),
    Route("POST", "/v1/pools", pools.create, "pool:manage", 201, one("pool"), schemas.NEW_POOL),
    Route("GET", _POOL, pools.show, "pool:list", 200, one("pool")),
    Route("PATCH", _POOL, pools.update, "pool:manage", 200, one("pool"), schemas.POOL_CHANGES),
    Route(
        "DELETE",
        _POOL,
        pools.delete,
        "pool:manage",
        202,
        query={"force": "`true` to put its desktops to sleep, and destroy them `keep_days` later."},
    ),
    Route(
        "GET",
        "/v1/desktops",
        desktops.index,
        "desktop:use",
        200,
        many("desktop"),
        query={"all": "`true` for everyone's."},
    ),
    Route(
        "POST",
        "/v1/desktops",
        desktops.request,
        "desktop:use",
        200,
        one("desktop"),
        desktops.REQUEST,
    ),
    Route("GET", _DESKTOP, desktops.show, "desktop:use", 200, one("desktop")),
    Route("DELETE", _DESKTOP, desktops.release, "desktop:use", 204),
    Route("POST", f"{_DESKTOP}/destroy", desktops.destroy, "desktop:use", 204),
    Route("POST", f"{_DESKTOP}/start", desktops.start, "desktop:use", 200, one("desktop")),
    Route("POST", f"{_DESKTOP}/restart", desktops.restart, "desktop:use", 200, one("desktop")),
    Route(
        "POST",
        f"{_DESKTOP}/extend",
        desktops.extend,
        "desktop:use",
        200,
        one("desktop"),
        desktops.EXTENSION,
    ),
    Route(
        "POST",
        f"{_DESKTOP}/connections",
        desktops.connect,
        "desktop:use",
        201,
        one("connection"),
        schemas.NEW_CONNECTION,
    ),
    Route(
        "GET",
        "/v1/harvest",
        harvest.status,
        "service:read",
        200,
        one("harvest"),
        query={"limit": "Of the actions; up to 1000."},
    ),
    Route(
        "GET",
        _JOBS,
        harvest.jobs,
        "harvest:read",
        200,
        many("job"),
        query={"all": "`true` for every project's."},
    ),
    Route("POST", _JOBS, harvest.submit, "harvest:submit", 201, many("job"), schemas.NEW_JOBS),
    Route("DELETE", f"{_JOBS}/{{job}}", harvest.cancel, "harvest:submit", 204),
    Route(
        "GET",
        "/v1/usage",
        usage.usage,
        "harvest:read",
        200,
        schemas.USAGES,
        query={
            "since": "The first day, in UTC.",
            "until": "The last day.",
            "by": "`project`, `user`, `server` or `model`, for held and busy hours.",
        },
    ),
    *research_routes.ROUTES,
    *(route for each in _FEATURES for route in each.ROUTES),
    Route("GET", "/v1/networks", operations.networks, "service:read", 200, many("network")),
    Route("GET", "/v1/automation", operations.automation, "service:read", 200, schemas.AUTOMATION),
    Route(
        "PUT",
        "/v1/automation",
        operations.set_automation,
        "service:manage",
        200,
        schemas.AUTOMATION,
        schemas.AUTOMATION,
    ),
    Route(
        "POST",
        "/v1/vendordata",
        operations.vendordata,
        "vendordata",
        200,
        {"type": "string"},
        schemas.VENDORDATA,
    ),
)
