"""The path through guacd, which encodes an RDP or VNC desktop anew for Guacamole's client."""

from __future__ import annotations

import contextlib
import re
from typing import AsyncIterator, Mapping

from nova_gpu.broker.gateway.admission import Admitted
from nova_gpu.broker.gateway.paths import CONNECT_TIMEOUT_S, Pumps, screen_in
from nova_gpu.broker.gateway.viewer import Viewer
from nova_gpu.display import guacd

# What Guacamole's own tunnel keeps to itself has an empty opcode.
_INTERNAL = "0.,"
_SYNC = "4.sync,"
_DRAWING = re.compile(r"3\.img,|4\.copy,|5\.cfill,")


@contextlib.asynccontextmanager
async def opened(viewer: Viewer, way: Admitted, query: Mapping[str, str]) -> AsyncIterator[Pumps]:
    arguments = way.network.guacd, way.target, screen_in(query), CONNECT_TIMEOUT_S
    connection, first = await guacd.connect(*arguments)
    viewer.encoder = "guacd"

    async def to_browser() -> None:
        text, has_drawn = first, False
        while True:
            # guacd also sends a `sync` now and then while nothing changes.
            *ended, begun = text.split(_SYNC)
            frames = 0
            for part in ended:
                frames += has_drawn or _DRAWING.search(part) is not None
                has_drawn = False
            has_drawn = has_drawn or _DRAWING.search(begun) is not None
            await viewer.send(text, frames)
            text = await connection.read()

    async def to_guest() -> None:
        async for message in viewer.messages():
            if not isinstance(message, str):
                return
            if message.startswith(_INTERNAL):
                await viewer.send(message)
            else:
                await connection.write(message)

    with contextlib.closing(connection):
        yield to_browser, to_guest
