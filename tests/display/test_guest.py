import email
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nova_gpu.display import guest
from nova_gpu.display.hook import Hook
from nova_gpu.display.metadata import Display
from nova_gpu.errors import UsageError
from nova_gpu.model.protocols import Protocol
from tests.support import missing

VNC, RDP = Display(Protocol.VNC), Display(Protocol.RDP)


def test_passwords_suit_vnc_and_windows():
    assert len(guest.new_password(Protocol.VNC)) == 8
    passwords = {guest.new_password(Protocol.RDP, "abc") for _ in range(3000)}
    assert len(passwords) == 3000
    for password in passwords:
        assert password not in (password.lower(), password.upper()) and not password.isalpha()
        assert "abc" not in password.lower()


def test_the_script_is_the_first_part_and_the_vendor_data():
    document = email.message_from_bytes(guest.user_data(VNC, "a b", own=b"#!/bin/sh\n"))
    script = document.get_payload(0).get_payload(decode=True).decode()
    assert script == email.message_from_string(guest.vendor_data(VNC, "a b")).get_payload()
    names = ("PROTOCOL=", "PORT=", "PASSWORD=")
    lines = [line for line in script.splitlines() if line.lstrip().startswith(names)]
    assert lines == ["PROTOCOL=vnc", "PORT=5901", "PASSWORD='a b'"]


def test_windows_has_no_vendor_data():
    assert guest.vendor_data(RDP, "password", windows=True) is None


@pytest.mark.parametrize("make", [guest.user_data, guest.vendor_data])
@pytest.mark.parametrize(
    ("display", "message"),
    [
        (VNC, "only by RDP"),
        (Display(Protocol.H264), "only by RDP; choose rdp"),
        (Display(Protocol.RDP, "a" * 21), "too long"),
    ],
)
def test_what_windows_cannot_do_is_refused(make, display, message):
    with pytest.raises(UsageError, match=message):
        make(display, "password", windows=True)


@pytest.mark.parametrize("password", ["", "a\nroot:b"])
def test_a_password_is_one_line(password):
    with pytest.raises(UsageError, match="one line"):
        guest.user_data(RDP, password)


@pytest.mark.parametrize(
    "script",
    [
        guest.setup_script(VNC, "password"),
        guest.setup_script(Display(Protocol.H264), "password"),
        guest.setup_script(RDP, "password", hook=Hook("#!/bin/sh\n", 60)),
        guest.golden_script(list(Protocol)),
    ],
    ids=["desktop", "h264", "hook", "golden"],
)
def test_the_assembled_scripts_set_and_use_every_variable(script):
    if not shutil.which("shellcheck"):
        missing("shellcheck")
    command = ["shellcheck", "--enable=check-unassigned-uppercase", "-"]
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "\nPROTOCOLS='vnc rdp'\n"),
        (
            ["--display", "RDP", "--guest-config", "guest.conf"],
            "(?s)PROTOCOLS=rdp\n.*\nCUDA=12.4\n",
        ),
        (["--display", "h264", "--display", "rdp"], "\nPROTOCOLS='h264 rdp'\n"),
        (["--windows"], "#ps1_sysnative\n"),
    ],
)
def test_the_command_prints_the_golden_script(tmp_path, arguments, expected):
    (tmp_path / "guest.conf").write_text("[gpu_guest]\ncuda = 12.4\n")
    command = [Path(sys.executable).with_name("nova-gpu"), "guest", "script", *arguments]
    assert re.search(expected, subprocess.check_output(command, cwd=tmp_path, text=True))


@pytest.mark.parametrize("protocol", Protocol)
def test_each_protocols_record_is_complete(protocol):
    display, name = Display(protocol), protocol.value
    password = guest.new_password(protocol)
    assert Protocol(name) is protocol and len(password) == protocol.record.password_length
    script = guest.setup_script(display, password)
    assert all(f"\n{step}_{name}() {{" in script for step in ("install", "close", "configure"))
    command = display.client_command("2001:db8::1")
    assert "[2001:db8::1]" in command and str(protocol.port) in command
