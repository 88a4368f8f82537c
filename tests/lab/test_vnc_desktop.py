"""One life of a VNC desktop, set up by real cloud-init from user data. The tests run in order."""

import asyncio

import pytest

from nova_gpu.display import guest, renderer
from nova_gpu.display.metadata import Display
from nova_gpu.display.target import DisplayTarget
from nova_gpu.errors import NovaGpuError
from nova_gpu.model.protocols import Protocol
from tests.broker.gateway_rig import frame_through_gateway
from tests.lab import desktop, viewer

DISPLAY = Display(Protocol.VNC)
PASSWORD = guest.new_password(Protocol.VNC)


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    user_data = guest.user_data(DISPLAY, PASSWORD, own=desktop.SLOW_HOME_MOUNT)
    with desktop.boot(tmp_path_factory.mktemp("vnc"), DISPLAY, user_data) as booted:
        booted.wait_for_users_script()
        yield booted


def frame(desk, password=PASSWORD, path="guacd"):
    return frame_through_gateway(Protocol.VNC, desk.ports, password, path)


def assert_shows_a_frame(desk):
    assert frame(desk).startswith(desktop.IMAGE_SIGNATURES)
    assert frame(desk, path="vnc").startswith(desktop.FRAMEBUFFER_UPDATE)


def test_nothing_answers_until_the_users_own_script_has_run(desk):
    assert "nova-gpu: set up" in desk.run("cat /var/log/cloud-init-output.log")
    assert desk.listening() == set()
    desk.wait_for_display()
    assert desk.listening() == {5901}


def test_the_session_lives_in_the_mounted_home(desk):
    desk.wait_for_session()
    assert desk.run("findmnt -no SOURCE -T /home/desktop/.config/xfce4") == "homes"
    assert desk.run("stat -c '%U %a' /home/desktop") == "desktop 700"


def test_the_gateway_gets_a_frame_however_often_the_port_was_probed(desk):
    assert {viewer.greeting(desk.port) for _ in range(20)} == {b"RFB 003.008\n"}
    assert_shows_a_frame(desk)


@pytest.mark.parametrize("path", ["guacd", "vnc"])
def test_another_password_is_refused(desk, path):
    with pytest.raises(NovaGpuError, match="its VNC server"):
        frame(desk, "Wrong234", path)


def test_the_desktop_takes_the_viewers_size(desk):
    size = desk.in_session("xrandr --current") + " | grep -o 'current [0-9 x]*'"
    assert desk.run(size) == "current 1920 x 1080"

    async def resize():
        target = DisplayTarget(DISPLAY, "127.0.0.1", PASSWORD, ports=desk.ports)
        async with viewer.resized(target, 1234, 777):
            return await asyncio.to_thread(desk.wait_for, f"{size} | grep -v 1920")

    assert asyncio.run(resize()) == "current 1234 x 777"


def test_locking_the_screen_does_nothing(desk):
    query = "xfconf-query -c xfce4-session -p /general/LockCommand"
    assert desk.run(desk.in_session(query)) == "true"


def test_the_log_names_the_renderer_and_the_licence_but_no_password(desk):
    said = desk.run("journalctl -o cat -t nova-gpu")
    assert "OpenGL renderer: llvmpipe" in said
    assert renderer.last_reported(desk.log.read_text(errors="replace")) == "software"
    assert "licence: none" in said
    console = desk.log.read_text(errors="replace")
    assert "the desktop is served by vnc" in console
    assert PASSWORD not in console + desk.run("journalctl -o cat; cat /var/log/cloud-init*.log")


def test_a_new_session_follows_a_logout(desk):
    panel = desk.wait_for_session()
    desk.wait_for(desk.in_session("xfce4-session-logout --logout --fast"))
    desk.wait_for(f"! test -e /proc/{panel}")
    assert desk.wait_for_session() != panel
    assert_shows_a_frame(desk)


def test_the_desktop_is_back_after_a_reboot(desk):
    desk.reboot()
    desk.wait_for_display()
    desk.wait_for_session()
    assert desk.listening() == {5901}
    assert_shows_a_frame(desk)
    assert "ordering cycle" not in desk.run("journalctl -b -o cat")
