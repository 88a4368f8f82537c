"""The real binding, over a stand-in for NVIDIA's library."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

from nova_gpu.telemetry.monitor import Monitor
from nova_gpu.telemetry.poller import Poller
from nova_gpu.telemetry.source import Settings, load_sources
from tests.fakes import nvml
from tests.telemetry.rig import GIB, Series

FIRST, SECOND = "0000:1a:00.0", "0000:1b:00.0"
XML = '<nvidia_smi_log><gpu id="0000:1a:00.0"><fan_speed>9 %</fan_speed></gpu></nvidia_smi_log>'


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def poll(library, monkeypatch, nvidia_smi):
    nvidia_smi(XML)
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(library)))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monitor = Monitor(Poller(load_sources(["nvml", "nvidia-smi"], Settings()), 60), "node")

    def poll(trouble=""):
        monkeypatch.setenv("FAKE_NVML_TROUBLE", trouble)
        monitor.poll()
        assert pynvml.nvmlLib.times_open() == 0
        return Series.of(monitor)

    return poll


def test_a_card(poll):
    series = poll()
    expected = {
        "utilization_ratio": 0.42,
        "memory_used_bytes": 6 * GIB,
        "memory_total_bytes": 48 * GIB,
        "temperature_celsius": 62,
        "temperature_limit_celsius": 95,
        "memory_temperature_limit_celsius": None,
        "memory_temperature_celsius": None,
        "fan_speed_ratio": None,
        "power_watts": 123.456,
        "power_limit_watts": 250,
        "power_min_limit_watts": 100,
        "power_capped": 1,
        "memory_clock_hertz": 7250e6,
        "encoder_utilization_ratio": 0.12,
        "encoder_latency_seconds": 0.0015,
        "capture_frames_per_second": 30,
        "ecc_corrected_errors_total": 5,
        "ecc_lifetime_uncorrected_errors_total": 1,
        "remapped_rows": 3,
        "retired_pages": None,
        "sick": 0,
    }
    assert {n: series.value(n, address=SECOND, model="NVIDIA A40") for n in expected} == expected
    assert [sample.labels["source"] for sample in series.all("source_up")] == ["nvml"]


def test_vgpus(poll):
    series = poll()
    own = {"server": nvml.server_id(1, 2), "profile": "NVIDIA A40-8Q", "address": SECOND}
    assert series.value("vgpu_utilization_ratio", **own) == 0.12
    assert series.value("vgpu_memory_used_bytes", **own) == 5 * GIB
    assert [series.value("vgpu_licensed", vgpu=f"10{n}") for n in range(3)] == [0, None, 1]


def test_mig_and_a_guests_own_licence(poll):
    devices = poll("mig").all("mig_memory_total_bytes", address=FIRST, profile="1g.10gb")
    assert {s.labels["mig"]: s.value for s in devices} == {"3/0": 10 * GIB, "4/0": 10 * GIB}
    assert [sample.value for sample in poll("guest").all("licensed")] == [0, 1]


@pytest.mark.parametrize(
    ("trouble", "fault"),
    [
        ("lost", "off-the-bus"),
        ("ecc", "uncorrectable-ecc"),
        ("remap", "row-remap-failed"),
        ("reset", "reset-required"),
    ],
)
def test_a_fault_is_of_one_card(poll, trouble, fault):
    poll()
    series = poll(trouble)
    assert [(s.labels["address"], s.labels["fault"]) for s in series.all("fault")] == [
        (FIRST, fault)
    ]
    assert series.value("temperature_celsius", address=SECOND) == 62


def test_nvidia_smi_stands_in_only_while_nvml_fails(poll):
    series = poll("mismatch")
    assert (series.value("fan_speed_ratio"), series.value("sick")) == (0.09, 0)
    assert series.value("source_up", source="nvml") == 0
    assert not poll().all("fan_speed_ratio")


def test_the_command_ends_although_the_library_hangs(library, nvidia_smi, tmp_path):
    nvidia_smi(XML)
    variables = {"LD_LIBRARY_PATH": str(library.parent), "FAKE_NVML_TROUBLE": "hang"}
    command = [Path(sys.executable).with_name("nova-gpu"), "metrics", "--timeout=2"]
    command += [f"--sysfs-root={tmp_path}", f"--kernel-log={tmp_path}/vgpu"]
    done = subprocess.run(
        command, env={**os.environ, **variables}, capture_output=True, text=True, timeout=50
    )
    assert done.stderr == "Cannot read nvml: timed out after 2 s\n"
    assert Series(done.stdout).value("fan_speed_ratio") == 0.09
