"""Relay one browser's WebSocket to its desktop, by the path that it asks for."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import uuid
from typing import Awaitable, Mapping

from aiohttp import web

from nova_gpu.broker.db.tables import Server
from nova_gpu.broker.gateway import admission, path_guacd, path_h264, path_vnc
from nova_gpu.broker.gateway.viewer import Viewer
from nova_gpu.broker.gateway.watch import ConnectionWatch
from nova_gpu.broker.service import Broker
from nova_gpu.display import guacd
from nova_gpu.errors import CloudError, DisplayError, NovaGpuError
from nova_gpu.model.protocols import GUACD

LOG = logging.getLogger(__name__)

_GOODBYE_S = 2
_PATHS = {GUACD: path_guacd.opened, "vnc": path_vnc.opened, "h264": path_h264.opened}


class Gateway:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self.watch = ConnectionWatch(broker)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        admission.check_origin(self._broker, request)
        viewer = Viewer()
        await viewer.socket.prepare(request)
        try:
            if viewer.path == GUACD:
                await viewer.send(guacd.encode("", uuid.uuid4()))
            await self._serve(viewer, request.query)
        except NovaGpuError as error:
            failure = (
                error if isinstance(error, DisplayError) else DisplayError("gateway", str(error))
            )
            LOG.info("A connection from %s ended: %s", request.remote, failure)
            await _briefly(viewer.tell_failure(failure))
        except ConnectionError:
            pass
        if not await _briefly(viewer.socket.close()) and request.transport is not None:
            request.transport.abort()
        return viewer.socket

    async def _serve(self, viewer: Viewer, query: Mapping[str, str]) -> None:
        async with contextlib.AsyncExitStack() as stack:
            admitting = admission.admit(self._broker, self.watch, query.get("ticket", ""))
            way = await stack.enter_async_context(admitting)
            if viewer.path not in way.paths:
                raise DisplayError("gateway", f"this desktop has no {viewer.path} path")
            try:
                pumps = await stack.enter_async_context(_PATHS[viewer.path](viewer, way, query))
            except DisplayError as error:
                raise await asyncio.to_thread(self._diagnose, way.server, error) from None
            LOG.info("%r connected to %s by %s", way.user_name, way.server.nova_id, viewer.path)
            renderer = {None: "unknown", "software": "software"}.get(way.server.renderer, "gpu")
            reports = viewer.report(self._broker.viewer_metrics, way.pool, renderer)
            await way.run(*(pump() for pump in pumps), reports)

    def _diagnose(self, server: Server, error: DisplayError) -> DisplayError:
        """A server that is off looks just like a broken network."""
        if error.hop != "guacd" and server.nova_id is not None:
            with contextlib.suppress(CloudError):
                found = self._broker.nova.find(server.nova_id)
                if found is None or not found.is_running:
                    return DisplayError(
                        "guest", f"Nova shows it {found.status if found else 'gone'}"
                    )
        return error


async def _briefly(farewell: Awaitable[object]) -> bool:
    """A browser that has stopped reading must not keep its connection by that."""
    try:
        await asyncio.wait_for(farewell, _GOODBYE_S)
    except (asyncio.TimeoutError, ConnectionError):
        return False
    return True
