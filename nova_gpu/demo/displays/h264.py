"""Selkies on a stand-in's X server."""

from __future__ import annotations

from nova_gpu.demo.displays.session import Session
from nova_gpu.display.guest import SCRIPTS
from nova_gpu.display.metadata import DEFAULT_USER
from nova_gpu.model.protocols import Protocol

PROGRAMS = ("selkies", "pulseaudio", "openssl")


def start(session: Session, address: str, password: str) -> None:
    """Start it as a real guest does, but on this guest's address alone."""
    session.start_sound("output")
    folder = session.make_certificate().parent
    (folder / "password").write_text(password)
    where = f"--addr={address}", f"--port={Protocol.H264.port}"
    session.start("sh", str(SCRIPTS / "selkies.sh"), str(folder), DEFAULT_USER, *where)
