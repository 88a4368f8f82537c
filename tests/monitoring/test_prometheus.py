"""A real Prometheus scrapes the demo's agents and its broker."""

import contextlib
import json
import re
from pathlib import Path

import pytest
import requests
import yaml

from nova_gpu.clients.broker import BrokerClient
from nova_gpu.clients.cloud import connect
from nova_gpu.demo import monitoring
from nova_gpu.demo.loopback import free_port
from nova_gpu.model import reading
from nova_gpu.model.reading import Reading, Slice
from nova_gpu.telemetry.exporters import prometheus as exporter
from tests.monitoring.rig import ETC, run, started, tool
from tests.support import until
from tests.telemetry.rig import CARD, Given, monitor_of

RULES = ETC / "prometheus/nova-gpu.rules.yaml"
RULE_TESTS = Path(__file__).with_name("alerts.yaml")
DASHBOARDS = sorted((ETC / "grafana").glob("*.json"))


def urls(demo):
    return [
        *monitoring.targets(demo).values(),
        (demo.folder / "broker.metrics").read_text().strip(),
    ]


@pytest.fixture(scope="module")
def api(demo, tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    targets = [url.split("/")[2] for url in urls(demo)]
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "nova-gpu", "static_configs": [{"targets": targets}]}],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = [tool("prometheus"), f"--config.file={folder}/prometheus.yml", "--log.level=warn"]
    command += [f"--storage.tsdb.path={folder}/data", f"--web.listen-address={address}"]

    def get(path, **query):
        answer = requests.get(f"http://{address}/api/v1/{path}", params=query, timeout=60)
        answer.raise_for_status()
        return answer.json()["data"]

    def all_are_up():
        with contextlib.suppress(requests.RequestException):
            return len(get("query", query="up == 1")["result"]) == len(targets)

    with started(command):
        until(all_are_up)
        # The wait at login is a rate, so one has to happen between two scrapes.
        member = BrokerClient(connect("nova-gpu-demo", str(demo.clouds_file)))
        member.call("POST", "desktops", body={"pool": "cad-lab"})
        yield get


def test_promtool_passes_what_the_demo_serves(demo):
    assert len(urls(demo)) == len(demo.hosts) + 1
    for url in urls(demo):
        text = requests.get(url, timeout=60).text
        assert "nova_gpu_" in text
        run("promtool", "check", "metrics", input=text)


def test_promtool_passes_every_name_there_is():
    values = dict.fromkeys(reading.QUANTITIES, 1.0)
    part = (Slice("1", values, 'a "b"\n'),)
    monitor = monitor_of(Given(Reading(CARD, values, vgpus=part, mig_devices=part)))
    monitor.poll()
    run("promtool", "check", "metrics", input=exporter.text([monitor.report()]).decode())


def test_promtool_unit_tests_every_alert():
    run("promtool", "test", "rules", RULE_TESTS)
    alerts = set(re.findall(r"- alert: (\w+)", RULES.read_text()))
    tests = yaml.safe_load(RULE_TESTS.read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == alerts


@pytest.mark.parametrize("path", DASHBOARDS, ids=lambda path: path.stem)
def test_every_query_of_a_dashboard_returns_data(api, path):
    dashboard = json.loads(path.read_text())
    busy = "nova_gpu_vgpu_licensed and on (host, address) nova_gpu_xid_events_total"
    card = until(lambda: api("query", query=busy)["result"])[0]["metric"]
    chosen = {"__range": "6h"}

    def filled(text):
        return re.sub(r"\$(\w+)", lambda match: chosen[match[1]], text)

    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        offered = api(f"label/{label}/values", **{"match[]": filled(series)})
        assert offered and (variable.get("includeAll") or card[label] in offered)
        chosen[variable["name"]] = variable.get("allValue") or card[label]
    queries = [filled(t["expr"]) for panel in dashboard["panels"] for t in panel["targets"]]

    def has_data(query):
        return any(each["value"][1] != "NaN" for each in api("query", query=query)["result"])

    def empty():
        return [query for query in queries if not has_data(query)]

    assert queries
    until(lambda: not empty(), empty)


def test_an_xid_fires_the_alert_and_nothing_else_does(api, demo):
    assert api("alerts")["alerts"] == []
    monitoring.log_xid(demo, "kvm-t4", "0000:af:00.0", 79)
    (alert,) = until(lambda: api("alerts")["alerts"])
    assert alert["state"] == "firing"
    assert alert["annotations"]["summary"].startswith("0000:af:00.0 on kvm-t4 has the fault xid-79")
