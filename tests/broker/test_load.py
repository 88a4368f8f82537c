"""Many pools, slow neighbours, greedy users and a clock that jumps. Nothing here is timed."""

import asyncio
import contextlib
import socket
import sqlite3
import threading

import aiohttp
import pytest
import sqlalchemy as sa

from nova_gpu.broker import server, webhook
from nova_gpu.broker.db.tables import Event
from nova_gpu.broker.pools import probes
from nova_gpu.display import guacd
from nova_gpu.display.metadata import Display
from nova_gpu.display.target import DisplayTarget, Screen
from nova_gpu.errors import CloudError, DisplayError
from nova_gpu.model.protocols import Protocol
from tests.broker import gateway_rig
from tests.broker.fakes import ADMIN, student
from tests.broker.lending import Lending
from tests.support import until


@contextlib.contextmanager
def statements(world):
    seen = []

    def note(connection, cursor, statement, *rest):
        seen.append(statement)

    sa.event.listen(world.db.engine, "after_cursor_execute", note)
    yield seen
    sa.event.remove(world.db.engine, "after_cursor_execute", note)


def test_an_idle_pass_and_a_home_page_cost_no_more_queries_with_more_pools(new_world, tmp_path):
    world, counts = new_world(tmp_path, Lending), []
    world.nova.slots = 100
    for numbers in (range(1, 3), range(3, 9)):
        for number in numbers:
            world.open_pool(rounds=0, name=f"lab{number}")
            world.request(number)
        world.fill(len(numbers))
        world.run(12)
        passes = []
        for _ in range(3):
            with statements(world) as seen:
                world.run(1)
            passes.append(len(seen))
        with statements(world) as seen:
            assert len(world.call(student(1), "GET", "/pools")["pools"]) == numbers[-1]
            world.desktop(1)
        counts.append((min(passes), len(seen)))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("slow", ["probe", "webhook", "cell"])
def test_a_pool_is_served_while_anothers_work_hangs(new_world, tmp_path, monkeypatch, slow):
    world = new_world(tmp_path, warning_webhook="http://127.0.0.1:1/")
    monkeypatch.setattr(webhook, "send", lambda *_: hang())
    released, entered = threading.Event(), []

    def hang():
        entered.append(1)
        released.wait()

    world.open_pool(name="sick", maximum=20, spares=20, rounds=8)
    for number in range(10, 30):
        world.request(number)
    sick, find = set(world.nova.servers), world.nova.find
    world.open_pool(spares=0)
    if slow == "probe":
        monkeypatch.setattr(
            probes, "display_failure", lambda _, s: (s.nova_id in sick and hang()) or None
        )
        with world.db.transaction() as session:
            session.execute(sa.text("UPDATE servers SET stage = 'starting'"))
    elif slow == "cell":
        world.nova.hidden = sick
        monkeypatch.setattr(world.nova, "find", lambda key: hang() if key in sick else find(key))
    else:
        world.db.clock.now += 55 * 60
        world.broker.conf.set_override("interval", 3600, "gpu_broker")

    def is_ready():
        world.loop.once()
        world.nova.settle()
        world.db.clock.now += 1
        return world.desktop(1)["state"] == "ready"

    world.request(1)
    try:
        until(is_ready)
        assert entered
    finally:
        released.set()
        world.loop.wait()


def test_one_user_cannot_use_up_a_classs_spares(world):
    world.open_pool(maximum=10, spares=10)
    for _ in range(5):
        world.request(1)
        world.release(1)
    refusal = world.call(student(1), "POST", "/desktops", 429, json={"pool": "lab"})
    assert refusal["error"]["code"] == "too-many-requests"
    world.request(2)
    world.run(after_minutes=10)
    world.request(1)


def test_one_member_cannot_fill_a_projects_queue(new_world, tmp_path):
    world = new_world(tmp_path, Lending)
    world.set(max_queued=4, max_queued_per_user=2)
    job = {"name": "job", "flavor": "batch", "image": "debian", "count": 2}
    for number, status in ((1, 201), (1, 409), (2, 201), (3, 409)):
        world.call(student(number), "POST", "/harvest/jobs", status, json=job)


