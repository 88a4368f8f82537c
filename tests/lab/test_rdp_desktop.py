"""An RDP desktop, set up by real cloud-init from vendor data. The tests run in order."""

import asyncio
import contextlib

import pytest

from nova_gpu.display import guacd, guest
from nova_gpu.display.metadata import Display
from nova_gpu.display.target import DisplayTarget, Screen
from nova_gpu.model.protocols import Protocol
from tests.broker import gateway_rig, rdp_rig
from tests.lab import desktop

DISPLAY = Display(Protocol.RDP)
PASSWORD = guest.new_password(Protocol.RDP)


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder, vendor_data = tmp_path_factory.mktemp("rdp"), guest.vendor_data(DISPLAY, PASSWORD)
    with desktop.boot(folder, DISPLAY, desktop.SLOW_HOME_MOUNT, vendor_data) as booted:
        booted.wait_for_users_script()
        yield booted


def test_xrdp_is_held_back_until_the_users_own_script_has_run(desk):
    assert "nova-gpu: set up" in desk.run("cat /var/log/cloud-init-output.log")
    desk.run("systemctl restart xrdp")
    assert desk.listening() == set()
    desk.wait_for_display()
    assert desk.listening() == {3389}


async def log_in(desk, guacd_port):
    """xrdp draws before it has checked the password, so stay until there is a session."""
    target = DisplayTarget(DISPLAY, "127.0.0.1", PASSWORD, ports={Protocol.RDP: desk.port})
    connection, _ = await guacd.connect(("127.0.0.1", guacd_port), target, Screen(), 120)
    with contextlib.closing(connection):
        session = asyncio.ensure_future(asyncio.to_thread(desk.wait_for, "pgrep -x xfce4-session"))
        while not session.done():
            await connection.write(guacd.encode("nop"))
            await asyncio.wait([session], timeout=1)
        await session


def test_the_password_starts_a_session_in_the_mounted_home(desk, tmp_path):
    with gateway_rig.guacd(tmp_path) as guacd_port:
        asyncio.run(log_in(desk, guacd_port))
    desk.wait_for("test -d /home/desktop/.config/xfce4")
    assert desk.run("findmnt -no SOURCE -T /home/desktop/.config/xfce4") == "homes"
    assert "OpenGL renderer: llvmpipe" in desk.run("journalctl -o cat -t nova-gpu")


def test_the_gateway_gets_a_frame(desk):
    frame = gateway_rig.frame_through_gateway(Protocol.RDP, {Protocol.RDP: desk.port}, PASSWORD)
    assert frame.startswith(desktop.IMAGE_SIGNATURES)


def test_sound_and_a_drive_reach_the_client(desk, tmp_path):
    drive = "/home/desktop/thinclient_drives/*"
    wave = f"round({rdp_rig.LOUDNESS} * math.sin(math.tau * {rdp_rig.TONE_HZ / rdp_rig.RATE} * n))"
    samples = f'array.array("h", ({wave} for n in range({10 * rdp_rig.RATE})))'
    desk.run(f'python3 -c \'import array, math; {samples}.tofile(open("/tmp/tone", "wb"))\'')

    def is_heard(client):
        desk.run(desk.in_session(f"{rdp_rig.PLAY} /tmp/tone"))
        return rdp_rig.has_tone(client.sound())

    async def use(guacd_port):
        place = "127.0.0.1", PASSWORD, tmp_path / "drive", desk.port
        async with rdp_rig.through_guacd(guacd_port, *place) as client:
            assert await client.put("/sent", b"there and back")
            copy = f"runuser -u desktop -- sh -c 'cd {drive} && cp sent back'"
            await asyncio.to_thread(desk.wait_for, copy)
            await rdp_rig.until(lambda: is_heard(client), 300)
            return await client.get("/back")

    desk.wait_for_session()
    with gateway_rig.guacd(tmp_path) as guacd_port:
        assert asyncio.run(use(guacd_port)) == b"there and back"


def test_xrdp_has_a_key_of_its_own_that_it_can_read(desk):
    assert desk.run("stat -c '%F %G %a' /etc/xrdp/key.pem") == "regular file xrdp 640"
    assert "Cannot read private key" not in desk.run("cat /var/log/xrdp.log")


def test_no_log_holds_the_password(desk):
    logs = desk.run("journalctl -o cat; cat /var/log/cloud-init*.log /var/log/xrdp*.log")
    assert PASSWORD not in logs + desk.log.read_text(errors="replace")
