"""Two broker processes on a real MariaDB, in the embedded cloud."""

import contextlib
import secrets
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pymysql
import pytest
import sqlalchemy as sa
from alembic import autogenerate, command, migration

import nova_gpu.broker.db.usage_tables  # noqa: F401
from nova_gpu.broker.db import (
    database,
    research_tables,  # noqa: F401
)
from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Base
from nova_gpu.clients.broker import BrokerClient
from nova_gpu.demo import displays
from tests import desktop_cloud
from tests.broker.test_upgrade import RELEASED
from tests.servers import mariadb
from tests.support import missing

SEATS, REQUESTS = 50, 200


@pytest.fixture(scope="module")
def database_url(tmp_path_factory):
    absent = displays.missing() + ([] if displays.find("mariadbd") else ["mariadbd"])
    if absent:
        missing(", ".join(absent))
    password = secrets.token_hex(8)
    with mariadb(tmp_path_factory.mktemp("database") / "mariadb", password) as port:
        with pymysql.connect(host="127.0.0.1", port=port, user="nova", password=password) as admin:
            admin.cursor().execute("CREATE DATABASE broker")
        yield f"mysql+pymysql://nova:{password}@127.0.0.1:{port}/broker?charset=utf8mb4"


@pytest.fixture(scope="module")
def cloud(tmp_path_factory, database_url):
    settings = f"[database]\nconnection = {database_url}\n[gpu_broker]\nleader_timeout = 5\n"
    folder = tmp_path_factory.mktemp("cloud")
    starting = desktop_cloud.running(folder, cards=7, dropins={"nova-gpu": settings})
    with starting as running, socket.create_server(("127.0.0.1", 0), backlog=512) as second:
        running.operator.call("GET", "pools")
        running.second = second
        running.urls = [running.url, f"http://127.0.0.1:{second.getsockname()[1]}"]
        start_second(running)
        yield running


def start_second(cloud):
    cloud.embedded.processes.start(
        "second", "broker", str(cloud.second.fileno()), [cloud.second.fileno()]
    )


def desktops(cloud):
    return cloud.operator.call("GET", "desktops", all="true")["desktops"]


def assigned(cloud):
    return {each["id"]: each["server_id"] for each in desktops(cloud) if each["state"] == "ready"}


def test_the_migrations_give_the_tables_that_the_code_expects(cloud, database_url):
    with Database(connection=database_url).engine.connect() as connection:
        context = migration.MigrationContext.configure(connection)
        assert autogenerate.compare_metadata(context, Base.metadata) == []


def test_the_first_releases_rows_are_upgraded_as_in_sqlite(database_url, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript((RELEASED / "broker.sql").read_text())
    with Database(connection=database_url).engine.begin() as connection:
        connection.execute(sa.text("CREATE DATABASE released"))
    lite = Database(connection=f"sqlite:///{tmp_path}/db")
    maria = Database(connection=database_url.replace("/broker?", "/released?"))
    tables = sa.MetaData()
    with lite.engine.connect() as source, maria.engine.begin() as target:
        command.upgrade(database._alembic(target), "002")
        tables.reflect(source, only=lambda name, _: name != "alembic_version")
        for table in tables.sorted_tables:
            target.execute(table.delete())
            for row in source.execute(table.select()):
                target.execute(table.insert().values(row))
    contents = []
    for each in (lite, maria):
        each.migrate()
        with each.engine.connect() as connection:
            ordered = (t.select().order_by(*t.primary_key) for t in Base.metadata.sorted_tables)
            contents.append([connection.execute(query).all() for query in ordered])
    assert contents[0] == contents[1]


def test_200_requests_for_50_seats_and_then_brokers_are_killed(cloud):
    cloud.open_pool("lab", maximum=SEATS, spares=SEATS, per_user=100)
    cloud.until(lambda: cloud.pool("lab")["ready"] == SEATS, 900)
    users = {name: cloud.sign_in(name) for name in ("demo", "demo2")}
    clients = [BrokerClient(user, url) for user in users.values() for url in cloud.urls]
    for client in clients:
        client.call("GET", "pools")
    together = threading.Barrier(REQUESTS)

    def request(number):
        together.wait()
        return clients[number % 4].call("POST", "desktops", body={"pool": "lab"})["desktop"]

    with ThreadPoolExecutor(REQUESTS) as threads:
        answers = list(threads.map(request, range(REQUESTS)))
    # Those whom a busy API has not handed theirs get it from the loop.
    served = {each["id"] for each in answers if each["state"] in ("ready", "starting")}
    cloud.until(lambda: assigned(cloud).keys() == served)
    queue = sorted((each["place"], each["id"]) for each in answers if each["state"] == "queued")
    assert len(served) == len(set(assigned(cloud).values())) == SEATS
    assert [place for place, _ in queue] == list(range(1, REQUESTS - SEATS + 1))

    kept = assigned(cloud)
    for round_number, sign in enumerate(("discarded", "booting", "up")):
        before = {server.id for server in cloud.servers()}
        for desktop_id in list(kept)[:2]:
            cloud.operator.call("DELETE", "desktops", desktop_id)
            del kept[desktop_id]

        def is_time(sign=sign, before=before):
            new = [server.status for server in cloud.servers() if server.id not in before]
            return {"discarded": True, "booting": new, "up": "ACTIVE" in new}[sign]

        cloud.until(is_time)
        for name in ("broker", "second"):
            cloud.embedded.processes.stop(name)
        cloud.embedded.start_broker()
        start_second(cloud)
        cloud.until(lambda: len(assigned(cloud)) == SEATS)
        now = assigned(cloud)
        assert kept.items() <= now.items()
        assert {each for _, each in queue[: 2 * round_number + 2]} <= now.keys()
        cloud.until(lambda now=now: {server.id for server in cloud.servers()} == set(now.values()))
