import contextlib
import sqlite3

import pytest
from sqlalchemy import select

from nova_gpu.broker.db.tables import Event, Lease, Pool, Server
from nova_gpu.broker.loop import Loop
from nova_gpu.broker.pools import checks, probes
from nova_gpu.errors import DisplayError
from tests.broker.client import client_of
from tests.broker.fakes import ADMIN, POOL, make_broker, student


class World:
    """One broker, and time that passes ten seconds a round."""

    def __init__(self, broker):
        self.broker, self.db, self.nova = broker, broker.db, broker.nova
        self.silent_hop = None
        self.loop = self.new_loop()
        self.call = client_of(self)

    def new_loop(self):
        return Loop(self.broker)

    def display_failure(self, broker, server):
        return self.silent_hop and DisplayError(self.silent_hop, "no answer")

    def try_guacd(self, address):
        if self.silent_hop == "guacd":
            raise DisplayError("guacd", "no answer")

    def run(self, rounds=6, after_minutes=0):
        """The minutes are one long interval of a broker that is up. An outage moves the clock."""
        if after_minutes:
            self.db.clock.now += after_minutes * 60
            self.loop._leads()
            self.broker.conf.set_override("interval", after_minutes * 60, "gpu_broker")
        for _ in range(rounds):
            try:
                self.go_round()
            finally:
                self.broker.conf.clear_override("interval", "gpu_broker")
            self.nova.settle()
            self.db.clock.now += 10

    def sleep_idle(self):
        """Let a default pool's idle time and warning run out."""
        self.run(after_minutes=55)
        self.run(10, after_minutes=10)

    def go_round(self):
        self.loop.once()
        self.loop.wait()

    def open_pool(self, rounds=6, **settings):
        self.pool_id = self.call(ADMIN, "POST", "/pools", 201, json={**POOL, **settings})["pool"][
            "id"
        ]
        self.run(rounds)

    def change_pool(self, **settings):
        self.call(ADMIN, "PATCH", f"/pools/{self.pool_id}", json=settings)

    def request(self, number, pool=None):
        body = {"pool": pool or self.pool_id}
        return self.call(student(number), "POST", "/desktops", json=body)["desktop"]["id"]

    def desktops(self, number):
        return self.call(student(number), "GET", "/desktops")["desktops"]

    def desktop(self, number):
        """Their only one, as they see it."""
        (desktop,) = self.desktops(number)
        return desktop

    def act(self, number, action, status=200, **body):
        path = f"/desktops/{self.desktop(number)['id']}/{action}"
        return self.call(student(number), "POST", path, status, json=body)

    def release(self, number):
        self.call(student(number), "DELETE", f"/desktops/{self.desktop(number)['id']}", 204)

    def pause(self, paused=True):
        self.call(ADMIN, "PUT", "/automation", json={"paused": paused})

    def back_up(self):
        backup = sqlite3.connect(":memory:")
        with contextlib.closing(sqlite3.connect(self.db.engine.url.database)) as live:
            live.backup(backup)
        with contextlib.closing(backup):
            return backup.serialize()

    def restore(self, data):
        """Stop the broker, put the backup in place, and start another two minutes later."""
        with contextlib.closing(sqlite3.connect(":memory:")) as backup:
            backup.deserialize(data)
            with contextlib.closing(sqlite3.connect(self.db.engine.url.database)) as live:
                backup.backup(live)
        self.db.clock.now += 120
        self.loop = self.new_loop()

    def rows(self, table):
        with self.db.transaction() as session:
            return list(session.scalars(select(table)))

    @property
    def pool(self):
        return next(pool for pool in self.rows(Pool) if pool.id == self.pool_id)

    def lease(self, number):
        return next(lease for lease in self.rows(Lease) if lease.user_id == f"u{number}")

    def stage(self, number):
        lease = self.lease(number)
        return lease.server.stage if lease.server else lease.ended or "queued"

    def servers(self):
        return self.rows(Server)

    def spares(self):
        return [server for server in self.rows(Server) if not server.used]

    def reasons(self, action):
        return [event.reason for event in self.rows(Event) if event.action == action]


@pytest.fixture
def new_world(monkeypatch):
    def make(folder, kind=World, **options):
        folder.mkdir(exist_ok=True)
        world = kind(make_broker(folder, **options))
        monkeypatch.setattr(probes, "display_failure", world.display_failure)
        monkeypatch.setattr(checks, "try_guacd", world.try_guacd)
        return world

    return make


@pytest.fixture
def world(new_world, tmp_path):
    return new_world(tmp_path, vendordata_user_id="u99")
