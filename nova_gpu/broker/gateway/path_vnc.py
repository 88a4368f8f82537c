"""The path that relays a guest's VNC to noVNC. The gateway gives the password itself."""

from __future__ import annotations

import asyncio
import contextlib
from typing import AsyncIterator, Mapping

from nova_gpu.broker.gateway.admission import Admitted
from nova_gpu.broker.gateway.paths import CONNECT_TIMEOUT_S, Pumps
from nova_gpu.broker.gateway.viewer import Viewer
from nova_gpu.display import rfb, rfb_filter
from nova_gpu.errors import DisplayError

_ONLY_NO_AUTHENTICATION = b"\1\1"
_PAUSE_S = 0.002
_LOGGED_IN = bytes(4)
# The viewer's version, its choice of authentication, and whether it shares the desktop.
_VIEWERS_HANDSHAKE_BYTES = len(rfb.VERSION) + 2


@contextlib.asynccontextmanager
async def opened(viewer: Viewer, way: Admitted, _: Mapping[str, str]) -> AsyncIterator[Pumps]:
    connection = await rfb.connect(way.target, CONNECT_TIMEOUT_S)
    viewer.encoder = "tight"

    async def to_browser() -> None:
        # There is only one way through this handshake, so no answer need be awaited.
        # noVNC takes one step of it for each message.
        for step in (rfb.VERSION, _ONLY_NO_AUTHENTICATION, _LOGGED_IN, connection.greeting):
            await viewer.send(step)
        messages = rfb_filter.ToViewer(way.target.rules.clipboard)
        while True:
            before = messages.frames
            try:
                data = await _filtered(messages, await connection.read())
            except ValueError as error:
                raise DisplayError("guest", f"its VNC server sent {error}") from None
            if data:
                await viewer.send(data, messages.frames - before)

    async def to_guest() -> None:
        messages = rfb_filter.ToGuest(way.target.rules.clipboard)
        skip = _VIEWERS_HANDSHAKE_BYTES
        async for message in viewer.messages():
            if not isinstance(message, bytes):
                return
            try:
                await connection.write(await _filtered(messages, message[skip:]))
            except ValueError as error:
                raise DisplayError("gateway", f"the viewer sent {error}") from None
            skip = max(skip - len(message), 0)

    with contextlib.closing(connection):
        yield to_browser, to_guest


async def _filtered(messages: rfb_filter.Filter, data: bytes) -> bytes:
    """A flood of tiny messages must not keep the other connections from their turns."""
    parts = [messages.feed(data)]
    while messages.is_behind:
        await asyncio.sleep(_PAUSE_S)
        parts.append(messages.feed(b""))
    return b"".join(parts)
