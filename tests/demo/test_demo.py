import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

COMMAND = [Path(sys.executable).with_name("nova-gpu"), "demo"]


def processes_in(folder):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(entry / "cwd").startswith(str(folder)):
                found.append(entry.name)
        except OSError:
            continue
    return found


def test_once_with_the_captured_a2_host(a2_root, tmp_path):
    done = subprocess.run(
        [*COMMAND, "--once", "--sysfs-root", a2_root],
        env={**os.environ, "TMPDIR": str(tmp_path), "OS_REGION_NAME": "the user's own"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "ACTIVE on host captured-1, card 0000:08:00.0 (A2)" in done.stdout
    for host in ("kvm-a100", "kvm-t4", "kvm-sriov", "xen-m60", "hyperv-v100"):
        assert re.search(f"{host} +simulated", done.stdout)
        assert f"ACTIVE on host {host}" in done.stdout
    assert re.search("to 16Q: asked.*ACTIVE on host kvm-t4, card \\S+, now 16Q", done.stdout, re.S)
    assert re.search("1 parked, 1 queued.*1 queued, 1 running.* unpark train-1", done.stdout, re.S)
    assert (processes_in(tmp_path), list(tmp_path.iterdir())) == ([], [])


def test_no_process_outlives_a_killed_demo(tmp_path):
    with subprocess.Popen([*COMMAND, "--state-dir", tmp_path], stdout=subprocess.PIPE) as demo:
        assert any(b"keystone " in line for line in demo.stdout)
        assert processes_in(tmp_path)
        demo.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 60
    while processes_in(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert processes_in(tmp_path) == []
