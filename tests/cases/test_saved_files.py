"""Layouts, traces and clouds.yaml files as operators have really written them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from nova_gpu.cli.simulate import SimulateTrace
from nova_gpu.clients.cloud import connect
from nova_gpu.errors import ConfigError, TraceError
from nova_gpu.model.files import not_yaml
from tests.doctor.rig import run
from tests.layout.rig import Site
from tests.support import shared


@pytest.mark.parametrize("name", ["commas.yaml", "range.yaml", "braces.yaml"])
def test_a_list_of_hosts_is_refused(tmp_path, name):
    case = shared("cases/host-list-ignored")
    make_host = [sys.executable, shared("cases/make-host"), case / "host.json", tmp_path / "sys"]
    subprocess.run(make_host, check=True)
    refusal = Site(tmp_path, tmp_path / "sys").render((case / name).read_text())
    assert "layout.yaml line 2: host" in refusal and "a rule for each host" in refusal


def allocated_pct(case, nodes, tasks):
    folder = shared("cases") / case
    _, (row,), _ = run(
        SimulateTrace, "--nodes", folder / nodes, "--tasks", folder / tasks, "--seeds", "42"
    )
    return row["allocated_pct"]


def test_a_row_of_totals_is_no_host():
    assert allocated_pct("trace-row-misjudged", "nodes.csv", "tasks.csv") == 25
    with pytest.raises(TraceError, match=r"totals\.csv, line 4: it looks like a total"):
        allocated_pct("trace-row-misjudged", "nodes-with-totals.csv", "tasks.csv")


@pytest.mark.parametrize("tasks", ["tasks.csv", "tasks-commas.csv"])
def test_models_are_matched_however_they_are_joined(tasks):
    assert allocated_pct("trace-model-unmatched", "nodes.csv", tasks) == 100


def test_a_column_of_models_by_another_name_is_refused():
    with pytest.raises(TraceError, match=r"model\.csv, line 2: the column gpu_model .* model;"):
        allocated_pct("trace-model-unmatched", "nodes-gpu-model.csv", "tasks.csv")


@pytest.fixture
def no_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("program", ["nova-gpu", "openstack gpu"])
def test_a_damaged_clouds_file_is_named(no_credentials, tmp_path, program):
    path = shared("cases/clouds-yaml-error-hidden/clouds.yaml")
    name, *group = program.split()
    done = subprocess.run(
        [Path(sys.executable).with_name(name), "--os-cloud", "campus", *group, "capacity"],
        env={**os.environ, "OS_CLIENT_CONFIG_FILE": str(path), "HOME": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and str(path) in done.stderr and "line 6" in done.stderr


CAMPUS = "clouds:\n  campus:\n    auth: {username: operator}\n"


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("secure.yaml", b"clouds:\n\tcampus: {password: secret}", "line 2: not YAML.* not tabs"),
        ("secure.json", b'{\n"clouds": secret}', "line 2: not JSON"),
        ("secure.yaml", CAMPUS.encode("utf-16"), "is not UTF-8"),
        ("clouds.yaml", CAMPUS.encode("utf-16-le"), "is not UTF-8"),
        ("clouds.yaml", b"clouds:\ncampus:\n  password: secret", "must have each cloud's name"),
        ("clouds.yaml", b"clouds:\n  campus:\n  auth: {}", "has campus, auth"),
        ("clouds.yaml", CAMPUS.replace("campus", "lab").encode("utf-8-sig"), "has lab"),
        ("clouds.yaml", CAMPUS.replace("clouds", "Clouds").encode(), "has no entry under"),
    ],
)
def test_why_a_file_of_credentials_is_of_no_use(
    no_credentials, monkeypatch, tmp_path, name, data, message
):
    (tmp_path / "clouds.yaml").write_text(CAMPUS)
    (tmp_path / name).write_bytes(data)
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(tmp_path / "clouds.yaml"))
    if name.startswith("secure"):
        monkeypatch.setenv("OS_CLIENT_SECURE_FILE", str(tmp_path / name))
    with pytest.raises(ConfigError, match=f"{name} {message}") as raised:
        connect("campus")
    assert "secret" not in str(raised.value)


def test_a_named_file_that_is_absent_is_told_of(no_credentials, monkeypatch, tmp_path):
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(tmp_path / "cloud.yaml"))
    with pytest.raises(ConfigError, match=r"cannot read .*cloud\.yaml: No such file"):
        connect("a-cloud-of-no-file")


@pytest.mark.parametrize("password", ["!Hunter2x", "*Hunter2x"])
def test_a_password_that_yaml_takes_for_syntax_is_not_repeated(password):
    with pytest.raises(yaml.MarkedYAMLError) as caught:
        yaml.safe_load(f"auth:\n  password: {password}")
    said = not_yaml("clouds.yaml", caught.value)
    assert "line 2" in said and "quotes" in said and "Hunter2x" not in said
