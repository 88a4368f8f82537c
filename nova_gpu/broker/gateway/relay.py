"""Relay one browser's WebSocket to guacd."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import uuid
from typing import Any, Awaitable, Mapping

from aiohttp import WSMsgType, web

from nova_gpu.broker import origin
from nova_gpu.broker.db.tables import Lease, Pool, Server
from nova_gpu.broker.gateway import tickets
from nova_gpu.broker.gateway.watch import ConnectionWatch, Live
from nova_gpu.broker.service import Broker
from nova_gpu.display import guacd
from nova_gpu.errors import CloudError, DisplayError, NovaGpuError

LOG = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 12
MAX_MESSAGE_BYTES = 64 * 1024
_GOODBYE_S = 2
_HEARTBEAT_S = 30
# What Guacamole's own tunnel keeps to itself has an empty opcode.
_INTERNAL = "0.,"
_STATUS = {"gateway": 0x0303, "guacd": 0x0200, "network": 0x0202, "guest": 0x0207}


class Gateway:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self.watch = ConnectionWatch(broker)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        own = self._broker.conf.gpu_broker
        if origin.is_foreign(request.headers.get("Origin"), own.public_url, request.host):
            raise web.HTTPForbidden(text="gateway: this page is from another origin")
        # Pictures are compressed already.
        socket = web.WebSocketResponse(
            protocols=["guacamole"],
            compress=False,
            max_msg_size=MAX_MESSAGE_BYTES,
            heartbeat=_HEARTBEAT_S,
        )
        await socket.prepare(request)
        try:
            await socket.send_str(guacd.encode("", uuid.uuid4()))
            await self._serve(socket, request.query)
        except NovaGpuError as error:
            failure = (
                error if isinstance(error, DisplayError) else DisplayError("gateway", str(error))
            )
            LOG.info("A connection from %s ended: %s", request.remote, failure)
            await _briefly(socket.send_str(guacd.encode("error", failure, _STATUS[failure.hop])))
        except ConnectionError:
            pass
        if not await _briefly(socket.close()) and request.transport is not None:
            request.transport.abort()
        return socket

    async def _serve(self, socket: web.WebSocketResponse, query: Mapping[str, str]) -> None:
        broker = self._broker
        if len(self.watch.live) >= broker.conf.gpu_broker.max_connections:
            raise DisplayError("gateway", "it has as many connections as it may; try again later")
        grant = await asyncio.to_thread(tickets.redeem, broker, query.get("ticket", ""))
        users = [each.caller.user_id for each in self.watch.live if each.caller]
        if users.count(grant.caller.user_id) >= broker.conf.gpu_broker.connections_per_user:
            raise DisplayError("gateway", "you have as many connections as you may; close one")
        live = Live(grant.lease_id, grant.caller, grant.caller.visit, broker.db.clock())
        self.watch.live.add(live)
        try:
            server, address, target = await asyncio.to_thread(self._route, grant)
            try:
                connection, first = await guacd.connect(
                    address, target, _screen(query), CONNECT_TIMEOUT_S
                )
            except DisplayError as error:
                raise await asyncio.to_thread(self._diagnose, server, error) from None
            with contextlib.closing(connection):
                LOG.info("%r connected to %s", grant.caller.user_name, server.nova_id)
                await socket.send_str(first)
                await _relay(socket, connection, live)
        finally:
            self.watch.live.discard(live)

    def _route(self, grant: tickets.Grant) -> tuple[Server, tuple[str, int], guacd.DisplayTarget]:
        with self._broker.db.reading() as session:
            lease = session.get(Lease, grant.lease_id)
            pool = session.get(Pool, lease.pool_id) if lease and lease.pool_id else None
        server, clipboard = tickets.admit(grant.caller, lease, pool)
        return (server, *self._broker.route(server, clipboard))

    def _diagnose(self, server: Server, error: DisplayError) -> DisplayError:
        """To guacd, a server that is off looks just like a broken network."""
        if error.hop != "guacd" and server.nova_id is not None:
            with contextlib.suppress(CloudError):
                found = self._broker.nova.find(server.nova_id)
                if found is None or not found.is_running:
                    return DisplayError(
                        "guest", f"Nova shows it {found.status if found else 'gone'}"
                    )
        return error


async def _relay(
    socket: web.WebSocketResponse, connection: guacd.GuacdConnection, live: Live
) -> None:
    async def to_browser() -> None:
        # Nothing is read while a send waits, so a slow browser slows guacd and costs no memory.
        while True:
            await socket.send_str(await connection.read())

    async def to_guacd() -> None:
        async for message in socket:
            if message.type is not WSMsgType.TEXT:
                return
            if message.data.startswith(_INTERNAL):
                await socket.send_str(message.data)
            else:
                await connection.write(message.data)

    tasks: list[asyncio.Future[Any]] = [
        asyncio.create_task(to_browser()),
        asyncio.create_task(to_guacd()),
    ]
    try:
        done, _ = await asyncio.wait([*tasks, live.ended], return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    if live.ended.done():
        raise DisplayError("gateway", live.ended.result())
    done.pop().result()


async def _briefly(farewell: Awaitable[object]) -> bool:
    """A browser that has stopped reading must not keep its connection by that."""
    try:
        await asyncio.wait_for(farewell, _GOODBYE_S)
    except (asyncio.TimeoutError, ConnectionError):
        return False
    return True


def _screen(query: Mapping[str, str]) -> guacd.Screen:
    def number(name: str, default: int, least: int, most: int) -> int:
        text = query.get(name, "")[:6]
        return min(max(int(text), least), most) if text.isascii() and text.isdigit() else default

    return guacd.Screen(number("width", 1024, 320, 8192), number("height", 768, 200, 8192))
