import pytest
from sqlalchemy import select

from nova_gpu.broker.db.tables import Event, Lease, Pool, Server, Setting
from nova_gpu.broker.pools import catalog, leases, steps
from nova_gpu.broker.pools.loop import Loop
from nova_gpu.errors import DisplayError
from tests.broker.fakes import ADMIN, POOL, make_broker, student


class World:
    """One broker, and time that passes ten seconds a round."""

    def __init__(self, broker):
        self.broker, self.db, self.nova = broker, broker.db, broker.nova
        self.silent_hop = None
        self.knows_room = True
        self.loop = self.new_loop()

    def new_loop(self):
        return Loop(self.broker, lambda: self.room)

    def room(self, spec):
        return self.nova.slots - self.nova.holding() if self.knows_room else None

    def display_failure(self, broker, server):
        return self.silent_hop and DisplayError(self.silent_hop, "no answer")

    def run(self, rounds=6, after_minutes=0):
        if after_minutes:
            self.db.clock.now += after_minutes * 60
            self.loop._leads()
        for _ in range(rounds):
            self.loop.once()
            self.loop.wait()
            self.nova.settle()
            self.db.clock.now += 10

    def open_pool(self, rounds=6, **settings):
        self.pool_id = catalog.create(self.broker, ADMIN, {**POOL, **settings})
        self.run(rounds)

    def change_pool(self, **settings):
        catalog.update(self.broker, ADMIN, self.pool, settings)

    def request(self, number):
        return leases.request(self.db, student(number), self.pool_id)

    def release(self, number):
        leases.release(self.db, student(number), self.lease(number))

    def pause(self, paused=True):
        with self.db.transaction() as session:
            session.get(Setting, "paused").value = "yes" * paused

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

    def spares(self):
        return [server for server in self.rows(Server) if not server.used]

    def reasons(self, action):
        return [event.reason for event in self.rows(Event) if event.action == action]


@pytest.fixture
def new_world(monkeypatch):
    def make(folder, kind=World, **options):
        folder.mkdir(exist_ok=True)
        world = kind(make_broker(folder, **options))
        monkeypatch.setattr(steps, "display_failure", world.display_failure)
        return world

    return make


@pytest.fixture
def world(new_world, tmp_path):
    return new_world(tmp_path, vendordata_user_id="u99")
