"""The help desk's API: what the role can do to anyone's desktop, and what it cannot."""

import dataclasses
import uuid

import pytest
import sqlalchemy as sa

from nova_gpu.broker.api.routes import ROUTES
from nova_gpu.broker.db.tables import Event, Lease, Server, Ticket
from nova_gpu.broker.identity import Caller
from nova_gpu.model.times import seconds_of
from tests.broker.client import identity
from tests.broker.fakes import ADMIN, student

# In the students' own project, which gives the role its best chance to reach their desktops.
HELPER = Caller("h", "helper", "class", ("helpdesk", "member"), "h", member=True)
DESKTOPS = "/help-desk/desktops"
ACTS = ("restart", "wake", "extend", "disconnect", "messages")


@pytest.fixture
def desktop(world):
    """The ID of student1's."""
    world.open_pool(loan_minutes=120, extensions=0)
    return world.request(1)


def act(world, desktop, action, status=None, **body):
    body = body or ({"text": "Hello"} if action == "messages" else {})
    status = status or (201 if action == "messages" else 200)
    answer = world.call(HELPER, "POST", f"{DESKTOPS}/{desktop}/{action}", status, json=body)
    return answer.get("desktop") or answer["error"]["code"]


def search(world, text, status=200, **query):
    return world.call(HELPER, "GET", DESKTOPS, status, query_string={"search": text, **query})


def users(world, text, **query):
    return [each["user_name"] for each in search(world, text, **query)["desktops"]]


def history(world, desktop, **query):
    found = world.call(HELPER, "GET", f"{DESKTOPS}/{desktop}/events", query_string=query)
    return [(each["action"], each["actor"]) for each in found["events"]]


def add_leases(world, names):
    facts = {"title": "own", "project_id": "class", "created_at": 1, "last_seen_at": 1}
    rows = [
        {"id": str(uuid.UUID(int=n)), "user_id": f"id{n}", "user_name": name, **facts}
        for n, name in enumerate(names)
    ]
    with world.db.transaction() as session:
        session.execute(sa.insert(Lease), rows)


def statements(world, work):
    seen = []

    def note(*arguments):
        seen.append(arguments[2:4])

    sa.event.listen(world.db.engine, "before_cursor_execute", note)
    work()
    sa.event.remove(world.db.engine, "before_cursor_execute", note)
    return seen


def test_search_finds_a_desktop_by_its_user_its_title_its_server_and_their_ids(world, desktop):
    add_leases(world, ["other"])
    (found,) = search(world, "student1")["desktops"]
    server = world.nova.servers[found["server_id"]]
    assert (found["id"], found["state"], found["server_name"]) == (desktop, "ready", server.name)
    for text in (" DENT1\n", "lab", server.name, server.id, server.id[:8].upper(), desktop):
        assert users(world, text) == ["student1"], text
    assert search(world, "nobody") == {"desktops": [], "total": 0}
    world.nova.down = True
    assert users(world, "") == ["other", "student1"]


def test_what_is_searched_for_is_text(world):
    names = ["100%", "a_b", "back\\slash", "o'neil", "x/y", "a*b", "Élise", "axb"]
    add_leases(world, names)
    for text, name in zip(["%", "_", "\\", "'", "/", "*", "e\u0301lise"], names):
        assert users(world, text) == [name]
    for text in ("a\0b", "x" * 256):
        assert "one line of text" in search(world, text, 400)["error"]["message"]
    search(world, "", 400, limit=201)


def test_the_user_of_just_that_name_comes_first_and_then_the_broken(world, desktop):
    add_leases(world, ["a student", "Student"])
    world.nova.change(world.desktop(1)["server_id"], status="ERROR")
    world.run(1)
    assert users(world, "student") == ["Student", "student1", "a student"]


