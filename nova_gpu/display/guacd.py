"""The Guacamole protocol, and the handshake with guacd."""

from __future__ import annotations

import asyncio
import codecs
import contextlib
from typing import Iterator

from nova_gpu.display.target import DisplayTarget, Screen, not_running, wrong_password
from nova_gpu.errors import DisplayError
from nova_gpu.model.protocols import Protocol
from nova_gpu.model.transfer_rules import lets_in, lets_out

# guacd's own limit is 8 KiB, but a clipboard or a name of multi-byte text can pass it.
MAX_INSTRUCTION = 1 << 20
_READ_BYTES = 1 << 16
_VERSION = "VERSION_1_1_0"
_HUNG = "it takes connections, but says nothing"

_LAYER_ARGUMENT = {"img": 2, "copy": 6, "cfill": 1}
_TIMED_OUT = (0x0202, 0x0208)
_UNAUTHORIZED = (0x0301, 0x0303)
_DRIVE = {"enable-drive": "true", "drive-name": "Transfer", "create-drive-path": "true"}


def protocol_of(target: DisplayTarget) -> Protocol:
    return target.display.protocol.with_fallback[-1]


def parameters(target: DisplayTarget) -> dict[str, str]:
    """Return what guacd needs to connect to the display."""
    protocol, rules = protocol_of(target), target.rules
    values = {
        "hostname": target.address,
        "port": str(target.port(protocol)),
        "password": target.password,
        "disable-copy": str(not lets_out(rules.clipboard)).lower(),
        "disable-paste": str(not lets_in(rules.clipboard)).lower(),
        "color-depth": "24",
    }
    if target.drive is not None and rules.files != "off":
        values.update(_DRIVE)
        values["drive-path"] = target.drive
        values["disable-download"] = str(not lets_out(rules.files)).lower()
        values["disable-upload"] = str(not lets_in(rules.files)).lower()
    for name, value in (protocol.record.guacd_parameters or {}).items():
        values[name] = value.format(user=target.display.user)
    return values


def encode(*elements: object) -> str:
    """Lengths count characters, not bytes."""
    return ",".join(f"{len(text)}.{text}" for text in map(str, elements)) + ";"


def whole_length(text: str) -> int:
    """How much of the start of `text` is whole instructions. Raises ValueError for nonsense."""
    whole = position = 0
    while (dot := text.find(".", position, position + 8)) >= 0:
        digits = text[position:dot]
        if not (digits.isascii() and digits.isdigit()):
            raise ValueError("an element does not start with its length")
        position = dot + int(digits) + 2
        if position - whole > MAX_INSTRUCTION:
            raise ValueError("an instruction is too long")
        if position > len(text):
            return whole
        if text[position - 1] == ";":
            whole = position
        elif text[position - 1] != ",":
            raise ValueError("an element is not as long as it says")
    if len(text) - position >= 8:
        raise ValueError("an element does not start with its length")
    return whole


def decode(text: str) -> Iterator[list[str]]:
    """`text` must be whole instructions."""
    position, elements = 0, []
    while position < len(text):
        dot = text.index(".", position)
        position = dot + int(text[position:dot]) + 2
        elements.append(text[dot + 1 : position - 1])
        if text[position - 1] == ";":
            yield elements
            elements = []


class GuacdConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = ""
        self.has_answered = False

    async def read(self) -> str:
        """One or more whole instructions."""
        try:
            while not (length := whole_length(self._pending)):
                data = await self._reader.read(_READ_BYTES)
                if not data:
                    raise DisplayError("guacd", "it closed the connection")
                self._pending += self._decoder.decode(data)
        except (OSError, ValueError) as error:
            raise DisplayError("guacd", f"its answer broke off: {error}") from error
        text, self._pending = self._pending[:length], self._pending[length:]
        self.has_answered = True
        return text

    async def write(self, text: str) -> None:
        try:
            self._writer.write(text.encode(errors="replace"))
            await self._writer.drain()
        except OSError as error:
            raise DisplayError("guacd", "it closed the connection") from error

    def close(self) -> None:
        """Without the goodbye guacd would stay connected to the guest for 15 s more."""
        if not self._writer.is_closing():
            self._writer.write(encode("disconnect").encode())
        self._writer.transport.abort()

    async def _start(self, target: DisplayTarget, screen: Screen) -> str:
        await self.write(encode("select", protocol_of(target).value))
        opcode, *names = next(decode(await self.read()))
        if opcode != "args":
            raise DisplayError("guacd", f"it does not offer {protocol_of(target).value}")
        values = {name: _VERSION for name in names if name.startswith("VERSION_")}
        values.update(parameters(target))
        if target.rules.files != "both" and not {"disable-download", "disable-upload"} <= {*names}:
            values["enable-drive"] = "false"  # Before 1.2 a drive is open both ways.
        restricts = target.rules.clipboard != "both"
        if restricts and not {"disable-copy", "disable-paste"} <= set(names):
            raise DisplayError("guacd", "it cannot restrict the clipboard; upgrade it to 1.1")
        await self.write(
            encode("size", screen.width, screen.height, 96)
            + encode("audio", "audio/L16")
            + encode("video")
            + encode("image", "image/png", "image/jpeg", "image/webp")
            + encode("connect", *(values.get(name, "") for name in names))
        )
        return await self._first_frame(target)

    async def _first_frame(self, target: DisplayTarget) -> str:
        """Return the instructions up to a drawing on the screen and the `sync` that ends its frame.

        Neither is proof alone. Before an RDP guest has answered, guacd 1.5.4 and 1.5.5 draw a blank
        screen, and 1.6 sends a `sync`.
        """
        received, has_drawn = "", False
        while len(received) < MAX_INSTRUCTION:
            text = await self.read()
            received += text
            for opcode, *arguments in decode(text):
                # Where the guest refuses at once, guacd's error can be lost before it says goodbye.
                if opcode in ("error", "disconnect"):
                    raise _failure(target, arguments)
                has_drawn = has_drawn or _draws_on_screen(opcode, arguments)
                if opcode == "sync":
                    if has_drawn:
                        return received
                    await self.write(encode("sync", *arguments[:1]))
        if has_drawn:
            return received  # No blank screen is this large.
        raise DisplayError("guacd", "it sent much, but no picture")


async def connect(
    guacd: tuple[str, int], target: DisplayTarget, screen: Screen, timeout_s: float
) -> tuple[GuacdConnection, str]:
    """Return once the guest's display has answered, with the instructions received until then."""
    connection = await _open(guacd, timeout_s)
    with contextlib.ExitStack() as unless_started:
        unless_started.callback(connection.close)
        try:
            received = await asyncio.wait_for(connection._start(target, screen), timeout_s)
        except asyncio.TimeoutError:
            if not connection.has_answered:
                raise DisplayError("guacd", _HUNG) from None
            raise target.silence("guacd", protocol_of(target)) from None
        unless_started.pop_all()
    return connection, received


async def check(guacd: tuple[str, int], timeout_s: float) -> None:
    """Raise DisplayError unless guacd begins a handshake."""
    with contextlib.closing(await _open(guacd, timeout_s)) as connection:
        await connection.write(encode("select", Protocol.VNC.value))
        try:
            await asyncio.wait_for(connection.read(), timeout_s)
        except asyncio.TimeoutError:
            raise DisplayError("guacd", _HUNG) from None


async def _open(guacd: tuple[str, int], timeout_s: float) -> GuacdConnection:
    try:
        opening = asyncio.open_connection(*guacd, limit=_READ_BYTES)
        return GuacdConnection(*await asyncio.wait_for(opening, timeout_s))
    except (OSError, asyncio.TimeoutError) as error:
        raise DisplayError("guacd", "it does not answer; is it running?") from error


def _draws_on_screen(opcode: str, arguments: list[str]) -> bool:
    place = _LAYER_ARGUMENT.get(opcode)
    return place is not None and arguments[place : place + 1] == ["0"]


def _failure(target: DisplayTarget, arguments: list[str]) -> DisplayError:
    status = int(arguments[1]) if arguments[1:] and arguments[1].isdigit() else 0
    protocol = protocol_of(target)
    if status in _TIMED_OUT:
        return target.silence("guacd", protocol)
    return wrong_password(protocol) if status in _UNAUTHORIZED else not_running(protocol)
