"""A real collectd loads the plugin with the shipped settings, and writes its values as CSV."""

import bz2
import shutil
import subprocess
from pathlib import Path

from nova_gpu.model import reading as q
from nova_gpu.model.reading import Reading, Slice, Xid
from nova_gpu.telemetry.exporters import local
from tests import support
from tests.monitoring.rig import ETC, run, started, tool
from tests.support import until
from tests.telemetry.rig import CARD, Given, monitor_of

POLICY = Path("/usr/share/selinux/default")


def test_it_waits_for_the_agent_and_writes_its_values(tmp_path):
    vgpus = (Slice("7", {q.UTILIZATION: 0.25}, guest="../a b"),)
    source = Given(Reading(CARD, {q.TEMPERATURE: 61}, "T4", vgpus=vgpus))
    source.xids = [Xid(CARD, 13)] * 2
    monitor = monitor_of(source)
    monitor.poll()
    shutil.copy(ETC / "collectd/nova_gpu_collectd.py", tmp_path)
    shipped = (ETC / "collectd/nova-gpu.conf").read_text()
    for folder in ("/usr/local/share/nova-gpu", "/run/nova-gpu"):
        shipped = shipped.replace(folder, str(tmp_path))
    log = tmp_path / "log"
    (tmp_path / "collectd.conf").write_text(
        f'Hostname "collector"\nFQDNLookup false\nBaseDir "{tmp_path}"\nInterval 1\n'
        f'LoadPlugin csv\n<Plugin csv>\nDataDir "{tmp_path}/csv"\n</Plugin>\n{shipped}'
    )

    def last(name):
        files = list((tmp_path / "csv/node").glob(f"nova_gpu-{name}-20*"))
        rows = files[0].read_text().splitlines()[1:] if files else []
        return rows and float(rows[-1].split(",")[1])

    expected = {
        f"{CARD}/gauge-temperature_celsius": 61,
        f"{CARD}/derive-xid_events_total-13": 2,
        f"{CARD}/gauge-server_info-.._a_b": 1,
        f"{CARD}-7/gauge-vgpu_utilization_ratio": 0.25,
        "source0/gauge-source_up": 1,
    }
    command = [tool("collectd"), "-f", "-C", tmp_path / "collectd.conf"]
    # Its Python would take the first python3 on the PATH for its own.
    options = {"env": {"PATH": "/usr/bin:/bin"}, "stderr": subprocess.STDOUT}
    with log.open("w") as output, started(command, stdout=output, **options):
        until(lambda: "no answer from the agent" in log.read_text(), log.read_text)
        with local.serving(tmp_path / "agent.sock", [monitor]):
            until(lambda: {name: last(name) for name in expected} == expected, log.read_text)
    assert "Traceback" not in log.read_text()


def test_the_selinux_module_compiles_and_links_into_the_distributions_policy(tmp_path):
    name = "nova_gpu_collectd"
    source = ETC / "selinux" / name
    run("checkmodule", "-M", "-m", "-o", f"{name}.mod", f"{source}.te", cwd=tmp_path)
    package = ("-o", f"{name}.pp", "-m", f"{name}.mod", "-f", f"{source}.fc")
    run("semodule_package", *package, cwd=tmp_path)
    if not POLICY.is_dir():
        support.missing("selinux-policy-default")
    for module in POLICY.glob("*.pp.bz2"):
        (tmp_path / module.stem).write_bytes(bz2.decompress(module.read_bytes()))
    others = sorted({path.name for path in tmp_path.glob("*.pp")} - {"base.pp"})
    run("semodule_link", "-o", "linked", "base.pp", *others, cwd=tmp_path)
    run("semodule_expand", "-a", "linked", "policy", cwd=tmp_path)
    run("checkpolicy", "-M", "-b", "-F", "-o", "policy.conf", "policy", cwd=tmp_path)
    rules = (tmp_path / "policy.conf").read_text()
    assert "allow collectd_t nova_gpu_runtime_t:sock_file { write getattr };" in rules
    assert "allow collectd_t initrc_t:unix_stream_socket { connectto };" in rules
