"""The handshake of VNC's protocol, RFB 3.8, with a guest."""

from __future__ import annotations

import asyncio
import contextlib
import struct

from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes

from nova_gpu.display.target import DisplayTarget, hung_up, not_running, wrong_password
from nova_gpu.errors import DisplayError
from nova_gpu.model.protocols import Protocol

VERSION = b"RFB 003.008\n"
# 32 bits a pixel, little-endian, with red in the lowest byte. It is the one that noVNC asks for.
PIXEL_FORMAT = struct.pack(">BBBBHHHBBB3x", 32, 24, 0, 1, 255, 255, 255, 0, 8, 16)
_VNC_AUTHENTICATION = 2
_SHARED = b"\1"
_SET_PIXEL_FORMAT = bytes(4)
_MAX_NAME_BYTES = 4096
_READ_BYTES = 1 << 18


class RfbConnection:
    """`greeting` is the ServerInit message for the viewer."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self.greeting = b""

    async def read(self) -> bytes:
        with contextlib.suppress(OSError):
            if data := await self._reader.read(_READ_BYTES):
                return data
        raise hung_up()

    async def write(self, data: bytes) -> None:
        try:
            self._writer.write(data)
            await self._writer.drain()
        except OSError as error:
            raise hung_up() from error

    def close(self) -> None:
        self._writer.transport.abort()

    async def _log_in(self, password: str) -> None:
        read = self._reader.readexactly
        if await read(len(VERSION)) != VERSION:
            raise DisplayError("guest", "its VNC server does not speak RFB 3.8")
        await self.write(VERSION)
        if _VNC_AUTHENTICATION not in await read((await read(1))[0]):
            raise DisplayError("guest", "its VNC server takes no password")
        await self.write(bytes([_VNC_AUTHENTICATION]))
        await self.write(response(await read(16), password))
        if await read(4) != bytes(4):
            raise wrong_password(Protocol.VNC)
        await self.write(_SHARED)
        size, name_bytes = struct.unpack(">4s16xI", await read(24))
        if name_bytes > _MAX_NAME_BYTES:
            raise DisplayError("guest", "its VNC server gave a name that is too long")
        await read(name_bytes)
        await self.write(_SET_PIXEL_FORMAT + PIXEL_FORMAT)
        self.greeting = size + PIXEL_FORMAT + bytes(4)


def response(challenge: bytes, password: str) -> bytes:
    """VNC's DES key is the password's first eight bytes, with the bits of each reversed."""
    key = bytes(int(f"{byte:08b}"[::-1], 2) for byte in password.encode()[:8].ljust(8, b"\0"))
    return Cipher(TripleDES(key * 3), modes.ECB()).encryptor().update(challenge)


async def connect(target: DisplayTarget, timeout_s: float) -> RfbConnection:
    """Return once the guest has taken the password."""
    try:
        return await asyncio.wait_for(_connect(target), timeout_s)
    except (ConnectionError, asyncio.IncompleteReadError):
        raise not_running(Protocol.VNC) from None
    except (OSError, asyncio.TimeoutError):
        raise target.silence("the gateway", Protocol.VNC) from None


async def _connect(target: DisplayTarget) -> RfbConnection:
    place = target.address, target.port(Protocol.VNC)
    connection = RfbConnection(*await asyncio.open_connection(*place, limit=_READ_BYTES))
    with contextlib.ExitStack() as unless_started:
        unless_started.callback(connection.close)
        await connection._log_in(target.password)
        unless_started.pop_all()
    return connection
