"""Play an xrdp session's sound on its client. Few distributions package xrdp's own sink."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import subprocess
import time
from typing import Iterator

SINK = "rdp"
# The only format that xrdp-chansrv takes, and the size in which it passes sound on: 46 ms.
FORMAT = ("format=s16le", "rate=44100", "channels=2")
BLOCK_BYTES = 8192
SILENCE = bytes(BLOCK_BYTES)
PAUSE_BLOCKS = 5
PLAY, CLOSE = 0, 1


class Chansrv:
    """It listens only while a client is connected. What it cannot take is dropped."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._socket: socket.socket | None = None

    def send(self, kind: int, data: bytes = b"") -> None:
        # The connection may be that of an earlier client, so a failure earns a second try.
        for _ in range(2):
            try:
                if self._socket is None:
                    self._socket = socket.socket(socket.AF_UNIX)
                    self._socket.settimeout(1)
                    self._socket.connect(self._path)
                self._socket.sendall(struct.pack("<II", kind, 8 + len(data)) + data)
                return
            except OSError:
                if self._socket is not None:
                    self._socket.close()
                self._socket = None


def pactl(*arguments: str) -> bytes:
    return subprocess.run(["pactl", *arguments], stdout=subprocess.PIPE).stdout


def blocks() -> Iterator[bytes]:
    """Yield what the session plays, until the sound server ends."""
    if f"\t{SINK}\t".encode() not in pactl("list", "short", "sinks"):
        name = f"sink_name={SINK}", "sink_properties=device.description=RDP"
        pactl("load-module", "module-null-sink", *name, *FORMAT)
    pactl("set-default-sink", SINK)
    options = (f"device={SINK}.monitor", f"latency={BLOCK_BYTES // 2}", *FORMAT)
    command = ["parec", *(f"--{option}" for option in options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parec:
        assert parec.stdout is not None
        while len(block := parec.stdout.read(BLOCK_BYTES)) == BLOCK_BYTES:
            yield block


def x_server() -> float | None:
    """Return what tells this session's X server from a later one. Nothing ends us at logout."""
    number = os.environ["DISPLAY"].rpartition(":")[2].partition(".")[0]
    with contextlib.suppress(OSError):
        return os.stat(f"/tmp/.X11-unix/X{number}").st_mtime
    return None


def main() -> None:
    chansrv = Chansrv("{XRDP_SOCKET_PATH}/{XRDP_PULSE_SINK_SOCKET}".format_map(os.environ))
    ours, silent_blocks = x_server(), PAUSE_BLOCKS
    while x_server() == ours:
        for block in blocks():
            if x_server() != ours:
                return
            silent_blocks = silent_blocks + 1 if block == SILENCE else 0
            if silent_blocks < PAUSE_BLOCKS:
                chansrv.send(PLAY, block)
            elif silent_blocks == PAUSE_BLOCKS:
                chansrv.send(CLOSE)
        time.sleep(1)


if __name__ == "__main__":
    main()
