"""Real Xtigervnc and xrdp with the settings that the scripts give them, through real guacd."""

import asyncio
import base64
import configparser
import contextlib
import random
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from nova_gpu.demo import displays
from nova_gpu.demo.loopback import free_port
from nova_gpu.display import guacd, guest
from nova_gpu.display.metadata import Display
from nova_gpu.display.target import DisplayTarget, Screen
from nova_gpu.model.protocols import Protocol
from tests.broker import gateway_rig
from tests.display import guest_rig
from tests.fakes.tls import make_certificate
from tests.support import missing

PASSWORD = "Secret42"
PACKAGED_XRDP_INI = Path("/etc/xrdp/xrdp.ini")
SESMAN_PORT = 3350
# Debian comments this section out, but xrdp's own file has it.
RELAY = "[vnc-any]\nlib=libvnc.so\nip=ask\nport=ask5900\nusername=na\npassword=ask\n"


def program(name):
    return displays.find(name) or missing(name)


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def guacd_address(tmp_path_factory):
    with gateway_rig.guacd(tmp_path_factory.mktemp("guacd")) as port:
        yield "127.0.0.1", port


def vnc_options():
    """What the guest's own program would start Xtigervnc with, after the display's number."""
    with guest_rig.guest("debian") as server:
        server.run(guest.setup_script(Display(Protocol.VNC), PASSWORD))
        for name in ("touch", "mcookie", "xauth", "mkfifo"):
            server.command(name)
        done = server.run(server.read("usr/local/libexec/nova-gpu/vnc"), "5901")
    return done.calls.splitlines()[-1].partition(" :1 ")[2].split()


def test_selecting_text_leaves_the_users_clipboard_alone_and_copying_fills_it(
    guacd_address, tmp_path
):
    port = free_port()
    hidden = subprocess.check_output([program("tigervncpasswd"), "-f"], input=PASSWORD.encode())
    (tmp_path / "password").write_bytes(hidden)
    # The last of two values wins.
    here = f"-displayfd 1 -interface 127.0.0.1 -rfbport {port} -rfbauth password -geometry 64x64"
    command = [program("Xtigervnc"), *vnc_options(), *here.split()]
    target = DisplayTarget(Display(Protocol.VNC), "127.0.0.1", PASSWORD, ports={Protocol.VNC: port})

    def own(stack, display, selection):
        xclip = [program("xclip"), "-quiet", "-display", display, "-selection", selection]
        (tmp_path / selection).write_text(selection)
        stack.enter_context(running(*xclip, tmp_path / selection))
        while subprocess.run([*xclip, "-out"], capture_output=True).stdout != selection.encode():
            pass

    async def first_clipboard(stack, display):
        connection, _ = await guacd.connect(guacd_address, target, Screen(), 60)
        stack.callback(connection.close)
        own(stack, display, "primary")
        await asyncio.sleep(0.5)
        own(stack, display, "clipboard")
        stream = None
        while True:
            for opcode, *arguments in guacd.decode(await connection.read()):
                if opcode == "clipboard":
                    stream = arguments[0]
                elif opcode == "blob" and arguments[0] == stream:
                    return base64.b64decode(arguments[1])

    async def watch(display):
        with contextlib.ExitStack() as stack:
            return await asyncio.wait_for(first_clipboard(stack, display), 60)

    with running(*command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        assert asyncio.run(watch(f":{int(server.stdout.readline())}")) == b"clipboard"


@pytest.fixture(scope="module")
def xrdp_ini():
    """The package's file, after two set-ups, as in a snapshot of a desktop."""
    program("xrdp")
    with guest_rig.guest("debian") as server:
        server.write("etc/xrdp/xrdp.ini", PACKAGED_XRDP_INI.read_text() + RELAY)
        for _ in range(2):
            done = server.run(guest.setup_script(Display(Protocol.RDP), PASSWORD))
            assert done.returncode == 0, done.stdout
        return server.read("etc/xrdp/xrdp.ini")


def parsed(text):
    settings = configparser.ConfigParser(interpolation=None)
    settings.read_string(text)
    return settings


def test_xrdp_offers_only_sessions_that_need_a_login(xrdp_ini):
    settings = parsed(xrdp_ini)
    assert [name for name in settings.sections() if "lib" in settings[name]] == ["Xorg", "Xvnc"]
    assert dict(settings["Globals"]) == dict(parsed(PACKAGED_XRDP_INI.read_text())["Globals"])


def depth_asked_of(sesman):
    """A stand-in for xrdp-sesman, which needs root, and keeps one session for each depth."""
    with sesman.accept()[0] as connection, connection.makefile("rb") as request:
        request.read(10)  # The version, the length and the kind of session.
        for _ in ("user", "password"):
            request.read(*struct.unpack(">H", request.read(2)))
        return struct.unpack(">HHH", request.read(6))[2]


@pytest.mark.parametrize(("section", "depth"), [("Xorg", "16"), ("Xvnc", "32")])
def test_clients_of_any_colour_depth_get_the_same_session(
    guacd_address, xrdp_ini, tmp_path, monkeypatch, section, depth
):
    usual = guacd.parameters
    monkeypatch.setattr(guacd, "parameters", lambda target: {**usual(target), "color-depth": depth})
    address, port = f"127.12.{random.SystemRandom().randrange(256)}.2", free_port()
    certificate, settings = make_certificate(tmp_path), parsed(xrdp_ini)
    settings["Globals"].update(port=f"tcp://127.0.0.1:{port}", autorun=section)
    settings["Globals"].update(certificate=str(certificate.path))
    settings["Globals"].update(key_file=str(certificate.key_path))
    settings["Logging"].update(LogFile=str(tmp_path / "log"), EnableSyslog="false")
    settings[section]["ip"] = address
    with (tmp_path / "xrdp.ini").open("w") as file:
        settings.write(file, space_around_delimiters=False)

    async def log_in(sesman):
        target = DisplayTarget(
            Display(Protocol.RDP), "127.0.0.1", PASSWORD, ports={Protocol.RDP: port}
        )
        # It draws nothing until sesman has answered.
        client = asyncio.ensure_future(guacd.connect(guacd_address, target, Screen(), 60))
        try:
            return await asyncio.to_thread(depth_asked_of, sesman)
        finally:
            client.cancel()

    command = [program("xrdp"), "--nodaemon", "--config", tmp_path / "xrdp.ini"]
    with socket.create_server((address, SESMAN_PORT)) as sesman, running(*command):
        sesman.settimeout(60)
        gateway_rig.wait_for_port("127.0.0.1", port)
        assert asyncio.run(log_in(sesman)) == 24
