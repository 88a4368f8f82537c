"""What must not grow without end: idle connections, and the days of usage."""

import asyncio
import contextlib
import datetime
import threading

import aiohttp
import pytest
from sqlalchemy import select

from nova_gpu.broker import origin, server
from nova_gpu.broker.db import pruning
from nova_gpu.broker.db.tables import Usage
from tests.broker import gateway_rig
from tests.broker.fakes import ADMIN, make_broker


@pytest.mark.parametrize("sent", [b"", b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"])
def test_the_longest_idle_connections_give_way_and_a_request_does_not(tmp_path, monkeypatch, sent):
    monkeypatch.setattr(server, "MOST_IDLE", 3)
    entered, released = threading.Event(), threading.Event()

    def application(environ, start_response):
        if environ["PATH_INFO"] != "/":
            entered.set()
            released.wait(60)
        start_response("200 OK", [])
        return [b""]

    async def visit():
        gateway = gateway_rig.gateway(make_broker(tmp_path), application)
        async with gateway as url, aiohttp.ClientSession(url) as http, asyncio.timeout(60):
            slow = asyncio.ensure_future(http.get("/v1/pools"))
            await asyncio.to_thread(entered.wait)
            idle = []
            for _ in range(5):
                reader, writer = await asyncio.open_connection("127.0.0.1", url.rpartition(":")[2])
                idle.append((reader, writer))
                if sent:
                    writer.write(sent)
                    await reader.readuntil(b"\r\n\r\n")
            assert [await reader.read() for reader, _ in idle[:2]] == [b"", b""]
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(idle[2][0].read(), 0.3)
            assert not any(reader.at_eof() for reader, _ in idle[2:])
            assert (await http.get("/")).status == 200
            released.set()
            assert (await slow).status == 200

    asyncio.run(visit())


def test_old_days_of_usage_become_years_and_keep_their_totals(world):
    db, first = world.db, datetime.date(2020, 7, 1)
    days = [str(first + datetime.timedelta(n)) for n in range(6 * 365)]
    with db.transaction() as session:
        session.add_all(
            Usage(day=day, project_id=project, priority="desktop", gpu_seconds=1, slot_seconds=4)
            for day in days
            for project in "ab"
        )
    for years_ahead in (0, 50):
        db.clock.now += years_ahead * 365 * 86400
        pruning.run(db, 90)
        with db.transaction() as session:
            rows = session.scalars(select(Usage).where(Usage.project_id == "b"))
            kept = {row.day: (row.gpu_seconds, row.slot_seconds) for row in rows}
        assert kept == {
            "2020-01-01": (184, 736),
            "2021-01-01": (365, 1460),
            "2022-01-01": (365, 1460),
            **{day: (1, 4) for day in days if day >= "2023"},
        }
    for query, status in (
        ("since=2021-03-01", 400),
        ("until=2021-01-31", 400),
        ("since=2021-01-01&until=2023-01-31", 200),
    ):
        world.call(ADMIN, "GET", f"/usage?{query}", status)


@pytest.mark.parametrize(
    ("sent", "public_url", "host", "foreign"),
    [
        ("https://vdi.test", "HTTPS://VDI.test:443/", "inside", False),
        ("https://xn--bcher-kva.test", "https://b\xfccher.test", "inside", False),
        ("http://vdi.test", "https://vdi.test", "vdi.test", True),
        ("http://[::1]:8790", None, "[::1]:8790", False),
        ("http://vdi.test", None, "vdi.test", True),
        ("", None, "[", True),
        ("http://localhost", None, "xn--a", True),
        ("null", None, "localhost:port", True),
    ],
)
def test_an_origin_is_compared_as_a_browser_writes_it(sent, public_url, host, foreign):
    assert origin.is_foreign(sent, public_url, host) is foreign
