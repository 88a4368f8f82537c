"""The examples and units in etc."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nova_gpu.demo.sysfs import A100, T4
from tests import support

UNITS = support.ROOT / "etc/systemd"


def settings(text):
    return {line for line in text.splitlines() if line and not line.startswith("#")}


def analyze(*arguments):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


def test_the_example_is_what_layout_render_writes(nova_gpu, sysfs, tmp_path):
    sysfs.mdev("0000:17:00.0", T4)
    sysfs.passthrough("0000:31:00.0", A100)
    where = ("--sysfs-root", sysfs.root, "--output-dir", tmp_path, "--node-name", "one")
    (tmp_path / "layout.yaml").write_text("pci_in_placement: true")
    (tmp_path / "scheduler.conf").write_text("[DEFAULT]\ntransport_url = fake:/\n")
    where += ("--layout", "layout.yaml", "--nova-conf", "scheduler.conf")
    assert nova_gpu("layout", "render", "--write", *where).returncode == 0
    written = "".join(path.read_text() for path in tmp_path.glob("nova/nova.conf.d/*"))
    example = support.ROOT / "etc/nova/nova.conf.example"
    assert settings(example.read_text().partition("[gpu_agent]")[0]) == settings(written)
    done = nova_gpu("upgrade", "check", "--nova-conf", example, "-f", "json")
    assert {row["check"]: row["result"] for row in json.loads(done.stdout)}[
        "nova-conf"
    ] == "success"


@pytest.mark.parametrize(("name", "exposure"), [("agent", 30), ("broker", 20), ("changer", 50)])
def test_systemd_takes_the_unit_and_finds_it_confined(name, exposure, tmp_path):
    unit = tmp_path / f"nova-gpu-{name}.service"
    text = (UNITS / unit.name).read_text()
    unit.write_text(text.replace("ExecStart=", f"ExecStart={Path(sys.executable).parent}/"))
    verified = analyze("verify", unit)
    assert (verified.returncode, verified.stderr) == (0, "")
    assert analyze("security", "--offline=true", f"--threshold={exposure}", unit).returncode == 0
