import contextlib
import functools
import http.server
import json
import os
import pty
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import requests
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from nova_gpu.errors import ConfigError
from nova_gpu.model import reading as q
from nova_gpu.model.health import Server, Standing
from nova_gpu.model.reading import Reading, Slice, Xid
from nova_gpu.telemetry import series
from nova_gpu.telemetry.exporters import local, otlp, prometheus
from tests.support import ROOT
from tests.telemetry.rig import CARD, Given, Series, monitor_of, run

WHOLE = "0000:af:00.0"


@pytest.fixture
def source():
    vgpu = Slice("7", {q.UTILIZATION: 0.25, q.LICENSED: 0}, "T4\x1b[2J", server="server-1")
    shared = Reading(CARD, {q.TEMPERATURE: 61, q.CORRECTED: 3}, "T4", vgpus=(vgpu,))
    source = Given(shared, Reading(WHOLE, model="A100", passthrough=True))
    source.xids = [Xid(CARD, 79)]
    return source


@pytest.fixture
def monitor(source):
    monitor = monitor_of(source)
    standing = Standing(servers=(Server("server-2", "project-2"),))
    monitor.placed("", "node", {WHOLE: standing}, {"server-1": "project-1"})
    monitor.poll()
    return monitor


@pytest.fixture
def agent(monitor, tmp_path):
    path = tmp_path / ("deep" * 30) / "agent.sock"
    with local.serving(path, [monitor]):
        yield path


def test_a_scrape_has_the_owners_and_reads_no_card(monitor, source):
    with prometheus.serving(("127.0.0.1", 0), [monitor]) as port:
        scraped = Series(requests.get(f"http://127.0.0.1:{port}/metrics", timeout=30).text)
        assert requests.post(f"http://127.0.0.1:{port}/v1/recover", timeout=30).status_code == 501
        with pytest.raises(ConfigError, match="prometheus_port"):
            contextlib.ExitStack().enter_context(prometheus.serving(("127.0.0.1", port), []))
    own = {"host": "node", "address": CARD, "model": "T4", "server": "server-1"}
    assert scraped.value("vgpu_utilization_ratio", **own, project="project-1") == 0.25
    assert scraped.value("assigned", address=WHOLE, server="server-2", project="project-2") == 1
    assert source.calls == 1


def test_otlp_decodes_with_the_official_protobufs(monitor, source):
    received = []

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            (resource,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
            received.append({metric.name: metric for metric in resource.scope_metrics[0].metrics})
            self.send_response(200 if len(received) == 1 else 400)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        sender = otlp.Sender(f"http://127.0.0.1:{server.server_port}/v1/metrics", [monitor], 30)
        assert sender.send()
        source.readings = []
        monitor.poll()
        assert not sender.send()
        server.shutdown()
    heat = received[0]["nova_gpu_temperature_celsius"]
    (point,) = heat.gauge.data_points
    labels = {each.key: each.value.string_value for each in point.attributes}
    assert (heat.unit, point.as_double) == ("Cel", 61)
    assert labels == {"host": "node", "address": CARD, "model": "T4"}
    errors = received[0]["nova_gpu_ecc_corrected_errors_total"].sum
    assert (errors.is_monotonic, errors.data_points[0].as_double) == (True, 3)
    assert "nova_gpu_temperature_celsius" not in received[1]


def test_health_is_shown_and_recovered_through_the_socket(agent):
    def cards(*command):
        status, out, messages = run("card", *command, "--socket", agent, "-f", "json")
        assert status == 0, messages
        return json.loads(out)

    sick, whole = cards("health")
    assert (sick["state"], sick["faults"][0]["remedy"]) == ("sick", "reboot the host")
    assert (whole["state"], whole["servers"][0]["project"]) == ("ok", "project-2")
    assert "no card at 0000:01:00.0" in run("card", "recover", "01:00.0", "--socket", agent)[2]
    assert [card["state"] for card in cards("recover", "3B:00.0")] == ["ok"]
    assert agent.stat().st_mode & 0o777 == 0o660


def test_another_user_may_read_but_not_recover(agent, monitor, monkeypatch):
    monkeypatch.setattr(local._Handler, "_peer_uid", lambda _: os.geteuid() + 1)
    assert "only root" in run("card", "recover", CARD, "--socket", agent)[2]
    assert local.ask(agent, "/v1/cards")["cards"][0]["state"] == "sick"


def test_neither_a_live_socket_nor_a_file_is_taken(agent, tmp_path):
    (tmp_path / "file").write_text("kept")
    for path in (agent, tmp_path / "file"):
        with pytest.raises(OSError), local.serving(path, []):
            pass
    assert local.ask(agent, "/v1/cards")["cards"] and (tmp_path / "file").read_text() == "kept"
    assert "no nova-gpu-agent listens" in run("card", "health", "--socket", tmp_path / "none")[2]


def test_top_shows_dashes_for_what_is_unknown(agent):
    status, out, _ = run("top", "--socket", agent)
    shared, vgpu, whole = (" ".join(line.split()) for line in out.splitlines()[3:])
    assert (status, shared) == (0, f"node {CARD} T4 sick xid-79 - - 61 C - -")
    assert vgpu == r"vGPU 7 T4\x1b[2J unlicensed 25% - - - - server-1"
    assert whole.endswith("ok - - - - - assigned, not measurable from the host server-2")


def test_top_redraws_on_a_terminal_and_gives_it_back(agent):
    ours, theirs = pty.openpty()
    command = [Path(sys.executable).with_name("nova-gpu"), "top", "--interval=1", "--socket", agent]
    shown = b""
    # A job in the background would hand on that it ignores the signal.
    interruptible = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=theirs, preexec_fn=interruptible) as top:
        while shown.count(b"2 card(s)") < 2 and select.select([ours], [], [], 60)[0]:
            shown += os.read(ours, 4096)
        top.send_signal(signal.SIGINT)
    assert (top.returncode, shown.count(b"\x1b[H")) == (0, 2)
    assert os.read(ours, 4096).endswith(b"\x1b[?1049l")
    os.close(ours)
    os.close(theirs)


def test_the_manual_names_every_metric():
    manual = (ROOT / "doc/reference/metrics.md").read_text()
    own = [value for value in vars(series).values() if isinstance(value, q.Quantity)]
    assert [each.name for each in (*q.QUANTITIES, *own) if f"`{each.name}`" not in manual] == []
