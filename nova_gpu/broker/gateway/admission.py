"""Let one connection in for its ticket, and for as long as it has its grounds."""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any, AsyncIterator, Coroutine, TypeVar

from aiohttp import web

from nova_gpu.broker import origin
from nova_gpu.broker.db.tables import Lease, Pool, Server
from nova_gpu.broker.gateway import tickets
from nova_gpu.broker.gateway.viewer import FinalEnd
from nova_gpu.broker.gateway.watch import DISCONNECTED, ConnectionWatch, Live
from nova_gpu.broker.networks import Network
from nova_gpu.broker.service import Broker
from nova_gpu.display.target import DisplayTarget
from nova_gpu.errors import DisplayError

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Admitted:
    """`pool` is the pool's name, and empty for a server that its owner booted."""

    live: Live
    user_name: str
    pool: str
    server: Server
    network: Network
    target: DisplayTarget

    @property
    def paths(self) -> list[str]:
        return self.network.paths(self.target.display.protocol)

    async def run(self, *work: Coroutine[Any, Any, _Result]) -> _Result:
        """Return the result of the first to end, unless the connection loses its grounds first."""
        tasks: list[asyncio.Future[Any]] = [asyncio.create_task(each) for each in work]
        ended = self.live.ended
        try:
            done, _ = await asyncio.wait([*tasks, ended], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if ended.done():
            kind = FinalEnd if ended.result() == DISCONNECTED else DisplayError
            raise kind("gateway", ended.result())
        result: _Result = done.pop().result()
        return result


def check_origin(broker: Broker, request: web.Request) -> None:
    public_url = broker.conf.gpu_broker.public_url
    if origin.is_foreign(request.headers.get("Origin"), public_url, request.host):
        raise web.HTTPForbidden(text="gateway: this page is from another origin")


@contextlib.asynccontextmanager
async def admit(broker: Broker, watch: ConnectionWatch, ticket: str) -> AsyncIterator[Admitted]:
    own = broker.conf.gpu_broker
    if len(watch.live) >= own.max_connections:
        raise DisplayError("gateway", "it has as many connections as it may; try again later")
    grant = await asyncio.to_thread(tickets.redeem, broker, ticket)
    users = [each.caller.user_id for each in watch.live if each.caller]
    if users.count(grant.caller.user_id) >= own.connections_per_user:
        raise DisplayError("gateway", "you have as many connections as you may; close one")
    live = Live(grant.lease_id, grant.caller, grant.caller.visit, broker.db.clock())
    watch.live.add(live)
    try:
        admitted = await asyncio.to_thread(_route, broker, grant, live)
        live.rules = admitted.target.rules
        yield admitted
    finally:
        watch.live.discard(live)


def _route(broker: Broker, grant: tickets.Grant, live: Live) -> Admitted:
    with broker.db.reading() as session:
        lease = session.get(Lease, grant.lease_id)
        pool = session.get(Pool, lease.pool_id) if lease and lease.pool_id else None
    server, rules = tickets.admit(grant.caller, lease, pool)
    live.disconnects = (lease and lease.disconnects) or 0
    names = grant.caller.user_name, pool.name if pool else ""
    return Admitted(live, *names, server, *broker.route(server, rules))
