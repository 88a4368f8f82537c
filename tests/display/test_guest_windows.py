"""The real scripts in real PowerShell, among stand-ins for Windows' own cmdlets."""

import base64
import email
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from nova_gpu.display import guest
from nova_gpu.display.metadata import Display
from nova_gpu.display.software import Software
from nova_gpu.model.protocols import Protocol
from tests.display.guest_rig import FileServer
from tests.fakes.hyperv import use_powershell

DISPLAY = Display(Protocol.RDP)
PASSWORD = "a'\u2019;$(injected)`\"\xe9"
TOKENS = "NVIDIA Corporation/vGPU Licensing/ClientConfigToken"
CLOSED = ["set", "fDenyTSConnections", "1"]
OPENED = ["set", "fDenyTSConnections", "0"]
MACHINE = {
    "vendor": "10DE",
    "installer_code": 0,
    "smi_code": 0,
    "licence": "Licensed (Expiry: 2030-1-1 0:0)",
    "has_user": False,
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Return the script's output, and the calls that it made."""
    use_powershell(monkeypatch)

    def run(script, **machine):
        (tmp_path / "script.ps1").write_bytes(script)
        (tmp_path / "machine.json").write_text(json.dumps({**MACHINE, **machine}))
        (tmp_path / "calls").write_text("")
        stand_ins = Path(__file__).with_name("windows.ps1")
        output = subprocess.check_output(
            ["pwsh", "-NoProfile", "-NonInteractive", "-File", stand_ins, "./script.ps1"],
            cwd=tmp_path,
            env={**os.environ, "ProgramFiles": str(tmp_path), "no_proxy": "127.0.0.1"},
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert PASSWORD not in output and FileServer.SIGNATURE not in output
        return output, [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]

    return run


@pytest.fixture
def web():
    with FileServer() as files:
        yield files


@pytest.fixture
def software(web):
    return Software(**web.offer("windows_driver", b"setup"), **web.offer("licence_token", b"token"))


def user_data(software, own=b""):
    return guest.user_data(DISPLAY, PASSWORD, software, own, windows=True)


def test_rdp_opens_last_after_the_drivers_restart(run, software, tmp_path):
    _, calls = run(user_data(software), installer_code=1)
    assert calls == [CLOSED, ["run", "setup", "-s", "-n"], ["exit", "1003"]]

    output, calls = run(user_data(software))
    assert calls[:4] == [
        CLOSED,
        ["restart", "NVDisplay.ContainerLocalSystem"],
        ["new-user", "desktop", PASSWORD],
        ["join", "S-1-5-32-545", "desktop"],
    ]
    assert ["join", "S-1-5-32-555", "desktop"] in calls
    assert ["service", "Audiosrv", "Automatic", "Running"] in calls
    assert ["set", "DisableLockWorkstation", "1"] in calls
    assert calls[-3:] == [["firewall"], OPENED, ["exit", "0"]]
    assert [path.read_text() for path in (tmp_path / TOKENS).iterdir()] == ["token"]
    assert "licence: Licensed" in output and "display adapters: GRID T4-4Q" in output


@pytest.mark.parametrize(
    ("files", "machine", "reason"),
    [
        ({"/windows_driver": b"other"}, {}, "has the SHA-256"),
        ({"/licence_token": None}, {}, "cannot download the licence token"),
        ({}, {"installer_code": 5}, "failed with the code 5"),
        ({}, {"smi_code": 9}, "driver does not work"),
        ({}, {"licence": "Unlicensed"}, "is still Unlicensed"),
    ],
)
def test_a_failed_step_keeps_rdp_closed(run, web, software, files, machine, reason):
    web.files.update(files)
    output, calls = run(user_data(software), **machine)
    assert reason in output
    assert calls[0] == CLOSED and OPENED not in calls and calls[-1] == ["exit", "1"]


def test_with_a_users_script_between_only_a_finished_set_up_opens_rdp(run, software):
    document = email.message_from_bytes(user_data(software, b"#ps1\nnet use"))
    first, _, last = (part.get_payload(decode=True) for part in document.get_payload())
    assert run(last)[1] == [["exit", "1"]]

    output, calls = run(first, vendor="1002", has_user=True)
    assert "no NVIDIA GPU" in output
    assert ["set-user", "desktop", PASSWORD] in calls and OPENED not in calls
    assert OPENED in run(last)[1]


def test_a_golden_image_has_the_driver_and_no_secret(run, software):
    script = guest.golden_script([Protocol.RDP], software, windows=True)
    settings = base64.b64decode(re.search("EncodedSettings = '(.*)'", script)[1])
    assert b"password" not in settings and b"licence" not in settings
    assert run(script.encode())[1] == [["run", "setup", "-s", "-n"], CLOSED, ["exit", "0"]]

    _, calls = run(user_data(software))
    assert OPENED in calls and not any(call[0] == "run" for call in calls)
    assert "holds its password" in run(script.encode())[0]
