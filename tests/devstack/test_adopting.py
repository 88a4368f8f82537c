"""The manual's steps from report to backing out, in a cloud whose settings were written by hand."""

import re
import subprocess
import sys
from pathlib import Path

from nova_gpu.demo import cloud as embedded_cloud
from nova_gpu.demo.hosts import SimulatedHost
from nova_gpu.demo.sysfs import T4, Sysfs
from tests.functional.conftest import Rig
from tests.support import ROOT

PAGE = (ROOT / "doc/install/scheduler.md").read_text()
SHADOW = re.search(r"(?s)```ini\n(.*?)```", PAGE)[1]


def test_report_shadow_enable_and_back_out(tmp_path):
    sysfs = Sysfs(tmp_path / "sys")
    sysfs.mdev("0000:17:00.0", T4)
    compute = tmp_path / "hosts/one/etc/nova"
    (compute / "nova.conf.d").mkdir(parents=True)
    (compute / "nova.conf.d/gpu.conf").write_text(
        "[devices]\nenabled_mdev_types = nvidia-232\n"
        "[mdev_nvidia-232]\ndevice_addresses = 0000:17:00.0\n"
    )
    hosts = [SimulatedHost("one", "", sysfs.root)]
    with embedded_cloud.running(tmp_path, hosts, stock=True) as embedded:
        rig, ours = Rig(embedded), embedded.site.etc / "nova/nova.conf.d/70-nova-gpu.conf"
        rig.nova.flavors.create("mine", 4096, 2, 10).set_keys({"resources:VGPU": "1"})
        first = rig.boot("mine")

        def logged(text):
            return embedded.processes.log_file("nova").read_text().count(text)

        assert "error" not in {finding["severity"] for finding in rig.json("doctor")}
        assert rig.json("simulate", "cloud", "--policy", "default")

        agent = [Path(sys.executable).with_name("nova-gpu-agent"), "--once"]
        files = [f"--config-file={compute}/nova-cpu.conf", f"--config-dir={compute}/nova.conf.d"]
        own = {"OS_GPU_AGENT__SYSFS_ROOT": sysfs.root, "OS_GPU_TELEMETRY__STATE_DIR": tmp_path}
        subprocess.run([*agent, *files], env=own, check=True)
        ours.parent.mkdir()
        ours.write_text(SHADOW)
        embedded.restart("nova")
        assert rig.run("smoke").stderr.count(" failed") == 1
        assert logged("GpuFilter would choose")

        ours.write_text(SHADOW.replace("shadow = true", "shadow = false"))
        embedded.restart("nova")
        assert rig.json("smoke")
        assert logged("GpuFilter chose") == 1

        ours.unlink()
        embedded.restart("nova")
        rig.boot("mine")
        assert logged("GpuFilter chose") == 1
        assert rig.nova.servers.get(first.id).status != "ERROR"
