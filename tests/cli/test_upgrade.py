import contextlib
import json
import sqlite3
import sys

import pytest
from alembic import command

from nova_gpu.broker import setup
from nova_gpu.broker.db import database
from nova_gpu.operations import upgrade_checks
from nova_gpu.operations.upgrade_checks import Code, Installation
from nova_gpu.placement import schema


@pytest.fixture
def broker_conf(tmp_path):
    path = tmp_path / "broker.conf"
    path.write_text(
        f"[database]\nconnection = sqlite:///{tmp_path}/db\n"
        f"[gpu_broker]\nkey_file = {tmp_path}/key\n"
    )
    return path


def check(release=None, nova_conf=(), layout=None, broker=None):
    return upgrade_checks.check(
        Installation(release, nova_conf, layout, [broker] if broker else [])
    )


def initialise(path):
    setup.initialise(upgrade_checks._load_broker(Installation(None, (), None, [path])))


def test_a_machine_with_nothing_of_ours_passes():
    assert {result.code for result in check().values()} == {Code.SUCCESS}


@pytest.mark.parametrize(
    ("release", "code"), [(20, Code.FAILURE), (21, Code.SUCCESS), (99, Code.WARNING)]
)
def test_the_release_of_nova(release, code):
    assert check(release)["nova-release"].code is code


def test_bad_settings_fail_and_are_named(tmp_path):
    (tmp_path / "nova.conf").write_text("[gpu_scheduler]\npolicy = tight\n")
    (tmp_path / "layout.yaml").write_text("cards: [{profil: 4Q}]")
    results = check(nova_conf=[tmp_path / "nova.conf"], layout=tmp_path / "layout.yaml")
    assert results["nova-conf"].code is results["layout"].code is Code.FAILURE
    assert "tight" in results["nova-conf"].details
    assert "profil" in results["layout"].details
    assert results["agents"].code is Code.WARNING


def test_checking_creates_neither_key_nor_database(broker_conf, tmp_path):
    results = check(broker=broker_conf)
    assert (results["broker-conf"].code, results["database"].code) == (Code.FAILURE, Code.WARNING)
    assert [path.name for path in tmp_path.iterdir()] == ["broker.conf"]


def test_the_first_releases_database_is_reported_and_then_migrated(broker_conf, tmp_path):
    first, *later = database.revisions()
    with database.Database(connection=f"sqlite:///{tmp_path}/db").engine.begin() as connection:
        command.upgrade(database._alembic(connection), first)
    before = check(broker=broker_conf)["database"]
    assert before.code is Code.WARNING
    assert f"revision {', '.join(later)};" in before.details
    initialise(broker_conf)
    after = check(broker=broker_conf)
    assert after["database"].code is after["broker-conf"].code is Code.SUCCESS


def test_a_newer_releases_database_fails_both_commands(broker_conf, tmp_path, nova_gpu):
    initialise(broker_conf)
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '999'")
    done = nova_gpu("upgrade", "check", "--config-file", broker_conf, "-f", "json")
    row = next(row for row in json.loads(done.stdout) if row["check"] == "database")
    assert (done.returncode, row["result"]) == (2, "failure")
    done = nova_gpu("broker", "init", "--config-file", broker_conf)
    assert done.returncode == 1
    assert "a newer release wrote" in row["details"] and row["details"] in done.stderr


def test_a_broker_without_its_extra_fails(broker_conf, monkeypatch):
    monkeypatch.delattr("nova_gpu.broker.setup")
    monkeypatch.delitem(sys.modules, "nova_gpu.broker.setup")
    monkeypatch.setitem(sys.modules, "alembic", None)
    assert "`broker` extra" in check(broker=broker_conf)["database"].details


def test_an_agent_of_a_newer_schema_fails(placement, tmp_path):
    conf = tmp_path / "nova.conf"
    endpoint = placement.service.endpoint
    conf.write_text(f"[placement]\nauth_type = admin_token\ntoken = admin\nendpoint = {endpoint}\n")
    assert check(nova_conf=[conf])["agents"].code is Code.SUCCESS
    numbers = {schema.ANCHOR: 1, schema.SCHEMA: schema.VERSION + 1}
    placement.add(schema.host_provider_name("gpu-1"), placement.add_node("gpu-1"), **numbers)
    result = check(nova_conf=[conf])["agents"]
    assert result.code is Code.FAILURE
    assert "gpu-1: its agent writes schema" in result.details
