"""Two broker processes on a real MariaDB, in the embedded cloud."""

import asyncio
import contextlib
import secrets
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pymysql
import pytest
import sqlalchemy as sa
from alembic import autogenerate, command, migration

import nova_gpu.broker.main  # noqa: F401 (this defines every table)
from nova_gpu.broker import config, key_watch, rotation
from nova_gpu.broker.db import database
from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Base
from nova_gpu.broker.openstack.keystone import Keystone
from nova_gpu.broker.openstack.nova import Nova
from nova_gpu.broker.openstack.sessions import Sessions
from nova_gpu.clients.broker import BrokerClient
from nova_gpu.demo import displays, viewer
from nova_gpu.demo.cloud import IMAGE
from nova_gpu.demo.loopback import free_port
from nova_gpu.demo.site import POOLS_PROJECT
from nova_gpu.display import hook
from nova_gpu.errors import DemoError
from tests import desktop_cloud
from tests.broker.test_upgrade import RELEASED
from tests.cluster import proxy
from tests.fakes.tls import make_certificate
from tests.servers import mariadb
from tests.support import missing

SEATS, REQUESTS = 50, 200
BROKERS = ("broker", "second")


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
    settings = f"[database]\nconnection = {database_url}\n"
    # Most of the time is Nova's. Each pass has it list every server, and each boot has it read
    # every allocation of its host.
    settings += "[gpu_broker]\nleader_timeout = 5\ninterval = 2\nparallel_boots = 25\n"
    folder = tmp_path_factory.mktemp("cloud")
    starting = desktop_cloud.running(folder, hosts=4, cards=2, dropins={"nova-gpu": settings})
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


def kill_and_start_both(cloud):
    for name in BROKERS:
        cloud.embedded.processes.stop(name)
    cloud.embedded.start_broker()
    start_second(cloud)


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


def test_a_pool_is_exported_and_the_key_is_rotated_under_a_desktop(cloud):
    cloud.open_pool("few", maximum=1, owners=["demo2"])
    cloud.open_pool("hooked", maximum=0, handover_hook="#!/bin/sh\n")
    pools = cloud.operator.call("GET", "pool-settings")["pools"]
    names = [pools[0][key] for key in ("project", "flavor", "image", "owners")]
    assert names == [POOLS_PROJECT, desktop_cloud.FLAVOR, IMAGE, ["demo2"]]
    assert cloud.operator.call("POST", "pool-settings", body={"pools": pools}) == {"changes": []}

    user = cloud.sign_in("demo")
    clients = [BrokerClient(user, url) for url in cloud.urls]
    desktop_id = clients[1].call("POST", "desktops", body={"pool": "few"})["desktop"]["id"]
    cloud.until(lambda: assigned(cloud))
    etc = cloud.site.etc / "nova-gpu"
    files = [etc / "broker.conf", *etc.glob("nova-gpu.conf.d/*.conf")]
    conf = config.load([f"--config-file={path}" for path in files])
    db, key_file, sessions = (
        Database(**conf.database),
        Path(conf.gpu_broker.key_file),
        Sessions(conf),
    )
    old = key_file.read_text().strip()
    assert len(key_watch.running_brokers(db)) == 2
    rotation.rotate(db, key_file, 300)
    rotation.retire(db, key_file, Nova(sessions), 300)
    assert old not in key_file.read_text()
    for client, url in zip(clients, reversed(cloud.urls)):
        ticket = client.call("POST", "desktops", desktop_id, "connections", body={})["connection"]
        assert asyncio.run(viewer.first_picture(url, ticket["ticket"], "vnc"))

    # What a hook needs of the cloud.
    account = Keystone(sessions).account(desktops(cloud)[0]["user_id"])
    assert (account["name"], account["domain"]) == ("demo", "Default")
    neutron = cloud.admin.sdk.network
    rules = cloud.until(lambda: list(neutron.security_group_rules(port_range_min=hook.PORT)))
    assert [rule.remote_ip_prefix for rule in rules] == ["127.0.0.1/32"]

    for name in ("hooked", "few"):
        cloud.operator.call("PATCH", "pools", name, body={"spares": 0})
    clients[0].call("DELETE", "desktops", desktop_id)
    cloud.until(lambda: not cloud.servers())


