"""The broker dies, or Nova fails, at each step of a boot, a park and a resume in turn."""

import contextlib
import itertools
import random
import shutil

import pytest

from nova_gpu.broker.db.tables import Harvested, Lease
from nova_gpu.broker.executor import workers
from nova_gpu.errors import ApiError, CloudError
from tests.broker.fakes import student
from tests.broker.lending import Lending
from tests.broker.test_crashes import Killed
from tests.support import seeds

CALLS = ("changed", "find", "we_shelved", "survey", "allocations", "hold", "create_for", "act")
WRITES = ("hold", "create_for", "act")


class Fault:
    """Counts harvesting's steps, and strikes at one. Once killed, it gets no further step through.

    The steps are the moments before and after each call that writes, and each commit of a change
    to a server's record; or, for an error, before each kind of read too.
    """

    def __init__(self, world, error, fatal):
        self.error, self.left, self.struck, self.armed = error, fatal, False, False
        self.read = set()
        transaction, go_round = world.db.transaction, world.go_round

        @contextlib.contextmanager
        def mortal_transaction():
            with transaction() as session:
                yield session
                if error is Killed and any(isinstance(r, Harvested) for r in session.dirty):
                    self.step()

        def mortal_round():
            self.armed = was_armed = not self.struck
            with contextlib.suppress(Killed):
                go_round()
            world.loop.wait()
            if was_armed and self.struck and error is Killed:
                world.loop = world.new_loop()
                world.db.clock.now += 60
            self.armed = False

        world.db.transaction, world.go_round = mortal_transaction, mortal_round
        for name in CALLS:
            setattr(world.nova, name, self._faulty(world, name, getattr(world.nova, name)))

    def step(self):
        self.left -= self.armed
        if self.armed and self.left < 0:
            self.struck, self.armed = True, self.error is Killed
            raise self.error("Nova failed")

    def _faulty(self, world, name, call):
        def faulty(*arguments):
            when = name, *(server.status for server in world.nova.servers.values())
            if name in WRITES or (
                self.error is not Killed and self.armed and when not in self.read
            ):
                self.read.add(when)
                self.step()
            result = call(*arguments)
            if name in WRITES:
                self.step()
            return result

        return faulty


def until(world, condition):
    for _ in range(60):
        if condition():
            return
        world.run(1)
    raise AssertionError([(row.phase, row.reason) for row in world.rows(Harvested)])


@pytest.mark.parametrize("error", [Killed, pytest.param(CloudError, marks=pytest.mark.slow)])
def test_no_server_is_lost_or_left_parked(new_world, tmp_path, monkeypatch, error):
    monkeypatch.setattr(workers, "LANE_THREADS", 1)
    first = new_world(tmp_path / "first", Lending)
    first.open_pool(rounds=0, spares=0)
    for fatal in itertools.count():
        shutil.copytree(tmp_path / "first", tmp_path / str(fatal))
        world = new_world(tmp_path / str(fatal), Lending)
        world.pool_id, world.nova.slots = first.pool_id, 1
        world.set(notice=10)
        fault = Fault(world, error, fatal)
        world.submit()
        until(world, lambda w=world: w.phases() == ["running"])
        (server,) = world.nova.servers
        world.request(1)
        until(world, lambda w=world: w.stage(1) == "ready")
        world.release(1)
        until(world, lambda w=world: w.phases() == ["running"] and w.calls("delete_meta"))
        assert (list(world.nova.servers), world.status(server)) == ([server], "ACTIVE")
        assert server not in world.calls("delete")
        if not fault.struck:
            break
    assert fatal > 20


@pytest.mark.parametrize("seed", seeds(4))
def test_whatever_happens_the_invariants_hold(new_world, tmp_path, seed):
    dice, world = random.Random(seed), new_world(tmp_path, Lending)
    nova = world.nova
    nova.slots = 4
    world.set(notice=20, min_run_minutes=1, turn_minutes=3)
    ordinary = world.fill(1, flavor="vgpu")
    world.fill(2)
    world.open_pool(rounds=0, maximum=3, idle_minutes=0)
    told = {}

    def owner(action):
        ours = [key for key, each in nova.servers.items() if "gpu:priority" in each.extra_specs]
        with contextlib.suppress(ApiError, CloudError):
            nova.act(dice.choice(ours), action, user="owner")
            nova.calls.pop()

    def release():
        for lease in world.rows(Lease)[:1]:
            world.release(int(lease.user_id[1:]))

    def restart():
        world.loop.wait()
        world.loop = world.new_loop()
        world.db.clock.now += 60

    happenings = [
        lambda: world.request(dice.randrange(4)),
        lambda: world.request(dice.randrange(4)),
        release,
        lambda: len(nova.servers) < 8 and not nova.down and world.submit(caller=student(9)),
        lambda: len(nova.servers) < 8 and nova.add(project="biology"),
        lambda: owner("shelve"),
        lambda: owner("unshelve"),
        lambda: setattr(nova, "down", dice.random() < 0.3),
        lambda: setattr(nova, "broken", set(dice.sample(["shelve", "unshelve", "", " "], 1))),
        restart,
        nova.check_power,
        *[lambda: None] * 10,
    ]
    for _ in range(120):
        dice.choice(happenings)()
        nova.calls.clear()
        before, now = dict(nova.servers), world.db.clock()
        world.run(1)
        for action, server in (call for call in nova.calls if len(call) > 1):
            assert server not in ordinary
            if "gpu:priority" in before[server].extra_specs:
                assert action != "delete" or not before[server].has_run
            if action == "set_meta":
                told[server] = now
            if action == "shelve" and before[server].status != "SHUTOFF":
                assert now - told.pop(server) >= 20
            if action == "unshelve":
                assert nova.shelvers[server] == "broker"
    nova.down, nova.broken, nova.slots = False, set(), 40
    for _ in range(3):
        nova.check_power()
        world.run(6, after_minutes=15)
    for key, server in nova.servers.items():
        if server.status != "ERROR" and nova.shelvers.get(key) != "owner":
            assert server.status == "ACTIVE", (key, world.phases())
    assert not {"queued", "parked"} & set(world.phases())
