"""xrdp in front of a stand-in's X server."""

from __future__ import annotations

import sys
from pathlib import Path

from nova_gpu.demo.displays.session import Session, find, has_made
from nova_gpu.display.guest import SCRIPTS
from nova_gpu.model.protocols import Protocol

PROGRAMS = ("xrdp", "openssl")
# Below the home folder, as in a real guest.
DRIVES = "thinclient_drives"

# xrdp hands the password on to the VNC server, so it needs no account on this machine.
_XRDP = """\
[Globals]
port=tcp://{address}:{port}
security_layer=tls
certificate={tls}
key_file={tls}
autorun=desktop
allow_channels=true
max_bpp=32
[Logging]
LogFile={home}/xrdp.log
EnableSyslog=false
[Channels]
cliprdr=true
drdynvc=true
rdpdr=true
rdpsnd=true
[desktop]
name=desktop
lib=libvnc.so
ip={address}
port={vnc_port}
username=na
password=ask
"""
# The paths of chansrv's settings and sockets are compiled in. In a mount namespace it gets its own
# without root, and its FUSE mount ends with it, however it ends. Others look in through /proc.
# With any other ListenAddress it would listen on TCP.
_CHANSRV = f"""\
mount -n -t tmpfs tmpfs /run
mkdir -p /run/xrdp/sockdir /run/{DRIVES}
ln -s . /run/xrdp/sockdir/0  # From 0.10 on, each user has a folder.
cat >/run/sesman.ini <<END
[Globals]
ListenAddress=127.0.0.1
[Chansrv]
FuseMountName=/run/{DRIVES}
[ChansrvLogging]
EnableSyslog=false
END
mount -n --bind /run/sesman.ini /etc/xrdp/sesman.ini
exec xrdp-chansrv
"""


def start(session: Session, address: str, _: str) -> None:
    ports = {"port": Protocol.RDP.port, "vnc_port": Protocol.VNC.port}
    tls = session.make_certificate()
    settings = _XRDP.format(address=address, home=session.home, tls=tls, **ports)
    if channels := _start_chansrv(session):
        settings += f"chansrvport={channels}\n"
        _start_sound(session, channels)
    (session.home / "xrdp.ini").write_text(settings)
    session.start(find("xrdp") or "xrdp", "--nodaemon", "--config", str(session.home / "xrdp.ini"))


def _start_chansrv(session: Session) -> Path | None:
    """Return its socket. Without it there is no sound or drive, and the clipboard is Latin-1."""
    if not find("unshare"):
        return None
    command = "unshare", "--map-root-user", "--mount", "--net", "sh", "-ec", _CHANSRV
    chansrv = session.start(*command, CHANSRV_LOG_PATH=str(session.runtime))
    run = Path(f"/proc/{chansrv.pid}/root/run")
    socket = run / f"xrdp/sockdir/xrdp_chansrv_socket_{session.environment['DISPLAY'][1:]}"
    if not has_made(chansrv, socket):
        return None
    for name, target in ((DRIVES, run / DRIVES), ("Transfer", Path(DRIVES, "GUACFS"))):
        (session.home / name).unlink(missing_ok=True)
        (session.home / name).symlink_to(target)
    return socket


def _start_sound(session: Session, channels: Path) -> None:
    if all(map(find, ("pulseaudio", "pactl", "parec"))):
        session.start_sound("rdp")
        session.start(
            *(sys.executable, "-I", str(SCRIPTS / "rdp_sound.py")),
            XRDP_SOCKET_PATH=str(channels.parent),
            XRDP_PULSE_SINK_SOCKET=channels.name.replace("socket", "audio_out_socket"),
        )
