"""Sound, the drive and the clipboard, through the gateway, real guacd and real xrdp."""

import asyncio
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nova_gpu.demo import displays, viewer
from nova_gpu.model.protocols import Protocol
from tests.broker import gateway_rig as rig
from tests.broker import rdp_rig
from tests.broker.fakes import make_broker
from tests.broker.rdp_rig import Client, until
from tests.support import ROOT, missing

PASSWORD = "Secret42"
DRIVE = "Transfer"
pytestmark = pytest.mark.xdist_group("rdp")


def new_guest():
    absent = displays.missing(Protocol.RDP)
    absent += [name for name in ("pulseaudio", "pacat", "xclip") if not displays.find(name)]
    if absent:
        missing(", ".join(absent))
    if subprocess.run(["unshare", "-rmn", "sh", "-c", ": <>/dev/fuse"]).returncode:
        missing("a user namespace with /dev/fuse")
    chance = random.SystemRandom()
    address = f"127.10.{chance.randrange(256)}.{chance.randrange(2, 250)}"
    return displays.Guest("test", address, "rdp", PASSWORD)


class Desk:
    def __init__(self, home):
        self.guest, self.home, self.drive = new_guest(), home, home / DRIVE
        self.desktop = displays.Desktop(self.guest, home)
        rig.wait_for_port(self.guest.address, Protocol.RDP.port)

    async def run(self, *command, data=b""):
        options = {"env": self.desktop.environment, "input": data, "timeout": 60, "check": True}
        await asyncio.to_thread(subprocess.run, command, cwd=self.home, **options)

    async def play(self):
        await self.run(*rdp_rig.PLAY.split(), data=rdp_rig.tone())


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    made = Desk(tmp_path_factory.mktemp("home"))
    yield made
    made.desktop.stop()


@pytest.fixture(scope="module")
def guacd_port(tmp_path_factory):
    with rig.guacd(tmp_path_factory.mktemp("guacd")) as port:
        yield port


@pytest.fixture
def drives(tmp_path):
    (tmp_path / "drives").mkdir()
    return tmp_path / "drives"


@pytest.fixture
def connect(desk, guacd_port, drives, tmp_path):
    broker = make_broker(tmp_path, guacd_port=guacd_port, network={"drive_folder": drives})
    leases = []

    @contextlib.asynccontextmanager
    async def connected(**pool):
        broker.neutron.fixed_ip = desk.guest.address
        if not leases:
            leases.append(rig.give_desktop(broker, PASSWORD, protocol="rdp", **pool))
        await until(lambda: not desk.drive.exists())
        async with contextlib.AsyncExitStack() as stack:
            url = await stack.enter_async_context(rig.gateway(broker))
            opening = viewer.connected(url, rig.ticket_for(broker, leases[0]))
            shown = await stack.enter_async_context(opening)
            client = await stack.enter_async_context(Client(shown.receive, shown.socket.send_str))
            # xrdp mounts the clipboard's folder once it has begun to open its channels.
            await until((desk.home / "thinclient_drives/.clipboard").exists)
            yield client

    return connected


def test_a_tone_is_heard_on_each_connection(desk, connect):
    async def listen():
        async with connect() as client:
            await desk.play()
            await until(lambda: rdp_rig.has_tone(client.sound()))

    for _ in range(2):
        asyncio.run(listen())


def test_a_file_goes_both_ways(desk, connect):
    content, name = os.urandom(300_000), "Łódź 你好.bin"

    async def move():
        async with connect() as client:
            await until(desk.drive.exists)
            assert await client.put(f"/{name}", content)
            await desk.run("cp", f"{DRIVE}/{name}", "arrived")
            await desk.run("cp", "arrived", f"{DRIVE}/back")
            assert f"/{name}" in json.loads(await client.get("/"))
            # As the portal does, and with the stream's number used again afterwards.
            return [await client.get("/back", ahead) for ahead in (64, 64, 1)]

    assert asyncio.run(move()) == [content] * 3
    assert (desk.home / "arrived").read_bytes() == content


