"""Real display servers, which stand in for the desktops of simulated guests."""

from __future__ import annotations

import json
import os
import re
import secrets
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from nova_gpu.demo import animation
from nova_gpu.display.guest import SCRIPTS
from nova_gpu.display.metadata import DEFAULT_USER
from nova_gpu.model.protocols import NAMES, Protocol

# Every desktop is a VNC server. These are the protocols that the demo can serve, each with the
# programs that it needs in front of that.
_FOR_ALL = ("guacd", "Xtigervnc", "tigervncpasswd", "xterm")
_IN_FRONT = {
    Protocol.VNC: (),
    Protocol.RDP: ("xrdp", "openssl"),
    Protocol.H264: ("selkies", "pulseaudio", "openssl"),
}
ENVIRONMENT_FILE = ".environment.json"

_GREETING = (
    "This stands in for the GPU desktop %s.\\nIt is a real X server on the demo's own machine, "
    "and this shell is yours there.\\n\\n"
)
# xrdp hands the password on to the VNC server, so it needs no account on this machine.
_XRDP = """\
[Globals]
port=tcp://{address}:{port}
security_layer=tls
certificate={folder}/tls.pem
key_file={folder}/tls.pem
autorun=desktop
allow_channels=true
max_bpp=32
[Logging]
LogFile={folder}/xrdp.log
EnableSyslog=false
[Channels]
cliprdr=true
drdynvc=true
[desktop]
name=desktop
lib=libvnc.so
ip={address}
port={vnc_port}
username=na
password=ask
"""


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


def find(program: str) -> str | None:
    return shutil.which(program, path=_search_path())


def _search_path() -> str:
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath), "/usr/sbin"]
    return os.pathsep.join(folders)


def _make_certificate(folder: Path) -> None:
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=guest -keyout tls.pem -out tls.pem"
    subprocess.run(["openssl", *request.split()], cwd=folder, check=True, capture_output=True)


def missing(protocol: Protocol = Protocol.VNC) -> list[str]:
    """Return what this machine lacks to serve a desktop by the protocol."""
    if protocol not in _IN_FRONT:
        return [f"a stand-in for {protocol.name}"]
    needed = (*_FOR_ALL, *_IN_FRONT[protocol])
    return [program for program in needed if find(program) is None]


class Desktop:
    """A display server on the guest's own loopback address. `home` is its shell's folder.

    A program that is given `environment` runs on the desktop. It is also in ENVIRONMENT_FILE there.
    """

    def __init__(self, guest: Guest, home: Path, has_programs: bool = True) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self._home = home
        # A socket's path must be short.
        self._sockets = tempfile.TemporaryDirectory(prefix="nova-gpu-")
        self.environment = {
            "HOME": str(home),
            "PATH": _search_path(),
            "XDG_RUNTIME_DIR": self._sockets.name,
            "LANG": "C.UTF-8",
            "PS1": "desktop$ ",
            "XAUTHORITY": str(home / ".Xauthority"),
        }
        self._children: list[subprocess.Popen[bytes]] = []
        self._start_x(guest)
        if has_programs:
            self._start_programs(guest)
        if guest.protocol == Protocol.RDP:
            self._start_xrdp(guest)
        if guest.protocol == Protocol.H264:
            self._start_selkies(guest)
        (home / ENVIRONMENT_FILE).write_text(json.dumps(self.environment))

    def stop(self) -> None:
        for child in self._children:
            child.terminate()
        for child in self._children:
            try:
                child.wait(5)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()
        self._sockets.cleanup()

    def _start_programs(self, guest: Guest) -> None:
        shell = ["sh", "-c", f'printf "{_GREETING}" "$0"; exec sh', guest.name]
        if guest.protocol == Protocol.H264:
            # The terminal starts it, so that it lies on top.
            place = f"{animation.COLUMNS}x{animation.ROWS}-24+120"
            moving = ["xterm", "-geometry", place, "-e", sys.executable, "-I", animation.__file__]
            shell[2] = f"{shlex.join(moving)} & {shell[2]}"
        colours = ["-bg", "#141a2e", "-fg", "#e8ecf5", "-b", "16", "-bw", "0"]
        font = ["-fa", "Monospace", "-fs", "12"]
        self._start("xterm", *font, "-geometry", "190x70+0+0", *colours, "-e", *shell)

    def _start_x(self, guest: Guest) -> None:
        # An entry for any host and display: family, address, number, method and cookie.
        fields = (b"", b"", b"MIT-MAGIC-COOKIE-1", secrets.token_bytes(16))
        entry = b"\xff\xff" + b"".join(struct.pack(">H", len(field)) + field for field in fields)
        (self._home / ".Xauthority").write_bytes(entry)
        password = f"{guest.password}\n".encode()
        hidden = subprocess.check_output(["tigervncpasswd", "-f"], input=password)
        (self._home / ".vncpasswd").write_bytes(hidden)
        self._start(
            *("Xtigervnc", "-displayfd", "1", "-nolisten", "tcp", "-auth", ".Xauthority"),
            *("-interface", guest.address, "-rfbport", str(Protocol.VNC.port), "-UseBlacklist=0"),
            *("-SecurityTypes", "VncAuth", "-rfbauth", ".vncpasswd", "-AlwaysShared"),
            *("-geometry", "1280x720", "-depth", "24", "-SendPrimary=0"),
        )
        assert self._children[0].stdout is not None
        with self._children[0].stdout as output:
            self.environment["DISPLAY"] = f":{output.readline().decode().strip()}"

    def _start_selkies(self, guest: Guest) -> None:
        """Start it as a real guest does, but on this guest's address alone."""
        modules = ("module-native-protocol-unix", "module-null-sink sink_name=output")
        self._start("pulseaudio", "-n", "--exit-idle-time=-1", *(f"--load={m}" for m in modules))
        secrets_folder = Path(self._sockets.name)
        _make_certificate(secrets_folder)
        (secrets_folder / "password").write_text(guest.password)
        where = f"--addr={guest.address}", f"--port={Protocol.H264.port}"
        self._start("sh", str(SCRIPTS / "selkies.sh"), str(secrets_folder), DEFAULT_USER, *where)

    def _start_xrdp(self, guest: Guest) -> None:
        _make_certificate(self._home)
        ports = {"port": Protocol.RDP.port, "vnc_port": Protocol.VNC.port}
        settings = _XRDP.format(address=guest.address, folder=self._home, **ports)
        (self._home / "xrdp.ini").write_text(settings)
        self._start(find("xrdp") or "xrdp", "--nodaemon", "--config", str(self._home / "xrdp.ini"))

    def _start(self, *command: str) -> None:
        self._children.append(
            subprocess.Popen(
                command,
                cwd=self._home,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL if self._children else subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        )
