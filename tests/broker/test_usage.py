"""Hours held and busy, by project, user, server and model."""

import csv
import io
from datetime import date, timedelta
from types import SimpleNamespace

import pytest

from nova_gpu.broker.db import pruning
from nova_gpu.broker.db.tables import Usage
from nova_gpu.broker.db.usage_tables import DAY, ServerUsage
from nova_gpu.broker.usage import charges
from nova_gpu.broker.usage.charges import Charge
from nova_gpu.cli.usage import ShowUsage
from nova_gpu.errors import CloudError
from nova_gpu.placement.activity import Activity
from tests.broker.fakes import ADMIN, student
from tests.broker.lending import Lending
from tests.broker.test_load import statements
from tests.telemetry.rig import run


@pytest.fixture
def world(new_world, tmp_path):
    world = new_world(tmp_path, Lending)
    world.nova.slots = 4
    return world


def usage(world, by, query="", caller=ADMIN):
    return world.call(caller, "GET", f"/usage?by={by}&{query}")["usages"]


def hours(rows, key):
    names = ("held_hours", "measured_hours", "busy_hours")
    return {row[key]: tuple(row[n] and round(row[n], 2) for n in names) for row in rows}


def from_now(world):
    world.run(1, after_minutes=1)
    with world.db.transaction() as session:
        session.query(ServerUsage).delete()


def run_36_minutes(world):
    for _ in range(4):
        world.run(1, after_minutes=9 - 1 / 6)


@pytest.fixture
def used(world):
    """Four servers have each held a quarter of the card for 36 minutes."""
    (read,) = world.fill(1, flavor="vgpu", project="chemistry", user="ada", name="=fold")
    world.fill(1, flavor="vgpu", project="chemistry", user="bob", name="dock")
    world.open_pool(rounds=0)
    world.request(1)
    world.run(14)
    world.nova.activities = {read: Activity(0, 0.4), world.lease(1).server.nova_id: Activity(60, 0)}
    from_now(world)
    run_36_minutes(world)
    return world


def test_hours_by_each_subject_tell_unread_from_idle(used):
    assert hours(usage(used, "project"), "project_id") == {
        "chemistry": (0.3, 0.15, 0.06),
        "class": (0.15, 0.15, 0),
        "desktops": (0.15, 0, None),
    }
    assert hours(usage(used, "user"), "user") == {
        "ada": (0.15, 0.15, 0.06),
        "bob": (0.15, 0, None),
        "student1": (0.15, 0.15, 0),
        None: (0.15, 0, None),
    }
    assert hours(usage(used, "model"), "model") == {"T4": (0.6, 0.3, 0.06)}
    servers = usage(used, "server")
    assert {row["server_id"] for row in servers} == set(used.nova.servers)
    assert hours(servers, "server")["=fold"] == (0.15, 0.15, 0.06)


def test_a_member_sees_only_their_project(used):
    for by in ("project", "user", "server", "model"):
        (row,) = usage(used, by, caller=student(2))
        assert row["held_hours"] == 0.15 and row.get("user_id", "u1") == "u1"


def test_days_are_chosen_and_bad_questions_refused(used):
    assert usage(used, "model", "until=2027-01-03") == []
    assert usage(used, "model", "since=2027-01-04&until=2027-01-04")
    for query in ("by=", "by=host", "by=user&since=soon"):
        used.call(ADMIN, "GET", f"/usage?{query}", 400)


def test_the_command_has_every_key_of_the_answer_as_a_column(used, monkeypatch):
    def call(method, path, **query):
        return used.call(ADMIN, method, f"/{path}", query_string=query)

    def shown(*options):
        status, out, messages = run("usage", *options, "-f", "csv")
        assert status == 0, messages
        return list(csv.DictReader(io.StringIO(out)))

    monkeypatch.setattr(ShowUsage, "broker", SimpleNamespace(call=call))
    for by in ("project", "user", "server", "model"):
        assert shown("--by", by)[0].keys() == usage(used, by)[0].keys()
    busy = {row["server"]: row["busy_hours"] for row in shown("--by", "server")}
    assert (busy["'=fold"], busy["dock"]) == ("0.06", "")
    old = ["project", "project_id", "priority", "gpu_hours", "slot_hours"]
    assert list(shown()[0]) == list(call("GET", "usage")["usages"][0]) == old


def test_hours_are_held_but_not_measured_while_the_cloud_fails_to_say(world):
    def fail(*_):
        raise CloudError("no answer")

    world.fill(1)
    world.nova.activity = world.broker.keystone.user_name = fail
    from_now(world)
    run_36_minutes(world)
    (row,) = usage(world, "user")
    assert row["user"] is None and hours([row], "user_id") == {"owner": (0.15, 0, None)}


def test_a_count_takes_no_more_statements_with_more_servers(world):
    world.nova.slots, counts = 100, []
    for more in (2, 60):
        world.fill(more, flavor="vgpu")
        with statements(world) as seen:
            world.run(1, after_minutes=1)
        counts.append(sum("server_usage" in each for each in seen))
    assert counts == [3, 3]


def record(world, first, days):
    with world.db.transaction() as session:
        for number in range(days):
            day = str(first + timedelta(number))
            facts = {"project_id": "p", "priority": "ordinary", "gpu_seconds": 1, "slot_seconds": 1}
            session.add(Usage(day=day, **facts))
            name = f"name-{days - number}"
            charges.add(session, DAY, day, [Charge("p", "u", "s", "T4", name, "", 3600, 1800, 900)])


def test_old_days_become_months_and_then_years_and_keep_their_totals(world):
    record(world, date(2022, 1, 1), 1500)
    for _ in range(50):
        pruning.run(world.db, 90)
    spans = [row.span for row in world.rows(ServerUsage)]
    assert [spans.count(span) for span in ("year", "month", "day")] == [1, 34, 100]
    assert hours(usage(world, "user"), "user_id") == {"u": (1500, 750, 375)}
    assert hours(usage(world, "server"), "server") == {
        None: (365, 182.5, 91.25),
        "name-1": (1135, 567.5, 283.75),
    }
    for query, held in (
        ("until=2022-12-31", 365),
        ("since=2024-02-01&until=2024-02-29", 29),
        ("since=2025-11-02&until=2025-11-03", 2),
    ):
        assert usage(world, "model", query)[0]["held_hours"] == held
    for query in ("since=2022-02-01", "until=2024-02-28", "since=2025-10-31"):
        refusal = world.call(ADMIN, "GET", f"/usage?by=model&{query}", 400)
        assert "is kept as one sum" in refusal["error"]["message"]