def test_reads_go_on_while_another_process_holds_sqlites_write_lock(world):
    world.open_pool()
    world.request(1)
    with contextlib.closing(sqlite3.connect(world.db.engine.url.database)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert world.desktop(1)["state"] == "ready"
        assert world.call(student(1), "GET", "/pools")["pools"][0]["in_use"] == 1
        world.call(student(2), "POST", "/desktops", 503, json={"pool": "lab"})


def test_users_are_not_told_to_sign_in_when_keystone_refuses_the_broker(world):
    def refuse(token):
        raise CloudError("Keystone refused the credentials")

    world.broker.keystone.current = refuse
    assert world.call.client.get("/v1/pools", headers={"X-Auth-Token": "u1"}).status_code == 503


def test_the_page_loads_while_the_api_hangs_and_silent_connections_are_closed(world, monkeypatch):
    monkeypatch.setattr(server, "_THREADS", 1)
    monkeypatch.setattr(server, "IDLE_TIMEOUT_S", 0.2)
    released, entered = threading.Event(), threading.Event()

    def application(environ, start_response):
        if environ["PATH_INFO"] != "/":
            entered.set()
            released.wait()
        start_response("200 OK", [])
        return [b""]

    async def visit():
        gateway = gateway_rig.gateway(world.broker, application)
        async with gateway as url, aiohttp.ClientSession(url) as http, asyncio.timeout(60):
            hanging = asyncio.ensure_future(http.get("/v1/pools"))
            await asyncio.to_thread(entered.wait)
            assert (await http.get("/")).status == 200
            reader, _ = await asyncio.open_connection("127.0.0.1", url.rpartition(":")[2])
            assert await reader.read() == b""
            released.set()
            await hanging

    try:
        asyncio.run(visit())
    finally:
        released.set()


def test_the_broker_goes_on_when_the_clock_is_set_back(world):
    world.nova.fault = "the image is corrupt"
    world.open_pool()
    world.db.clock.now -= 86400
    world.nova.fault, world.loop = None, world.new_loop()
    world.request(1)
    world.run(12)
    assert world.desktop(1)["state"] == "ready"
    assert any("the clock has gone back" in reason for reason in world.reasons("notice"))


def test_old_events_are_purged_but_not_by_a_clock_that_jumps_ahead(world):
    def add(count):
        with world.db.transaction() as session:
            facts = {"at": world.db.clock(), "action": "boot", "subject": "", "reason": ""}
            session.add_all(Event(**facts) for _ in range(count))

    add(1200)
    world.db.clock.now += 365 * 86400
    world.run(1)
    assert len(world.rows(Event)) == 1200
    add(1001)
    world.run(1, after_minutes=10)
    assert len(world.rows(Event)) == 1001


def test_a_guacd_that_hangs_is_not_taken_for_the_network():
    target = DisplayTarget(Display(Protocol.VNC), "127.0.0.1", "password")
    with socket.create_server(("127.0.0.1", 0)) as hung, pytest.raises(DisplayError) as raised:
        asyncio.run(guacd.connect(hung.getsockname(), target, Screen(), 0.2))
    assert raised.value.hop == "guacd"


def test_a_guacd_that_says_goodbye_without_its_error_blames_the_guest():
    async def answer(reader, writer):
        writer.write(guacd.encode("args", "hostname").encode())
        await reader.readuntil(b"connect")
        writer.write((guacd.encode("ready", "id") + guacd.encode("disconnect")).encode())
        await reader.read()

    async def try_it():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as listener:
            target = DisplayTarget(Display(Protocol.VNC), "127.0.0.1", "password")
            await guacd.connect(listener.sockets[0].getsockname(), target, Screen(), 5)

    with pytest.raises(DisplayError, match=r"^guest: "):
        asyncio.run(try_it())


def test_a_maximum_can_be_lowered_after_the_quota_has_shrunk(world):
    world.open_pool()
    world.nova.max_instances = 1
    world.change_pool(maximum=3)
    world.call(ADMIN, "PATCH", "/pools/lab", 409, json={"maximum": 4})
