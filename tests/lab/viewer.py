"""The clients that the desktops' tests need besides the gateway rig's."""

import asyncio
import contextlib
import dataclasses
import socket
import struct
import tempfile
from pathlib import Path

from nova_gpu.broker.service import Broker
from nova_gpu.demo import viewer
from nova_gpu.display import rfb
from tests.broker import gateway_rig
from tests.broker.fakes import make_broker

TIMEOUT_S = 60
_EXTENDED_DESKTOP_SIZE = -308
_SET_ENCODINGS = 2
_SET_DESKTOP_SIZE = 251
_UNICODE_KEYSYM = 0x01000000


def greeting(port):
    """What a VNC server says to a probe, which then hangs up."""
    with socket.create_connection(("127.0.0.1", port), TIMEOUT_S) as connection:
        return connection.recv(12)


@contextlib.asynccontextmanager
async def resized(target, width, height):
    """Stay connected by VNC, having asked for another size."""
    with contextlib.closing(await rfb.connect(target, TIMEOUT_S)) as connection:
        await connection.write(struct.pack(">BxHi", _SET_ENCODINGS, 1, _EXTENDED_DESKTOP_SIZE))
        screen = struct.pack(">IHHHHI", 1, 0, 0, width, height, 0)
        await connection.write(struct.pack(">BxHHBx", _SET_DESKTOP_SIZE, width, height, 1) + screen)
        yield


@contextlib.asynccontextmanager
async def gateway(protocol, ports, password):
    """Yield the URL of a gateway in front of the guest, and a function that issues a ticket."""

    class Forwarded(Broker):
        def route(self, *arguments):
            network, target = super().route(*arguments)
            return network, dataclasses.replace(target, address="127.0.0.1", ports=ports)

    with tempfile.TemporaryDirectory() as folder:
        broker = make_broker(Path(folder), kind=Forwarded, network=gateway_rig.RELAYED)
        lease_id = gateway_rig.give_desktop(broker, password, protocol=protocol.value)
        async with gateway_rig.gateway(broker) as url:
            yield url, lambda: gateway_rig.ticket_for(broker, lease_id)


@contextlib.asynccontextmanager
async def watching(protocol, ports, password, path):
    """Yield a viewer that has had its first picture."""
    async with gateway(protocol, ports, password) as (url, ticket):
        opening = viewer.connected(url, ticket(), path)
        async with opening as client:
            await client.picture()
            yield client


async def type_into_terminal(desk, client, text):
    """Type a line as the portal does, and return what a terminal on the desktop read."""

    async def keep_watching():
        while True:
            await client.socket.receive()

    watcher = asyncio.ensure_future(keep_watching())
    reader = "touch /tmp/reading; read -r _; grep -m 1 . >/tmp/typed"
    terminal = f"xfce4-terminal --disable-server --maximize -x sh -c '{reader}'"
    start = f"rm -f /tmp/reading /tmp/typed; {desk.in_session(terminal)} >/dev/null 2>&1 &"
    # An emulated guest can take so long over a key that X would repeat it.
    await asyncio.to_thread(desk.run, desk.in_session("xset r off"))
    await asyncio.to_thread(desk.run, start)
    await asyncio.to_thread(desk.wait_for, "test -e /tmp/reading")
    # A click gives it the keys, and its first line shows that it has them.
    while not await asyncio.to_thread(desk.run, "ls /tmp | grep -x typed || true"):
        for buttons in (0, 1, 0):
            await client.point(400, 400, buttons)
        await client.type("\n")
        await asyncio.sleep(2)
    for letter in text:
        keysym = ord(letter) | (_UNICODE_KEYSYM if ord(letter) > 0xFF else 0)
        await client.key(keysym, True)
        await client.key(keysym, False)
        # As a person does, it types no faster than the guest answers.
        await asyncio.to_thread(desk.run, desk.in_session("xset q"))
    await client.type("\n")
    typed = await asyncio.to_thread(desk.wait_for, "grep . /tmp/typed")
    watcher.cancel()
    return typed
