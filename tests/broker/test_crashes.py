"""A broker dies at each step of a desktop's life in turn, and another takes over."""

import contextlib
import itertools
import threading

from nova_gpu.broker.db.tables import Lease, Server
from nova_gpu.broker.executor import workers


class Killed(BaseException):
    """Nothing catches it, as nothing catches SIGKILL."""


class Fuse:
    """Counts the loop's commits and its calls to Nova. From the fatal one on, none gets through."""

    def __init__(self, world, monkeypatch, fatal):
        self.left, self.armed, self.blown, self.lock = fatal, False, False, threading.Lock()
        transaction = world.db.transaction

        @contextlib.contextmanager
        def mortal_transaction():
            with transaction() as session:
                yield session
                if session.dirty or session.new or session.deleted:
                    self.step()

        monkeypatch.setattr(world.db, "transaction", mortal_transaction)
        for name in ("create", "act", "describe"):
            monkeypatch.setattr(world.nova, name, self._mortal(getattr(world.nova, name)))

    def step(self):
        with self.lock:
            self.left -= self.armed
            if self.armed and self.left < 0:
                self.blown = True
                raise Killed

    def _mortal(self, call):
        def mortal(*arguments):
            self.step()
            result = call(*arguments)
            self.step()
            return result

        return mortal


def live_through(world, fuse):
    def run(after_minutes=0):
        world.run(0, after_minutes)
        rounds, is_time_lost = 4, False
        while rounds:
            rounds -= 1
            fuse.armed = not fuse.blown
            with contextlib.suppress(Killed):
                world.run(1)
            world.loop.wait()
            if fuse.armed and fuse.blown:
                world.loop = world.new_loop()
                world.db.clock.now += 60
                is_time_lost = after_minutes and rounds == 3
                rounds = 10
            fuse.armed = False
        if is_time_lost:
            # It died before it had counted the minutes, so they are an outage and cost no user.
            world.sleep_idle()

    world.request(1)
    world.request(2)
    run()
    first = world.lease(1).server.nova_id
    world.act(2, "destroy", 204)
    run(after_minutes=51)
    run(after_minutes=10)
    assert world.stage(1) == "shelved"
    world.request(1)
    run()
    assert (world.stage(1), world.lease(1).server.nova_id) == ("ready", first)
    assert list(world.nova.servers) == [first]
    assert (len(world.rows(Server)), len(world.rows(Lease))) == (1, 1)


def test_no_server_leaks_and_no_assignment_is_lost(new_world, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "LANE_THREADS", 1)
    for fatal in itertools.count():
        world = new_world(tmp_path / str(fatal))
        world.open_pool(rounds=0, kind="personal", spares=0)
        fuse = Fuse(world, monkeypatch, fatal)
        live_through(world, fuse)
        if not fuse.blown:
            break
    assert fatal > 20
