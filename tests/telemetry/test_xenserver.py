import json

import pytest

from nova_gpu.telemetry.source import TelemetryError
from nova_gpu.telemetry.sources import xenserver
from tests.fakes import xapi
from tests.fakes.tls import make_certificate
from tests.support import shared
from tests.telemetry.rig import GIB, Series, metrics, run

VALUES = {
    "memory_used": GIB,
    "memory_free": 7 * GIB,
    "power_usage": 24500,
    "temperature": 41,
    "utilisation_compute": 0.5,
    "utilisation_memory_io": "NaN",
}


@pytest.fixture
def pool(tmp_path, monkeypatch):
    monkeypatch.setenv("NOVA_GPU_PASSWORD", xapi.PASSWORD)
    pool, certificate = xapi.Pool(), make_certificate(tmp_path)
    for number, bus in ((1, "0000/05/00.0"), (2, "00000000/05/00.0")):
        host = pool.add_host(f"xs{number}", address=f"127.0.0.{number}")
        pool.card = pool.add_card(host, "0000:05:00.0")
        pool.data_sources[host].update({f"gpu_{name}_{bus}": v for name, v in VALUES.items()})
    pool.add_host("down", live=False, address="127.0.0.3")
    with xapi.Server(pool, certificate) as first:
        pool.second = xapi.Server(pool, certificate, address="127.0.0.2", port=first.port)
        pool.at = ("--driver", "xenapi", "--uri", first.uri, "--ca-file", certificate.path)
        with pool.second:
            yield pool


def record(pool):
    status, out, messages = run("xenserver", "record", *pool.at, "-f", "json")
    assert status == 0, messages
    return [row["result"] for row in json.loads(out)]


def test_data_sources_are_turned_on_and_then_read_from_each_member(pool):
    status, out, messages = run("metrics", *pool.at)
    assert status == 0 and "run `nova-gpu xenserver record`" in messages
    assert [sample.value for sample in Series(out).all("measurable")] == [0, 0]
    assert (record(pool), record(pool)) == (["turned on"] * 12, ["already on"] * 12)
    series = metrics(*pool.at)
    names = ("memory_total_bytes", "power_watts", "temperature_celsius", "utilization_ratio")
    for host in ("xs1", "xs2"):
        assert [series.value(n, host=host, model="M60") for n in names] == [8 * GIB, 24.5, 41, 0.5]
    assert not series.all("memory_busy_ratio") and not pool.sessions


def test_a_passed_through_card_loses_xapis_numbers(pool):
    record(pool)
    pool.start_vm("instance-00000001", pool.card, "passthrough")
    series = metrics(*pool.at)
    assert series.value("assigned", host="xs2", guest="instance-00000001") == 1
    assert [sample.labels["host"] for sample in series.all("utilization_ratio")] == ["xs1"]


def test_a_dead_member_spares_the_others_and_the_session_stays_secret(pool):
    record(pool)
    pool.second.stop()
    _, out, messages = run("metrics", *pool.at)
    assert [sample.labels["host"] for sample in Series(out).all("power_watts")] == ["xs1"]
    assert "xs2: XenAPI at https://127.0.0.2" in messages and "OpaqueRef" not in messages


def test_a_real_answer_has_values_but_no_card():
    values = xenserver.parse(shared("captures/xenapi/rrd_updates-doc.xml").read_bytes())
    assert values["MAX:vm:ecd8d7a0-1be3-4d91-bd0e-4888c0e30ab3:cpu0"] == 0.0445
    assert xenserver.readings(values, "xs1") == []


@pytest.mark.parametrize("answer", [b"", b"<html/>", b"{}", b'{"meta": ' + b"[" * 10**5], ids=len)
def test_other_answers_are_refused(answer):
    with pytest.raises(TelemetryError, match="not xapi's"):
        xenserver.parse(answer)
