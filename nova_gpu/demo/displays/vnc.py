"""The X server of every stand-in, which serves VNC."""

from __future__ import annotations

import secrets
import struct
import subprocess
from pathlib import Path

from nova_gpu.demo.displays.session import Session
from nova_gpu.model.protocols import Protocol

PROGRAMS = ("Xtigervnc", "tigervncpasswd")


def start(session: Session, address: str, password: str) -> None:
    # An entry for any host and display: family, address, number, method and cookie.
    fields = (b"", b"", b"MIT-MAGIC-COOKIE-1", secrets.token_bytes(16))
    entry = b"\xff\xff" + b"".join(struct.pack(">H", len(field)) + field for field in fields)
    (session.home / ".Xauthority").write_bytes(entry)
    hidden = subprocess.check_output(["tigervncpasswd", "-f"], input=f"{password}\n".encode())
    (session.home / ".vncpasswd").write_bytes(hidden)
    server = session.start(
        *("Xtigervnc", "-displayfd", "1", "-nolisten", "tcp", "-auth", ".Xauthority"),
        *("-interface", address, "-rfbport", str(Protocol.VNC.port), "-UseBlacklist=0"),
        *("-SecurityTypes", "VncAuth", "-rfbauth", ".vncpasswd", "-AlwaysShared"),
        *("-geometry", "1280x720", "-depth", "24", "-SendPrimary=0"),
        stdout=subprocess.PIPE,
    )
    assert server.stdout is not None
    with server.stdout as output:
        number = output.readline().decode().strip()
    session.environment["DISPLAY"] = f":{number}"
    session.remove_if_killed(Path(f"/tmp/.X11-unix/X{number}"))