def test_a_search_of_thousands_reads_one_page_with_as_few_statements_as_a_search_of_one(world):
    add_leases(world, [f"user{n:05}" for n in range(20_000)])
    assert search(world, "user1")["total"] == 10_000
    assert users(world, "user1", limit=2, offset=9_997) == ["user19997", "user19998"]
    one = statements(world, lambda: users(world, "user00007"))
    assert len(statements(world, lambda: users(world, "user"))) == len(one)


def test_history_has_this_desktops_events_only_and_is_read_by_an_index(world, desktop):
    world.request(2)
    act(world, desktop, "disconnect")
    whole = [("disconnect", "helper"), ("assign", None), ("request", "student1"), ("boot", None)]
    assert history(world, desktop) == whole
    newest = world.rows(Event)[-1].id
    assert history(world, desktop, before=newest, limit=2) == whole[1:3]
    sql, values = statements(world, lambda: history(world, desktop))[-1]
    with world.db.engine.connect() as connection:
        plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", values).all()
    assert "events_subject_idx" in str(plan)


def test_restart_reboots_the_same_server(world, desktop):
    server_id = world.desktop(1)["server_id"]
    assert act(world, desktop, "restart")["state"] == "starting"
    world.run()
    assert ("reboot", server_id) in world.nova.calls
    assert (world.desktop(1)["state"], world.desktop(1)["server_id"]) == ("ready", server_id)
    assert ("restart", "helper") in history(world, desktop)


def test_wake_brings_back_a_desktop_that_was_to_be_destroyed(world, desktop):
    world.sleep_idle()
    assert world.desktop(1)["delete_at"] and ("warn", None) in history(world, desktop)
    assert act(world, desktop, "wake")["delete_at"] is None
    world.run()
    assert world.desktop(1)["state"] == "ready"
    assert ("wake", "helper") in history(world, desktop)


def test_extend_needs_none_of_the_users_extensions_and_uses_none(world, desktop):
    ends_at = seconds_of(world.desktop(1)["ends_at"])
    assert world.act(1, "extend", 409)["error"]["code"] == "no-extension-left"
    assert seconds_of(act(world, desktop, "extend")["ends_at"]) == ends_at + 3600
    assert seconds_of(act(world, desktop, "extend", minutes=5)["ends_at"]) == ends_at + 3900
    world.change_pool(extensions=1)
    assert world.desktop(1)["extensions_left"] == 1
    assert history(world, desktop)[:2] == [("extend", "helper")] * 2
    for minutes in (0, -5, 10081, 1.5, "5"):
        act(world, desktop, "extend", 400, minutes=minutes)


def test_nobody_extends_their_own_loan_beyond_the_pools_limit(world, desktop):
    ends_at, path = world.desktop(1)["ends_at"], f"{DESKTOPS}/{desktop}/extend"
    for role in ("helpdesk", "admin"):
        staff = dataclasses.replace(student(1), roles=("member", role))
        assert world.call(staff, "POST", path, 403)["error"]["code"] == "own-desktop"
        refusal = world.call(staff, "POST", f"/desktops/{desktop}/extend", 409)
        assert refusal["error"]["code"] == "no-extension-left"
    assert world.desktop(1)["ends_at"] == ends_at


def test_extend_does_not_keep_a_closing_pool_open(world, desktop):
    world.call(ADMIN, "DELETE", "/pools/lab?force=true", 202)
    assert act(world, desktop, "extend", 409) == "pool-closed"


def test_a_message_stays_until_its_user_dismisses_it(world, desktop):
    quiet_poll = len(statements(world, lambda: world.desktops(1)))
    act(world, desktop, "messages", text=" <b>One</b>\r\nTwo ")
    act(world, desktop, "messages", text="Three")
    assert len(statements(world, lambda: world.desktops(1))) == quiet_poll
    world.run()
    first, second = world.desktop(1)["messages"]
    assert (first["sender"], first["text"]) == ("helper", "<b>One</b>\nTwo")
    path = f"/desktops/{desktop}/messages/{first['id']}"
    for other in (student(2), HELPER, ADMIN):
        world.call(other, "DELETE", path, 404)
    for _ in range(2):
        world.call(student(1), "DELETE", path, 204)
    assert world.desktop(1)["messages"] == [second]
    assert history(world, desktop)[:3] == [("read", "student1"), *[("message", "helper")] * 2]


