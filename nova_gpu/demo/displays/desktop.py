"""A simulated guest's desktop: an X server, a terminal, and its protocol's server."""

from __future__ import annotations

import json
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from nova_gpu.demo import animation
from nova_gpu.demo.displays import h264, rdp, vnc
from nova_gpu.demo.displays.session import Session, find
from nova_gpu.model.protocols import NAMES, Protocol

# Every desktop is a VNC server. These are the other protocols that the demo can serve.
_IN_FRONT = {Protocol.RDP: rdp, Protocol.H264: h264}
ENVIRONMENT_FILE = ".environment.json"

_GREETING = (
    "This stands in for the GPU desktop %s.\\nIt is a real X server on the demo's own machine, "
    "and this shell is yours there.\\n\\n"
)


@dataclass(frozen=True)
class Guest:
    name: str
    address: str
    protocol: str
    password: str

    @classmethod
    def configured_by(cls, script: str, name: str, address: str) -> Guest | None:
        """Return the guest that this set-up script would make, if it is one of ours."""
        found = dict(re.findall(r"^(PROTOCOL|PASSWORD)=(.+)$", script, re.MULTILINE))
        if len(found) < 2 or found["PROTOCOL"] not in NAMES:
            return None
        return cls(name, address, found["PROTOCOL"], shlex.split(found["PASSWORD"])[0])


def missing(protocol: Protocol = Protocol.VNC) -> list[str]:
    """Return what this machine lacks to serve a desktop by the protocol."""
    needed = ["guacd", *vnc.PROGRAMS, "xterm"]
    if protocol in _IN_FRONT:
        needed += _IN_FRONT[protocol].PROGRAMS
    elif protocol is not Protocol.VNC:
        return [f"a stand-in for {protocol.name}"]
    return [program for program in needed if find(program) is None]


class Desktop:
    """A display server on the guest's own loopback address. `home` is its shell's folder.

    A program that is given `environment` runs on the desktop. It is also in ENVIRONMENT_FILE there.
    """

    def __init__(
        self, guest: Guest, home: Path, has_programs: bool = True, moves: bool = True
    ) -> None:
        self._session = Session(home)
        self.environment = self._session.environment
        vnc.start(self._session, guest.address, guest.password)
        if has_programs:
            self._start_programs(guest, moves and guest.protocol == Protocol.H264)
        if in_front := _IN_FRONT.get(Protocol(guest.protocol)):
            in_front.start(self._session, guest.address, guest.password)
        (home / ENVIRONMENT_FILE).write_text(json.dumps(self.environment))

    def stop(self) -> None:
        self._session.stop()

    def _start_programs(self, guest: Guest, moves: bool) -> None:
        shell = ["sh", "-c", f'printf "{_GREETING}" "$0"; exec sh', guest.name]
        if moves:
            # The terminal starts it, so that it lies on top.
            place = f"{animation.COLUMNS}x{animation.ROWS}-24+120"
            moving = ["xterm", "-geometry", place, "-e", sys.executable, "-I", animation.__file__]
            shell[2] = f"{shlex.join(moving)} 2>/dev/null & {shell[2]}"
        colours = ["-bg", "#141a2e", "-fg", "#e8ecf5", "-b", "16", "-bw", "0"]
        font = ["-fa", "Monospace", "-fs", "12"]
        self._session.start("xterm", *font, "-geometry", "190x70+0+0", *colours, "-e", *shell)
