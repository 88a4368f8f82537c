"""A database and key as the first release left them, with desktops in every state.

That release's broker wrote the files in revision_002, over the cloud in memory.
"""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from alembic import command

from nova_gpu.broker import delegation
from nova_gpu.broker.db import database
from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Pool
from nova_gpu.broker.harvest import submissions
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.errors import ConfigError
from nova_gpu.planner.timetable import parse_entry
from tests.broker.fakes import ADMIN, Clock, Nova, student

RELEASED = Path(__file__).with_name("revision_002")
CLOUD = json.loads((RELEASED / "cloud.json").read_text())
STATES = {
    1: "shelved",
    2: "starting",
    3: "starting",
    4: "stopped",
    5: "broken",
    6: "shelving",
    7: "ready",
    8: "ready",
    9: "ready",
    10: "ended",
    11: "queued",
    12: "shelved",
    13: "starting",
}


def contents(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        tables = connection.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table'"
        ).fetchall()
        return {
            name: [dict(row) for row in connection.execute(f"SELECT * FROM {name}")]
            for (name,) in tables
        }


@pytest.fixture
def released(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript((RELEASED / "broker.sql").read_text())
    shutil.copy(RELEASED / "key", tmp_path)
    return contents(tmp_path / "db")


@pytest.fixture
def upgraded(released, new_world, tmp_path):
    """The brokers were stopped for a day."""
    clock = Clock()
    clock.now = CLOUD["now"] + 86400
    nova = Nova(clock)
    nova.servers = {facts["id"]: NovaServer(**facts) for facts in CLOUD["servers"]}
    return new_world(tmp_path, clock=clock, nova=nova, vendordata_user_id="u99")


def test_every_row_is_kept(released, upgraded, tmp_path):
    found = contents(tmp_path / "db")
    # Warnings are given again, and a timetable is spelled out.
    changed = {"version_num", "warned_at", "warned_of", "settings"}
    for table, rows in released.items():
        assert len(found[table]) == len(rows) + 2 * (table == "settings")
        for before, after in zip(rows, found[table], strict=False):
            assert {name for name in before if before[name] != after[name]} <= changed
    settings = {row["name"]: json.loads(row["settings"]) for row in released["pools"]}
    settings["studio"]["timetable"] = ["sun 9:00-5:00+1 seats=1"]
    assert {pool.name: pool.settings for pool in upgraded.rows(Pool)} == settings
    assert parse_entry(settings["studio"]["timetable"][0]).end_minute == 29 * 60
    assert {number: upgraded.desktop(number)["state"] for number in STATES} == STATES


def test_the_upgrade_itself_costs_nobody_anything(upgraded):
    used = {server.nova_id: server.stage for server in upgraded.servers() if server.used}
    upgraded.run(12)
    assert [used[each.id] for each in upgraded.nova.deleted if each.id in used] == ["deleting"]
    states = {number: upgraded.desktop(number)["state"] for number in STATES}
    assert states == {**STATES, 2: "ready", 3: "ready", 6: "shelved", 13: "ready"}
    assert upgraded.desktop(9)["notice"]["action"] == "shelve"
    assert upgraded.desktop(12)["delete_at"].startswith("2027-01-12")


def test_a_queued_job_keeps_its_trust_until_it_is_cancelled(released, upgraded):
    broker, trust_id = upgraded.broker, released["harvest_batches"][0]["trust_id"]
    broker.keystone.trusts[trust_id] = student(1)
    (batch,) = submissions.tidy(broker).values()
    with delegation.acting(broker, delegation.stored(broker, batch.delegation_id)) as cloud:
        assert cloud == trust_id
    submissions.cancel(broker, student(1), released["harvest_servers"][0]["id"], False)
    assert (submissions.tidy(broker), broker.keystone.trusts) == ({}, {})


@pytest.mark.parametrize("backup", ["of the upgrade", "empty"])
def test_its_desktops_then_survive_a_restore(upgraded, new_world, tmp_path, backup):
    world, data = upgraded, upgraded.back_up()
    world.run(12)
    # It takes a spare that the first release booted.
    world.request(14, "lab")
    owned = {n: server for n in (*STATES, 14) if (server := world.desktop(n)["server_id"])}
    assert len(owned) == 12
    if backup == "empty":
        (tmp_path / "new").mkdir()
        shutil.copy(tmp_path / "key", tmp_path / "new")
        data = new_world(tmp_path / "new").back_up()
    world.restore(data)
    world.run(12)
    assert {number: world.desktop(number)["server_id"] for number in owned} == owned
    for number in owned:
        if world.desktop(number)["state"] != "ready":
            world.act(number, "start")
    world.run(12)
    for number in owned:
        assert world.act(number, "connections", 201)["connection"]["ticket"]
    passwords = {f"u{n}": world.broker.password(world.lease(n).server) for n in owned if n != 14}
    assert passwords == CLOUD["passwords"]


def test_a_restored_backup_from_before_the_upgrade_is_upgraded_again(
    released, upgraded, new_world, tmp_path
):
    upgraded.run(12)
    upgraded.request(14, "lab")
    server_id = upgraded.desktop(14)["server_id"]
    (tmp_path / "again").mkdir()
    with contextlib.closing(sqlite3.connect(tmp_path / "again/db")) as connection:
        connection.executescript((RELEASED / "broker.sql").read_text())
    shutil.copy(RELEASED / "key", tmp_path / "again")
    world = new_world(tmp_path / "again", clock=upgraded.db.clock, nova=upgraded.nova)
    world.call(student(15), "POST", "/desktops", json={"pool": "lab"})
    world.run(12)
    assert world.desktop(14)["server_id"] == server_id != world.desktop(15)["server_id"]


def test_a_pool_whose_timetable_is_over_its_maximum_can_still_be_changed(upgraded):
    with upgraded.db.transaction() as session:
        pool = session.query(Pool).filter_by(name="lab").one()
        pool.settings = {**pool.settings, "timetable": ["tue seats=30"]}
    changed = upgraded.call(ADMIN, "PATCH", "/pools/lab", json={"idle_minutes": 90, "keep_days": 9})
    assert changed["pool"]["settings"]["keep_days"] == 9


def test_revision_001_is_upgraded_too(new_world, tmp_path):
    old = Database(connection=f"sqlite:///{tmp_path}/db")
    with old.engine.begin() as connection:
        command.upgrade(database._alembic(connection), "001")
    with pytest.raises(ConfigError, match="at revision 001"):
        old.check_schema()
    assert new_world(tmp_path).db.installation == old.installation
