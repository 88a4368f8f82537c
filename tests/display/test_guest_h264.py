"""The set-up of an h264 desktop, among stand-ins. The lab runs it with the real Selkies."""

import os
import re
import signal
import subprocess

import pytest

from nova_gpu.display import guest
from nova_gpu.display.metadata import Display
from nova_gpu.display.software import SELKIES, SELKIES_SHA256, Software
from nova_gpu.model.protocols import Protocol
from tests.display import guest_rig
from tests.display.test_guest_linux import (
    PASSWORD,
    assert_closed,
    assert_opened,
    families,
    installed,
    program,
)

INDEX = "https://me:s3cret@mirror.invalid/t0ken/simple"


@pytest.fixture
def distro():
    return "debian"


@pytest.fixture
def server(distro):
    with guest_rig.guest(distro) as made:
        yield made


def set_up(server, protocol=Protocol.H264, password=PASSWORD, **software):
    return server.run(guest.setup_script(Display(protocol), password, Software(**software)))


def test_vnc_is_served_too_once_h264_is_opened(server):
    done = set_up(server)
    assert_opened(done)
    unit = server.read("etc/systemd/system/nova-gpu-vnc.service").splitlines()
    assert "ConditionPathExists=/run/nova-gpu/h264" in unit
    assert "ExecStart=/usr/local/libexec/nova-gpu/vnc 5901" in unit
    opener = server.read("etc/systemd/system/nova-gpu-display.service")
    assert "open h264 nova-gpu-vnc.service desktop" in opener


@pytest.mark.parametrize(("firewall", "call"), [("firewall-cmd", "add-port="), ("ufw", "allow ")])
def test_the_firewall_admits_both_ports(server, firewall, call):
    server.command(firewall)
    assert re.findall(rf"{call}(\d+)/tcp", set_up(server).calls) == ["5980", "5901"]


def test_the_password_and_the_key_are_for_the_desktops_user_alone(server):
    done = set_up(server)
    assert server.read("etc/nova-gpu/h264/password") == f"{PASSWORD}\n"
    for name in ("password", "tls.pem"):
        path = server.root / "etc/nova-gpu/h264" / name
        assert path.stat().st_mode & 0o777 == 0o600
        assert re.search(f"^chown desktop .*{path}", done.calls, re.MULTILINE)


@pytest.mark.parametrize("protocol", list(Protocol))
def test_a_snapshot_loses_the_old_password_before_anything_can_fail(server, protocol):
    assert_opened(set_up(server))
    server.write("run/nova-gpu/h264", "")
    server.command("useradd", "exit 1")
    done = set_up(server, protocol, "another")
    assert_closed(server, done, "failed")
    assert "systemctl stop nova-gpu-vnc.service" in done.calls
    assert not (server.root / "run/nova-gpu/h264").exists()
    assert not (server.root / "etc/nova-gpu/h264").exists()


@families
def test_a_golden_image_has_selkies_but_no_certificate(server):
    prepared = server.run(guest.golden_script([Protocol.H264]))
    assert prepared.returncode == 0 and SELKIES in prepared.calls
    assert not (server.root / "etc/nova-gpu/h264").exists()
    done = set_up(server)
    assert_opened(done)
    assert "install" not in done.calls and "openssl req" in done.calls


@pytest.mark.parametrize("protocol", [Protocol.VNC, Protocol.RDP])
def test_other_desktops_need_no_package_index(server, protocol):
    assert "pip install" not in set_up(server, protocol).calls


def test_only_wheels_are_installed_and_selkies_own_is_checked(server):
    server.pip('for last; do :; done; [ ! -f "$last" ] || cat "$last" >"$NOVA_GPU_ROOT/asked"')
    pips = re.findall("^pip .*", set_up(server).calls, re.MULTILINE)
    assert len(pips) == 2 and all("--only-binary :all:" in call for call in pips)
    assert "--no-deps --requirement" in pips[0]
    assert server.read("asked") == f"{SELKIES} --hash=sha256:{SELKIES_SHA256}\n"


def test_a_mirror_is_used_and_its_url_shows_nowhere(server):
    server.pip(
        'echo "$PIP_INDEX_URL" >"$NOVA_GPU_ROOT/index"; echo "Looking in $PIP_INDEX_URL"\n'
        'echo "ERROR: 403 for $PIP_INDEX_URL"; echo "ERROR: No matching distribution"; exit 1'
    )
    done = set_up(server, python_index_url=INDEX)
    assert_closed(server, done, "set python_index_url")
    assert server.read("index") == f"{INDEX}\n"
    assert "No matching distribution" in done.stdout
    assert not re.search("s3cret|t0ken", done.stdout + done.calls)
    server.pip("")
    assert SELKIES in set_up(server).calls


@pytest.mark.parametrize(
    ("distro", "offered", "expected"),
    [
        ("debian", ["mesa-va-drivers", "intel-media-va-driver"], {"python3-venv", "libva-drm2"}),
        ("rocky", ["python3.12"], {"libva", "mesa-libgbm"}),
        ("rocky", [], {"python3"}),
    ],
)
def test_what_the_wheels_need_is_installed(server, offered, expected):
    server.offer(*offered)
    done = set_up(server)
    assert_opened(done)
    assert installed(done) >= {*offered, *expected} and "intel-media-driver" not in installed(done)
    assert ("python3.12 -m venv" in done.calls) == ("python3.12" in offered)


@pytest.mark.parametrize("library", ["libcuda.so.1", "libnvidia-encode.so.1"])
def test_a_driver_without_nvenc_is_named(server, library):
    server.command("nvidia-smi")
    server.command("ldconfig", f"echo {library}")
    done = set_up(server)
    assert_opened(done)
    assert ("the CPU will encode" in done.stdout) == (library == "libcuda.so.1")


@pytest.mark.parametrize("is_open", [True, False])
def test_the_session_starts_selkies_outside_virtualgl(server, is_open):
    set_up(server)
    if is_open:
        server.write("run/nova-gpu/h264", "")
    server.command("vglrun", "echo OpenGL renderer string: Tesla")
    server.command("h264")
    session = program(server, "session").replace('"${0%/*}/h264"', "h264")
    done = server.run(session, DBUS_SESSION_BUS_ADDRESS="set")
    assert "+wm startxfce4" in done.calls
    assert [call for call in done.calls.splitlines() if "h264" in call] == ["h264 "] * is_open


def test_selkies_is_started_again_until_the_session_hangs_up(server):
    set_up(server)
    stand_ins = {
        "selkies": 'printf "%s\\n" "$$ $SELKIES_BASIC_AUTH_PASSWORD $1 $2"; exec cat',
        "pactl": "",
        "sleep": "",
    }
    for name, body in stand_ins.items():
        path = server.root / "opt/nova-gpu/selkies/bin" / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
    with subprocess.Popen(
        [server.root / "usr/local/libexec/nova-gpu/h264"],
        env={"NOVA_GPU_ROOT": str(server.root), "PATH": os.defpath, "HOME": str(server.root)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # Under nohup it would inherit the signal as ignored, and never end.
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as keeper:
        try:
            first, said = keeper.stdout.readline().split(" ", 1)
            os.kill(int(first), signal.SIGKILL)
            second = keeper.stdout.readline().split()[0]
        finally:
            os.killpg(keeper.pid, signal.SIGHUP)
        assert keeper.stdout.read() == ""
    assert said == f"{PASSWORD} --public --port=5980\n" and second != first
