"""A browser's WebSocket, and the measure of what it is getting."""

from __future__ import annotations

import asyncio
import json
import secrets
import time
from typing import Any, AsyncIterator

from aiohttp import WSMsgType, web

from nova_gpu.broker.gateway.metrics import Labels, ViewerMetrics
from nova_gpu.display import guacd
from nova_gpu.errors import DisplayError
from nova_gpu.model.protocols import GUACD, PATHS

MAX_MESSAGE_BYTES = 64 * 1024
REPORT_S = 2.0
_HEARTBEAT_S = 30
_MESSAGES_PER_TURN = 16
_GUACAMOLE = "guacamole"
_STATUS = {"gateway": 0x0303, "guacd": 0x0200, "network": 0x0202, "guest": 0x0207}
_SESSION_CLOSED = 0x020B


class FinalEnd(DisplayError):
    """Someone meant this connection to end, so its viewer must not reconnect by itself."""


class Viewer:
    """Its WebSocket's subprotocol names the path. A send waits while the browser is behind."""

    def __init__(self) -> None:
        # Pictures are compressed already.
        self.socket = web.WebSocketResponse(
            protocols=[_GUACAMOLE if path == GUACD else path for path in PATHS],
            compress=False,
            max_msg_size=MAX_MESSAGE_BYTES,
            heartbeat=_HEARTBEAT_S,
            autoping=False,
        )
        self.encoder = "unknown"
        self._frames = self._bytes = 0
        self._ping: tuple[bytes, float] | None = None
        self._delay_s = 0.0

    @property
    def path(self) -> str:
        return next((path for path in PATHS if path == self.socket.ws_protocol), GUACD)

    async def send(self, data: str | bytes, frames: int = 0) -> None:
        self._frames += frames
        self._bytes += len(data)
        await (
            self.socket.send_str(data) if isinstance(data, str) else self.socket.send_bytes(data)
        )

    async def messages(self) -> AsyncIterator[str | bytes]:
        count = 0
        async for message in self.socket:
            if message.type is WSMsgType.PING:
                await self.socket.pong(message.data)
            elif message.type is WSMsgType.PONG:
                if self._ping and self._ping[0] == message.data:
                    self._delay_s = time.monotonic() - self._ping[1]
                    self._ping = None
            elif message.type is WSMsgType.ERROR:
                return
            else:
                yield message.data
            # A message that is already waiting would be read without giving others a turn.
            count += 1
            if count % _MESSAGES_PER_TURN == 0:
                await asyncio.sleep(0)

    async def tell_failure(self, failure: DisplayError) -> None:
        is_final = isinstance(failure, FinalEnd)
        if self.path == GUACD:
            status = _SESSION_CLOSED if is_final else _STATUS[failure.hop]
            await self.socket.send_str(guacd.encode("error", failure, status))
        else:
            await self._tell("error", message=str(failure), final=is_final)

    async def report(self, metrics: ViewerMetrics, pool: str, renderer: str) -> None:
        """Tell the page and the metrics what the viewer is getting, until cancelled."""
        while True:
            labels, began = Labels(pool, self.path, self.encoder, renderer), time.monotonic()
            with metrics.viewers.labels(*labels).track_inprogress():
                if self._ping is None:
                    self._ping = secrets.token_bytes(4), began
                    await self.socket.ping(self._ping[0])
                await asyncio.sleep(REPORT_S)
                now = time.monotonic()
                # An answer that is still awaited is at least this late.
                delay_s = now - self._ping[1] if self._ping else self._delay_s
                frames, sent, self._frames, self._bytes = self._frames, self._bytes, 0, 0
                metrics.frames.labels(*labels).inc(frames)
                metrics.bytes.labels(*labels).inc(sent)
                metrics.delay.labels(*labels).observe(delay_s)
                await self._tell(
                    "stats",
                    frames_per_s=round(frames / (now - began), 1),
                    bits_per_s=round(8 * sent / (now - began)),
                    delay_ms=round(1000 * delay_s),
                    encoder=self.encoder,
                )

    async def _tell(self, kind: str, **facts: Any) -> None:
        text = json.dumps({"type": kind, **facts})
        await self.socket.send_str(guacd.encode(kind, text) if self.path == GUACD else text)