@pytest.mark.parametrize(
    ("pool", "lets_in", "lets_out"),
    [
        ({"files": "both", "clipboard": "off"}, True, True),
        ({"files": "in"}, True, False),
        ({"files": "out"}, False, True),
        ({}, True, True),
        ({"clipboard": "in"}, True, False),
        ({"clipboard": "out"}, False, True),
    ],
    ids=str,
)
def test_every_way_to_move_a_file_follows_the_pools_rule(
    desk, connect, drives, pool, lets_in, lets_out
):
    async def move():
        async with connect(**pool) as client:
            await until(desk.drive.exists)
            assert await client.file("by-file", b"1") == lets_in
            assert await client.put("/by-put", b"2") == lets_in
            script = "mkdir -p Download; echo 3 >kept; echo 4 >Download/copied; echo 5 >moved"
            await desk.run("sh", "-ec", f"cd {DRIVE}; {script}; mv moved Download/")
            return await client.get("/kept"), await client.offered()

    got, offered = asyncio.run(move())
    assert got == (b"3\n" if lets_out else None)
    assert offered == ({"copied": b"4\n", "moved": b"5\n"} if lets_out else {})
    arrived = {path.name: path.read_bytes() for path in drives.glob("*/by-*")}
    assert arrived == ({"by-file": b"1", "by-put": b"2"} if lets_in else {})


@pytest.mark.parametrize("pool", [{"files": "off"}, {"clipboard": "off"}], ids=str)
def test_a_pool_that_moves_no_files_has_no_drive(desk, connect, drives, pool):
    async def move():
        async with connect(**pool) as client:
            assert not await client.file("by-file", b"1")
            assert not client.all("filesystem")
            assert not desk.drive.exists()

    asyncio.run(move())
    assert not list(drives.iterdir())


def test_a_path_stays_on_the_drive(desk, connect, drives):
    (drives / "beside").write_text("another desktop's")

    async def move():
        async with connect() as client:
            await until(desk.drive.exists)
            for path in ("/../beside", "\\..\\beside", "../beside", str(drives / "beside")):
                assert await client.get(path) is None
            assert await client.put("/../put", b"1")
            assert await client.file("../file", b"2")

    asyncio.run(move())
    found = [path for path in drives.rglob("*") if path.is_file() and path.name != "beside"]
    assert [path.parent.parent for path in found] == [drives, drives]


def test_the_clipboard_carries_any_alphabet_both_ways(desk, connect):
    text = "Łódź € Привет 你好"

    def pasted():
        # xrdp forgets a request that comes while it is opening its channels.
        command = ["timeout", "2", "xclip", "-o", "-selection", "clipboard"]
        return subprocess.run(command, env=desk.desktop.environment, capture_output=True).stdout

    async def carry():
        async with connect() as client:
            await client.copy(f"in {text}".encode())
            await until(lambda: pasted() == f"in {text}".encode())
            await desk.run("xclip", "-selection", "clipboard", data=f"out {text}".encode())
            await until(lambda: client.clipboard() == f"out {text}".encode())

    asyncio.run(carry())


def test_a_killed_stand_in_leaves_nothing(tmp_path, guacd_port):
    guest, home = new_guest(), tmp_path / "home"
    program = (
        "from pathlib import Path; from nova_gpu.demo.displays import Desktop, Guest\n"
        f"desktop = Desktop({guest!r}, Path({str(home)!r})); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", program]

    def processes():
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                found += [path] * (f"HOME={home}\0".encode() in path.read_bytes())
        return found

    async def kill_while_mounted(owner):
        async with rdp_rig.through_guacd(guacd_port, guest.address, PASSWORD, tmp_path / "drive"):
            await until((home / DRIVE).exists)
            assert processes()
            os.killpg(owner.pid, signal.SIGKILL)
            await until(lambda: not processes() and not runtime.exists())

    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes) as owner:
        try:
            owner.stdout.readline()
            environment = json.loads((home / displays.ENVIRONMENT_FILE).read_text())
            runtime = Path(environment["XDG_RUNTIME_DIR"])
            rig.wait_for_port(guest.address, Protocol.RDP.port)
            asyncio.run(kill_while_mounted(owner))
        finally:
            os.killpg(owner.pid, signal.SIGKILL)
    assert str(home) not in Path("/proc/mounts").read_text()
    assert not (home / "thinclient_drives").exists()


def test_without_namespaces_a_stand_in_still_shows_its_desktop(tmp_path, monkeypatch):
    guest = new_guest()
    (tmp_path / "unshare").symlink_to("/bin/false")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    async def look(port):
        async with rdp_rig.through_guacd(port, guest.address, PASSWORD, None):
            await until(lambda: "VNC connection complete" in (tmp_path / "xrdp.log").read_text())

    desktop = displays.Desktop(guest, tmp_path)
    try:
        rig.wait_for_port(guest.address, Protocol.RDP.port)
        with rig.guacd(tmp_path) as port:
            asyncio.run(look(port))
    finally:
        desktop.stop()
    assert "chansrv" not in (tmp_path / "xrdp.ini").read_text()
