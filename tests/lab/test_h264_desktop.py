"""One life of an h264 desktop, set up by real cloud-init from user data. The tests run in order."""

import asyncio
import hashlib
import random

import aiohttp
import pytest

from nova_gpu.display import guest
from nova_gpu.display.metadata import Display
from nova_gpu.errors import NovaGpuError
from nova_gpu.model.protocols import Protocol
from tests.broker.gateway_rig import frame_through_gateway
from tests.lab import desktop, viewer

DISPLAY = Display(Protocol.H264)
PASSWORD = guest.new_password(Protocol.H264)
START_CODE = b"\0\0\0\1"
SEQUENCE_PARAMETERS = 7
AUDIO = b"\1"
# The first five bits of an Opus packet: full band, coded by CELT, and 20 ms long.
OPUS_CONFIGURATION = 31
TEXT = "Hello Łódź Привет 你好"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    user_data = guest.user_data(DISPLAY, PASSWORD, own=desktop.SLOW_HOME_MOUNT)
    with desktop.boot(tmp_path_factory.mktemp("h264"), DISPLAY, user_data) as booted:
        booted.wait_for_users_script()
        yield booted


def wait_for_selkies(desk):
    """Its process ID."""
    desk.wait_for_session()
    return desk.wait_for("ss -Hltnp 'sport = 5980' | grep -oPm1 'pid=\\K[0-9]+'")


def assert_shows_h264(desk):
    frame = frame_through_gateway(Protocol.H264, desk.ports, PASSWORD, "h264")
    assert frame.startswith(START_CODE) and frame[4] & 0x1F == SEQUENCE_PARAMETERS


def typed(desk, text, path="h264"):
    async def type_it():
        async with viewer.watching(Protocol.H264, desk.ports, PASSWORD, path) as client:
            return await viewer.type_into_terminal(desk, client, text)

    return asyncio.run(type_it())


def test_nothing_answers_until_the_users_own_script_has_run(desk):
    assert "nova-gpu: set up" in desk.run("cat /var/log/cloud-init-output.log")
    assert desk.listening() == set()
    desk.wait_for_display()
    wait_for_selkies(desk)
    assert desk.listening() == {5901, 5980}


def test_the_gateway_gets_a_frame_of_h264(desk):
    assert_shows_h264(desk)


def test_the_same_desktop_is_served_by_vnc(desk):
    update = frame_through_gateway(Protocol.H264, desk.ports, PASSWORD, "vnc")
    assert update.startswith(desktop.FRAMEBUFFER_UPDATE)
    frame = frame_through_gateway(Protocol.H264, desk.ports, PASSWORD, "guacd")
    assert frame.startswith(desktop.IMAGE_SIGNATURES)


def test_vncs_part_of_the_password_is_not_enough(desk):
    with pytest.raises(NovaGpuError, match="refused the password"):
        frame_through_gateway(Protocol.H264, desk.ports, PASSWORD[:8], "h264")


def test_typed_text_arrives(desk):
    assert typed(desk, TEXT) == TEXT


def test_more_characters_than_there_are_keycodes_arrive_by_vnc(desk):
    text = "".join(map(chr, [*range(0x430, 0x450), *range(0x4E00, 0x4E50)]))
    assert typed(desk, text, "vnc") == text


def test_there_are_fonts_for_any_language(desk):
    for letter in "ŁЖ你🚀":
        assert desk.run(f"fc-list :charset={ord(letter):x}")


def test_what_plays_arrives_as_opus(desk):
    async def listen():
        async with viewer.watching(Protocol.H264, desk.ports, PASSWORD, "h264") as client:
            noise = desk.in_session("timeout 60 pacat /dev/urandom")
            await asyncio.to_thread(desk.run, f"{noise} >/dev/null 2>&1 &")
            while True:
                message = await client.receive()
                if message[:1] == AUDIO and len(message) > 100:
                    return message[2:]

    assert asyncio.run(asyncio.wait_for(listen(), 180))[0] >> 3 == OPUS_CONFIGURATION
    desk.run("pkill -u desktop -x pacat || true")


def test_a_file_arrives_on_the_desktop_and_comes_back(desk):
    content = random.Random(0).randbytes(1 << 20)

    async def there_and_back():
        gateway = viewer.gateway(Protocol.H264, desk.ports, PASSWORD)
        async with gateway as (url, ticket), aiohttp.ClientSession(url) as http:
            there = {"ticket": ticket(), "path": "Łódź.bin"}
            await http.put("/tunnel/files", params=there, data=content, raise_for_status=True)
            back = {"ticket": ticket(), "path": "Desktop/Łódź.bin"}
            return await (await http.get("/tunnel/files", params=back)).read()

    assert asyncio.run(there_and_back()) == content
    found = desk.run("runuser -u desktop -- sha256sum /home/desktop/Desktop/Łódź.bin")
    assert found.split()[0] == hashlib.sha256(content).hexdigest()


def test_selkies_has_left_the_users_settings_alone(desk):
    assert desk.run("ls -A /home/desktop | grep -E 'Xresources|xsettingsd' || true") == ""
    assert desk.run("grep -rE '\"(DPI|CursorThemeSize)\".*value' /home/desktop/.config; true") == ""


def test_selkies_is_started_again_if_it_dies(desk):
    first = wait_for_selkies(desk)
    desk.run(f"kill -KILL {first}")
    desk.wait_for(f"! test -e /proc/{first}")
    wait_for_selkies(desk)
    assert_shows_h264(desk)


def test_the_picture_and_the_keys_are_back_after_a_logout(desk):
    panel, selkies = desk.wait_for_session(), wait_for_selkies(desk)
    desk.wait_for(desk.in_session("xfce4-session-logout --logout --fast"))
    desk.wait_for(f"! test -e /proc/{panel} && ! test -e /proc/{selkies}")
    wait_for_selkies(desk)
    assert_shows_h264(desk)
    assert typed(desk, TEXT) == TEXT
    assert desk.run("pgrep -cx selkies; pgrep -cx h264; pgrep -cx keycodes").split() == ["1"] * 3
    assert desk.run(desk.in_session("pactl list short sinks") + " | cut -f2") == "output"


def test_no_log_or_command_line_holds_the_password(desk):
    logs = desk.run("journalctl -o cat; cat /var/log/cloud-init*.log; ps -eww -o args")
    assert "selkies" in desk.run("journalctl -o cat -t vnc").lower()
    assert PASSWORD[:8] not in logs + desk.log.read_text(errors="replace")
    assert desk.run(f"grep -rlF {PASSWORD[:8]} /home/desktop /tmp /var/log || true") == ""


def test_stopping_the_service_closes_both_ports(desk):
    desk.run("systemctl stop nova-gpu-vnc.service")
    desk.wait_for("! pgrep -x 'selkies|h264|Xtigervnc'")
    assert desk.listening() == set()
