"""Clients of the gateway that are not a browser, one for each path."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import json
import struct
import time
from typing import Any, AsyncIterator

import aiohttp

from nova_gpu.display import guacd, rfb, rfb_filter, selkies_filter
from nova_gpu.errors import DemoError
from nova_gpu.model.protocols import GUACD

_TIMEOUT_S = 60
_TIGHT = 7
_HANDSHAKE_STEPS = 4


class Viewer:
    """`stats` is the gateway's last report."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse[Any]) -> None:
        self.socket = socket
        self.stats: dict[str, Any] = {}

    async def picture(self) -> bytes:
        """Return the next picture of the screen, or its start, as the path encodes it."""
        raise NotImplementedError

    async def key(self, keysym: int, pressed: bool) -> None:
        raise NotImplementedError

    async def point(self, x: int, y: int, buttons: int = 0) -> None:
        raise NotImplementedError

    async def type(self, text: str) -> None:
        for keysym in (0xFF0D if letter == "\n" else ord(letter) for letter in text):
            await self.key(keysym, True)
            await self.key(keysym, False)

    async def receive(self) -> str | bytes:
        """Return the next message that is not the gateway's own."""
        deadline = time.monotonic() + _TIMEOUT_S
        while True:
            data = (await self.socket.receive(max(deadline - time.monotonic(), 0.001))).data
            if not isinstance(data, (str, bytes)):
                raise DemoError("the gateway closed the connection")
            if isinstance(data, bytes) or not data.startswith("{"):
                return data
            told = json.loads(data)
            if told["type"] == "error":
                raise DemoError(told["message"])
            self.stats = told


class GuacdViewer(Viewer):
    def __init__(self, socket: aiohttp.ClientWebSocketResponse[Any]) -> None:
        super().__init__(socket)
        self._received: list[list[str]] = []

    async def send(self, *elements: object) -> None:
        await self.socket.send_str(guacd.encode(*elements))

    async def next(self, opcode: str) -> list[str]:
        """Skip to such an instruction, and return its arguments."""
        while True:
            while self._received:
                found, *arguments = self._received.pop(0)
                if found == opcode:
                    return arguments
                if found == "error":
                    raise DemoError(arguments[0])
                if found == "stats":
                    self.stats = json.loads(arguments[0])
                if found == "sync":
                    await self.send("sync", arguments[0])
            self._received = list(guacd.decode(str(await self.receive())))

    async def picture(self) -> bytes:
        while (await self.next("img"))[2] != "0":  # The screen itself is layer 0.
            pass
        return base64.b64decode((await self.next("blob"))[1])

    async def key(self, keysym: int, pressed: bool) -> None:
        await self.send("key", keysym, int(pressed))

    async def point(self, x: int, y: int, buttons: int = 0) -> None:
        await self.send("mouse", x, y, buttons)


class VncViewer(Viewer):
    def __init__(self, socket: aiohttp.ClientWebSocketResponse[Any]) -> None:
        super().__init__(socket)
        self._size = b""
        self._messages = rfb_filter.ToViewer("both")

    async def picture(self) -> bytes:
        is_later = bool(self._size)
        if not is_later:
            *_, greeting = [await self._bytes() for _ in range(_HANDSHAKE_STEPS)]
            self._size = greeting[:4]
            encodings = struct.pack(">BxHI", 2, 1, _TIGHT)
            await self.socket.send_bytes(rfb.VERSION + b"\1\1" + encodings)
        await self.socket.send_bytes(struct.pack(">B?4x4s", 3, is_later, self._size))
        before, update = self._messages.frames, b""
        while self._messages.frames == before:
            update += self._messages.feed(b"" if self._messages.is_behind else await self._bytes())
        return update

    async def key(self, keysym: int, pressed: bool) -> None:
        await self.socket.send_bytes(struct.pack(">B?2xI", 4, pressed, keysym))

    async def point(self, x: int, y: int, buttons: int = 0) -> None:
        await self.socket.send_bytes(struct.pack(">BBHH", 5, buttons, x, y))

    async def _bytes(self) -> bytes:
        data = await self.receive()
        assert isinstance(data, bytes)
        return data


class H264Viewer(Viewer):
    async def picture(self) -> bytes:
        while not selkies_filter.is_frame(message := await self.receive()):
            pass
        assert isinstance(message, bytes)
        await self.socket.send_str(f"CLIENT_FRAME_ACK {int.from_bytes(message[2:4], 'big')}")
        return message[12:]

    async def key(self, keysym: int, pressed: bool) -> None:
        await self.socket.send_str(f"{'kd' if pressed else 'ku'},{keysym}")

    async def point(self, x: int, y: int, buttons: int = 0) -> None:
        await self.socket.send_str(f"m,{x},{y},{buttons},1")


_VIEWERS = {GUACD: GuacdViewer, "vnc": VncViewer, "h264": H264Viewer}


@contextlib.asynccontextmanager
async def connected(url: str, ticket: str, path: str = GUACD, **options: Any) -> AsyncIterator[Any]:
    """Yield the path's viewer."""
    protocols = ["guacamole" if path == GUACD else path]
    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession())
        query = {"ticket": ticket}
        opening = http.ws_connect(f"{url}/tunnel", params=query, protocols=protocols, **options)
        yield _VIEWERS[path](await stack.enter_async_context(opening))


async def first_picture(url: str, ticket: str, path: str = GUACD, **options: Any) -> bytes:
    async with connected(url, ticket, path, **options) as viewer:
        return bytes(await asyncio.wait_for(viewer.picture(), 2 * _TIMEOUT_S))
