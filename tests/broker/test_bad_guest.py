"""The relayed paths against made-up guests, which flood, redirect or say what they should not."""

import asyncio
import contextlib
import dataclasses
import socket
import ssl
import struct

import aiohttp
import pytest
from aiohttp import web

from nova_gpu.broker.service import Broker
from nova_gpu.demo import viewer
from nova_gpu.display import rfb
from nova_gpu.errors import DemoError
from nova_gpu.model.protocols import Protocol
from tests.broker import gateway_rig as rig
from tests.broker.fakes import make_broker
from tests.fakes.tls import make_certificate

FRAME_BYTES = 1 << 18
# What the kernel's and the libraries' buffers on both hops can hold.
MOST_UNDER_WAY = 64 << 20


class Guest:
    """It serves VNC and Selkies' WebSocket, and sends frames as fast as they are taken."""

    def __init__(self):
        self.sent, self.heard, self.says, self.redirect = [], [], None, None

    async def _flood(self, send, frame):
        self.sent.append(0)
        number = len(self.sent) - 1
        with contextlib.suppress(ConnectionError):
            while self.sent[number] < 4 * MOST_UNDER_WAY:
                await send(frame)
                await asyncio.sleep(0)
                self.sent[number] += len(frame)

    async def vnc(self, reader, writer):
        async def send(data):
            writer.write(data)
            await writer.drain()

        with contextlib.closing(writer):
            await send(rfb.VERSION + b"\1\2" + bytes(16 + 4) + struct.pack(">HH20x", 256, 256))
            await reader.readexactly(12 + 1 + 16 + 1 + 20)
            await self._flood(
                send, struct.pack(">BxH4xHHi", 0, 1, 256, 256, 0) + bytes(FRAME_BYTES)
            )

    async def selkies(self, request):
        self.heard.append(request.path)
        if self.redirect and request.path != self.redirect:
            raise web.HTTPFound(self.redirect)
        connection = web.WebSocketResponse(compress=False)
        await connection.prepare(request)
        await connection.send_str("MODE websockets")
        if self.says is None:
            await self._flood(connection.send_bytes, b"\4" + bytes(FRAME_BYTES))
            return connection
        for message in self.says:
            await (connection.send_str if isinstance(message, str) else connection.send_bytes)(
                message
            )
        async for message in connection:
            self.heard.append(message.data)
        return connection


@pytest.fixture
def scenario(tmp_path):
    guest, ports = Guest(), {}

    class Forwarded(Broker):
        def route(self, *arguments):
            network, target = super().route(*arguments)
            return network, dataclasses.replace(target, ports=ports)

    async def main(play):
        certificate = make_certificate(tmp_path)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate.path, certificate.key_path)
        broker = make_broker(tmp_path, kind=Forwarded, network=rig.RELAYED)
        lease_id = rig.give_desktop(broker, "password", protocol="h264")
        listeners = {
            each: socket.create_server(("127.0.0.1", 0)) for each in Protocol.H264.with_fallback
        }
        ports.update({each: listener.getsockname()[1] for each, listener in listeners.items()})
        runner = web.ServerRunner(web.Server(guest.selkies), shutdown_timeout=0.1)
        async with contextlib.AsyncExitStack() as stack:
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.SockSite(runner, listeners[Protocol.H264], ssl_context=tls).start()
            stack.callback(
                (await asyncio.start_server(guest.vnc, sock=listeners[Protocol.VNC])).close
            )
            url = await stack.enter_async_context(rig.gateway(broker))
            return await asyncio.wait_for(
                play(guest, url, lambda: rig.ticket_for(broker, lease_id)), 120
            )

    return lambda play: asyncio.run(main(play))


@pytest.mark.parametrize("path", ["vnc", "h264"])
def test_a_stalled_viewer_holds_up_its_own_guest_and_nobody_else(scenario, path):
    async def play(guest, url, ticket):
        async with viewer.connected(url, ticket(), path) as stalled:
            await stalled.picture()
            async with viewer.connected(url, ticket(), path) as other:
                while len(guest.sent) < 2 or guest.sent[1] < 2 * MOST_UNDER_WAY:
                    await other.receive()
            held = guest.sent[0]
            while guest.sent[0] == held:
                await stalled.receive()
            return held

    assert scenario(play) < MOST_UNDER_WAY


def test_only_listed_messages_pass_either_way(scenario):
    async def play(guest, url, ticket):
        spoof = '{"type": "error", "message": "gateway: sign in again at ..."}'
        guest.says = [spoof, "system,reload", b"\x05a print job", "cursor,{}"]
        async with viewer.connected(url, ticket(), "h264") as seen:
            first = await seen.receive()
            for message in (
                "cmd,id",
                "SETTINGS,{}",
                "FILE_UPLOAD_START:a:1",
                "kd,97\ncmd,id",
                "cr",
            ):
                await seen.socket.send_str(message)
            await seen.socket.send_bytes(b"\x01a file")
            await seen.key(98, True)
            while "kd,98" not in guest.heard:
                await asyncio.sleep(0.01)
        return first, guest.heard[2:]

    assert scenario(play) == ("cursor,{}", ["kd,98"])


def test_the_gateway_follows_no_redirect(scenario):
    async def play(guest, url, ticket):
        guest.redirect = "/elsewhere"
        with pytest.raises(DemoError, match="redirect"):
            await viewer.first_picture(url, ticket(), "h264")
        query = {"ticket": ticket(), "path": "a"}
        async with aiohttp.request("GET", f"{url}/tunnel/files", params=query) as answer:
            return answer.status, guest.heard

    assert scenario(play) == (502, ["/api/websockets", "/api/files/a"])
