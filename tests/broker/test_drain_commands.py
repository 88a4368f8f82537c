"""What `host drain`, `host status`, `host return` and `gather` print, on the cloud in memory."""

import dataclasses
import json
import logging
from types import SimpleNamespace

import pytest

from nova_gpu.cli import drain
from nova_gpu.cli.brokered import BrokerCommand
from nova_gpu.cli.main import main
from nova_gpu.doctor.audit import Audit
from nova_gpu.doctor.examine import DoctorInputs
from nova_gpu.errors import ApiError
from nova_gpu.layout import conf_files
from nova_gpu.placement.snapshot import Snapshot
from tests.broker.fakes import ADMIN
from tests.broker.moving import Moving


@pytest.fixture
def world(new_world, tmp_path):
    return new_world(tmp_path, kind=Moving)


@pytest.fixture
def run(world, monkeypatch, capsys):
    """Return a command's status, rows and notes. The broker goes round while it waits."""

    def call(method, *path, body=None):
        answer = world.call(ADMIN, method, "/" + "/".join(path), None, json=body)
        if answer and "error" in answer:
            raise ApiError(409, answer["error"]["code"], answer["error"]["message"])
        return answer

    def command(*words):
        status = main([*words, "-f", "json"])
        out, err = capsys.readouterr()
        return status, json.loads(out or "null"), err

    monkeypatch.setattr(BrokerCommand, "broker", SimpleNamespace(call=call))
    monkeypatch.setattr(BrokerCommand, "connect", lambda _: None)
    clock = SimpleNamespace(sleep=lambda _: world.run(1), time=world.db.clock)
    monkeypatch.setattr(drain, "time", clock)
    # The commands set logging up for a process of their own.
    level = logging.root.level
    monkeypatch.setattr(logging.root, "handlers", [])
    yield command
    logging.root.setLevel(level)


def test_a_drain_shows_its_progress_and_fails_if_a_server_stays(world, run):
    world.nova.put("a")
    world.nova.put("a", "plain", is_locked=True)
    status, rows, notes = run("host", "drain", "a", "--dry-run")
    assert (status, [row["way"] for row in rows]) == (0, ["stay", "live"])
    assert "Nothing was changed" in notes and world.nova.disabled == {}

    status, rows, notes = run("host", "drain", "a", "--wait")
    assert (status, rows[0]["reason"]) == (1, "it is locked; unlock it")
    assert "vgpu: live, moving" in notes and "1 of 2 server(s) have left. 1 cannot leave." in notes
    assert run("host", "status", "a")[1] == rows
    (listed,) = run("host", "status")[1]
    assert (listed["host"], listed["state"], listed["done"]) == ("a", "blocked", 1)


def test_a_return_is_refused_for_the_doctors_errors_on_that_host(world, run, monkeypatch, tmp_path):
    a, b = (node.host for node in world.nova.survey().nodes)
    faulty = dataclasses.replace(b, left_over=b.providers)
    monkeypatch.setattr(drain.audit, "read", lambda _: Audit(Snapshot({"a": a, "b": faulty})))
    for host in "ab":
        world.drain(host)
    status, _, notes = run("host", "return", "b")
    assert status != 0 and "error provider-left-over" in notes

    (tmp_path / "nova.conf").write_text("[pci]\nalias = {broken\n")
    files = DoctorInputs(nova_files=conf_files.read([tmp_path / "nova.conf"]))
    monkeypatch.setattr(drain.Doctor, "_on_site", lambda *_: files)
    with monkeypatch.context() as on_the_host:
        on_the_host.setattr(drain.socket, "getfqdn", lambda: "a.example.org")
        status, _, notes = run("host", "return", "a")
    assert (
        status != 0 and "error option-invalid" in notes and set(world.nova.disabled) == {"a", "b"}
    )

    assert run("host", "return", "a", "--wait")[0] == run("host", "return", "b", "--force")[0] == 0
    assert world.nova.disabled == {}


def test_gather_says_who_is_disturbed_and_can_be_cancelled(world, run):
    server = world.nova.put("a")
    world.nova.put("b", is_locked=True)
    status, _, notes = run("gather", "large")
    assert status == 0 and "None disturbs a user" in notes and "add --apply" in notes
    assert "no room is being gathered" in run("gather", "large", "--cancel")[2]
    assert run("gather", "large", "--apply")[0] == run("gather", "large", "--cancel")[0] == 0
    world.run(2)
    assert world.where(server) == ("ACTIVE", "a")
    world.nova.change(server, is_locked=True)
    assert run("gather", "large", "--apply")[0] == 1
