"""The path that relays a guest's H.264 and Opus to the browser's own decoders."""

from __future__ import annotations

import asyncio
import contextlib
from typing import AsyncIterator, Mapping

from nova_gpu.broker.gateway.admission import Admitted
from nova_gpu.broker.gateway.paths import CONNECT_TIMEOUT_S, Pumps, screen_in
from nova_gpu.broker.gateway.viewer import FinalEnd, Viewer
from nova_gpu.display import selkies, selkies_filter


@contextlib.asynccontextmanager
async def opened(viewer: Viewer, way: Admitted, query: Mapping[str, str]) -> AsyncIterator[Pumps]:
    clipboard = way.target.rules.clipboard

    async def to_browser() -> None:
        while True:
            # A read that finds a message waiting gives no other connection a turn.
            await asyncio.sleep(0)
            message = await connection.read()
            if selkies_filter.may_reach_viewer(message, clipboard):
                await viewer.send(message, selkies_filter.is_frame(message))
            elif selkies_filter.is_taken_over(message):
                raise FinalEnd("guest", "it has been opened in another window")
            else:
                viewer.encoder = selkies_filter.encoder_in(message) or viewer.encoder

    async def to_guest() -> None:
        async for message in viewer.messages():
            if isinstance(message, str) and selkies_filter.may_reach_guest(message, clipboard):
                await connection.write(message)

    wishes = screen_in(query), query.get("colour") == "full"
    async with selkies.connected(way.target, *wishes, CONNECT_TIMEOUT_S) as connection:
        yield to_browser, to_guest