def test_200_requests_for_50_seats_and_then_brokers_are_killed(cloud):
    cloud.open_pool("lab", maximum=SEATS, spares=SEATS, per_user=100)
    cloud.until(lambda: cloud.pool("lab")["ready"] == SEATS, 900)
    users = {name: cloud.sign_in(name) for name in ("demo", "demo2")}
    for user in users.values():
        user.nova.client.session.timeout = 300  # The last of the crowd waits for all the others.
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
        kill_and_start_both(cloud)
        cloud.until(lambda: len(assigned(cloud)) == SEATS)
        now = assigned(cloud)
        assert kept.items() <= now.items()
        assert {each for _, each in queue[: 2 * round_number + 2]} <= now.keys()
        cloud.until(lambda now=now: {server.id for server in cloud.servers()} == set(now.values()))


@pytest.fixture
def haproxy(cloud, tmp_path_factory):
    """The brokers are set up as the example says, so they take no plain HTTP after this."""
    cloud.open_pool("proxied", spares=1, maximum=2)
    folder, port = tmp_path_factory.mktemp("proxy"), free_port()
    certificate = make_certificate(folder)
    (cloud.site.etc / "nova-gpu/nova-gpu.conf.d/80-proxy.conf").write_text(
        f"[gpu_broker]\npublic_url = https://127.0.0.1:{port}\ntrusted_proxies = 127.0.0.1\n"
        f"tls_certificate = {certificate.path}\ntls_key = {certificate.key_path}\n"
        f"[gpu_portal]\nattempts_per_address = 2\n"
        f"[healthcheck]\ndisable_by_file_path = {cloud.site.folder}/maintenance\n"
    )
    kill_and_start_both(cloud)
    ports = [urlsplit(url).port for url in cloud.urls]
    with proxy.running(folder, port, certificate, ports) as running:
        cloud.until(lambda: [row["check_code"] for row in running.brokers()] == ["200"] * 2)
        cloud.until(lambda: running.states() == ["UP"] * 2)
        yield running


def test_a_user_behind_haproxy_goes_on_when_their_broker_is_killed(cloud, haproxy):
    def desktop_of(visitor):
        def ask():
            desktop = visitor.call("POST", "/v1/desktops", {"pool": "proxied"})[1]["desktop"]
            return desktop["state"] == "ready" and desktop

        return cloud.until(ask)

    user = proxy.Visitor(haproxy, "127.0.0.2")
    assert user.sign_in("demo", cloud.site.passwords["demo"]) == 204
    assert list(user.cookies) == ["__Host-nova_gpu_session"]
    desktop = desktop_of(user)
    home = cloud.site.guest_home(desktop["server_id"])

    async def enter(screen, command, made):
        """The terminal may open later than the display."""
        for _ in range(300):
            await screen.point(100, 100)
            await screen.type(f"\n{command}\n")
            await asyncio.sleep(0.5)
            if (home / made).exists():
                return
        pytest.fail(f"the desktop did not run {command}")

    async def work_until_cut_off(screen):
        await enter(screen, "name=kept; touch before", "before")
        counts = cloud.until(
            lambda: sum(n := [int(r["scur"]) for r in haproxy.brokers()]) == 1 and n
        )
        cloud.embedded.processes.stop(BROKERS[counts.index(1)])
        with pytest.raises((DemoError, ConnectionError)):
            while True:
                await screen.picture()
        return counts.index(1)

    killed = user.use(desktop["id"], work_until_cut_off)
    user.use(desktop["id"], lambda screen: enter(screen, "touch $name", "kept"))
    cloud.until(lambda: haproxy.states()[killed] == "DOWN")

    guesser, other = proxy.Visitor(haproxy, "127.0.0.3"), proxy.Visitor(haproxy, "127.0.0.4")
    forged = [{"X-Forwarded-For": f"192.0.2.{n}"} for n in range(3)]
    assert [guesser.sign_in("nobody", "wrong", **each) for each in forged] == [401, 401, 429]
    assert other.sign_in("demo2", cloud.site.passwords["demo2"]) == 204
    assert desktop_of(other)["server_id"] != desktop["server_id"]

    (cloud.site.folder / "maintenance").touch()
    cloud.until(lambda: haproxy.brokers()[1 - killed]["check_code"] == "503")
    log = haproxy.log.read_text()
    assert " /tunnel " in log and "{req-" in log and user.ticket not in log