def test_messages_are_bounded(world, desktop):
    for text in (" \n", "x" * 501, "a\x1b[2Jb", 5):
        act(world, desktop, "messages", 400, text=text)
    for _ in range(5):
        act(world, desktop, "messages")
    assert act(world, desktop, "messages", 409) == "too-many-messages"
    assert len(world.desktop(1)["messages"]) == 5


def test_an_act_that_cannot_apply_is_refused_and_not_recorded(world):
    world.open_pool(maximum=2, spares=2)
    endless, ended, queued = (world.request(number) for number in (1, 2, 3))
    world.call(ADMIN, "POST", f"/desktops/{ended}/destroy", 204)
    add_leases(world, ["owner"])
    for action in ("restart", "wake", "disconnect"):
        assert act(world, queued, action, 409) == "not-ready"
        assert act(world, ended, action, 409) == "ended"
    assert act(world, endless, "extend", 409) == "no-end-date"
    for action in ("restart", "wake", "extend"):
        assert act(world, uuid.UUID(int=0), action, 409) == "not-pooled"
    for action in ACTS:
        assert act(world, "absent", action, 404) == "no-such-desktop"
    assert "helper" not in {event.actor for event in world.rows(Event)}


@pytest.mark.parametrize(
    ("asked", "recorded"), [("restart", "restart"), ("start", "wake"), ("extend", "extend")]
)
def test_an_operators_own_routes_reach_anyones_desktop(world, desktop, asked, recorded):
    world.call(student(2), "POST", f"/desktops/{desktop}/{asked}", 404)
    world.call(ADMIN, "POST", f"/desktops/{desktop}/{asked}")
    assert history(world, desktop)[0] == (recorded, "admin")


def status_of(world, caller, route, desktop):
    names = {"desktop": desktop, "pool": "lab"}
    path = "/".join(
        names.get(part[1:-1], "x") if part.startswith("{") else part
        for part in route.path.split("/")
    )
    query = "all=true" if "all" in (route.query or ()) else ""
    fields = route.body.get("properties", {}) if route.body else {}
    body = {name: field["enum"][0] for name, field in fields.items() if "enum" in field}
    return world.call.client.open(
        path, method=route.method, query_string=query, json=body, environ_base=identity(caller)
    ).status_code


def test_the_role_adds_the_help_desks_routes_and_nothing_else(world, desktop):
    member = dataclasses.replace(HELPER, roles=("member",))
    own = [route for route in ROUTES if route.path.startswith("/v1/help-desk/")]
    assert own == [route for route in ROUTES if route.rule == "desktop:help"]
    for route in (route for route in ROUTES if route not in own):
        status = status_of(world, HELPER, route, desktop)
        assert status == status_of(world, member, route, desktop), route
        if "{desktop}" in route.path or route.rule.startswith(("service:", "host:")):
            assert status in (403, 404), route
    for route in own:
        for caller in (member, student(1), dataclasses.replace(HELPER, project_id="")):
            assert status_of(world, caller, route, desktop) == 403, route
    world.run()
    assert world.desktop(1)["state"] == "ready"


def test_the_role_gets_no_way_in_and_no_password(world, desktop):
    for kind in ("gateway", "guacamole", "rdp", "console"):
        world.call(HELPER, "POST", f"/desktops/{desktop}/connections", 404, json={"kind": kind})
    assert world.rows(Ticket) == []
    world.nova.cards_of = lambda server: []
    paths = ("", f"/{desktop}", f"/{desktop}/server", f"/{desktop}/events")
    told = [world.call(HELPER, "GET", f"{DESKTOPS}{path}") for path in paths]
    told += [act(world, desktop, action) for action in ACTS]
    for server in world.rows(Server):
        assert world.broker.password(server) not in str(told)
        assert server.sealed_password not in str(told)
