"""A client of the gateway that is not a browser."""

from __future__ import annotations

import base64
import contextlib
from typing import Any, AsyncIterator

import aiohttp

from nova_gpu.display import guacd
from nova_gpu.errors import DemoError

_TIMEOUT_S = 60


class Viewer:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse[Any]) -> None:
        self._socket = socket
        self._received: list[list[str]] = []

    async def send(self, *elements: object) -> None:
        await self._socket.send_str(guacd.encode(*elements))

    async def next(self, opcode: str) -> list[str]:
        """Skip to such an instruction, and return its arguments."""
        while True:
            while self._received:
                found, *arguments = self._received.pop(0)
                if found == opcode:
                    return arguments
                if found == "error":
                    raise DemoError(arguments[0])
                if found == "sync":
                    await self.send("sync", arguments[0])
            message = await self._socket.receive(_TIMEOUT_S)
            if message.type is not aiohttp.WSMsgType.TEXT:
                raise DemoError("the gateway closed the connection")
            self._received = list(guacd.decode(message.data))

    async def picture(self) -> bytes:
        """Return the start of the next picture on the screen itself, which is layer 0."""
        while (await self.next("img"))[2] != "0":
            pass
        return base64.b64decode((await self.next("blob"))[1])


@contextlib.asynccontextmanager
async def connected(url: str, ticket: str, **options: Any) -> AsyncIterator[Viewer]:
    query = {"ticket": ticket}
    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession())
        opening = http.ws_connect(f"{url}/tunnel", params=query, protocols=["guacamole"], **options)
        yield Viewer(await stack.enter_async_context(opening))


async def first_picture(url: str, ticket: str, **options: Any) -> bytes:
    async with connected(url, ticket, **options) as viewer:
        return await viewer.picture()
