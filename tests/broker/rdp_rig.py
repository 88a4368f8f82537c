"""A Guacamole client for sound, files and the clipboard, and a tone to find in the sound."""

import array
import asyncio
import base64
import cmath
import contextlib
import itertools
import math
import time

from nova_gpu.display import guacd
from nova_gpu.display.metadata import Display
from nova_gpu.display.target import DisplayTarget, Screen
from nova_gpu.model.protocols import Protocol

RATE, TONE_HZ, LOUDNESS = 44100, 440, 12000
PLAY = f"pacat --format=s16le --rate={RATE} --channels=1 --latency-msec=100"
BINARY = "application/octet-stream"
BLOB_BYTES = 6048


def tone(seconds=1):
    wave = (math.sin(2 * math.pi * TONE_HZ * at / RATE) for at in range(RATE * seconds))
    return array.array("h", (int(LOUDNESS * level) for level in wave)).tobytes()


def has_tone(stereo):
    """Whether some tenth of a second has the tone at nearly its full loudness."""
    left, length = array.array("h", stereo)[::2], RATE // 10
    turns = [cmath.exp(2j * math.pi * TONE_HZ * at / RATE) for at in range(length)]
    parts = (left[start : start + length] for start in range(0, len(left), length))
    levels = (2 * abs(sum(map(complex.__mul__, turns, part))) / length for part in parts)
    return any(level > 0.8 * LOUDNESS for level in levels)


async def until(look, limit_s=60):
    """Return its first true answer. It runs in a thread, since it may wait for the client."""
    deadline = time.monotonic() + limit_s
    while not (found := await asyncio.to_thread(look)):
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.02)
    return found


class Client:
    """It keeps all that guacd says."""

    def __init__(self, receive, send):
        self._receive, self._send = receive, send
        self._said, self._streams = [], {}
        self._opened = []
        self._indexes = itertools.count()

    async def __aenter__(self):
        self._reading = asyncio.ensure_future(self._read())
        return self

    async def __aexit__(self, *_):
        self._reading.cancel()
        await asyncio.gather(self._reading, return_exceptions=True)

    async def _read(self):
        while True:
            for opcode, *arguments in guacd.decode(await self._receive()):
                if opcode in ("audio", "clipboard", "file", "body", "img"):
                    index = arguments[opcode == "body"]
                    self._streams[index] = stream = Stream(index, opcode, arguments[-1])
                    self._opened.append(stream)
                self._said.append((opcode, arguments))
                if opcode == "sync":
                    await self.send("sync", arguments[0])
                elif opcode == "blob" and (stream := self._streams.get(arguments[0])):
                    stream.data += base64.b64decode(arguments[1])
                    if stream.kind in ("file", "body"):
                        await self.send("ack", stream.index, "OK", 0)
                elif opcode == "end" and (stream := self._streams.get(arguments[0])):
                    stream.has_ended = True

    async def send(self, *elements):
        await self._send(guacd.encode(*elements))

    def all(self, opcode):
        return [arguments for said, arguments in self._said if said == opcode]

    def _of(self, kind):
        return [stream for stream in self._opened if stream.kind == kind]

    def sound(self):
        return b"".join(stream.data for stream in self._of("audio"))

    def clipboard(self):
        return next((stream.data for stream in reversed(self._of("clipboard"))), None)

    async def copy(self, data):
        index = next(self._indexes)
        await self.send("clipboard", index, "text/plain")
        await self._blobs(index, data)

    async def settle(self):
        """Return once guacd has dealt with all that came before. It refuses a pipe aloud."""
        index = next(self._indexes)
        await self.send("pipe", index, BINARY, "no-such")
        await self._answer(index)

    async def file(self, name, data):
        index = next(self._indexes)
        await self.send("file", index, BINARY, name)
        return await self._upload(index, data)

    async def put(self, path, data):
        index = next(self._indexes)
        await self.send("put", await self._drive(), index, BINARY, path)
        return await self._upload(index, data)

    async def get(self, path, acks_ahead=1):
        """Return None where guacd refuses, which it does in silence."""
        before = len(self._of("body"))
        await self.send("get", await self._drive(), path)
        await self.settle()
        for stream in self._of("body")[before:]:
            return await self._download(stream, acks_ahead)
        return None

    async def offered(self):
        """Return the files that the guest has put in the drive's folder Download, by name."""
        await self.settle()
        return {stream.name: await self._download(stream, 1) for stream in self._of("file")}

    async def _download(self, stream, acks_ahead):
        await self._send(guacd.encode("ack", stream.index, "OK", 0) * acks_ahead)
        await until(lambda: stream.has_ended)
        return stream.data

    async def _drive(self):
        return (await until(lambda: self.all("filesystem")))[0][0]

    async def _answer(self, index):
        acks = await until(lambda: [ack for ack in self.all("ack") if ack[0] == str(index)])
        return acks[0][2] == "0"

    async def _upload(self, index, data):
        """The data is sent even after a refusal, which must not depend on the client's manners."""
        is_taken = await self._answer(index)
        await self._blobs(index, data)
        await self.settle()
        return is_taken

    async def _blobs(self, index, data):
        for at in range(0, len(data), BLOB_BYTES):
            await self.send("blob", index, base64.b64encode(data[at : at + BLOB_BYTES]).decode())
        await self.send("end", index)


class Stream:
    def __init__(self, index, kind, name):
        self.index, self.kind, self.name = index, kind, name
        self.data, self.has_ended = b"", False


@contextlib.asynccontextmanager
async def through_guacd(guacd_port, address, password, drive, port=Protocol.RDP.port):
    """Yield a client that has no gateway in its way."""
    display, ports = Display(Protocol.RDP), {Protocol.RDP: port}
    target = DisplayTarget(display, address, password, drive=drive and str(drive), ports=ports)
    connection, first = await guacd.connect(("127.0.0.1", guacd_port), target, Screen(), 120)
    unread = [first]

    async def receive():
        return unread.pop() if unread else await connection.read()

    with contextlib.closing(connection):
        async with Client(receive, connection.write) as client:
            yield client
