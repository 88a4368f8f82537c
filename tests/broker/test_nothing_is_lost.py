"""Users, an operator and every kind of trouble, in a seeded random order.

The judge knows only what users are shown and what Nova is asked to do.
"""

import contextlib
import random
import shutil
from collections import Counter
from concurrent.futures import Future

import pytest

from nova_gpu.broker import loop
from nova_gpu.broker.executor.workers import Workers
from nova_gpu.errors import CloudError
from nova_gpu.model.times import seconds_of
from tests.broker.fakes import ADMIN, POOL, student
from tests.broker.test_crashes import Fuse, Killed
from tests.support import seeds

USERS = range(1, 6)
POOLS = {
    "lab": {"keep_days": 1, "maximum": 3},
    "studio": {"kind": "personal", "maximum": 3},
    "loans": {"kind": "personal", "loan_minutes": 90, "destroy_at_end": True, "keep_days": 1},
}
UP = ("ready", "stopped", "broken")
STEPS = 100


class AtOnce(Workers):
    """Runs the loop's steps without threads, so that a seed always gives the same run."""

    def start(self, key, lane, step):
        done = Future()
        done.set_result(self.guarded(step))
        return done


class Judge:
    def __init__(self, world):
        self.world = world
        self.owners = {}
        self.given_up = set()
        # By server: the deletion date that its owner could last see, if there was one.
        self.dates = {}
        self.faults = []
        self.seen = Counter()
        act = world.nova.act

        def watched(server_id, action, *arguments):
            act(server_id, action, *arguments)
            if action.endswith("delete") and server_id in self.owners:
                self.judge_deletion(server_id)

        world.nova.act = watched

    def judge_deletion(self, server_id):
        date = self.dates.get(server_id)
        if server_id in self.given_up:
            self.seen["deleted on request"] += 1
        elif date is not None and date <= self.world.db.clock.now + 1:
            self.seen["deleted at its date"] += 1
        else:
            self.faults.append(f"{server_id} was deleted with the date {date}")

    def look(self):
        desktops = self.world.call(ADMIN, "GET", "/desktops?all=true")["desktops"]
        for desktop in (each for each in desktops if each["server_id"]):
            server_id = desktop["server_id"]
            assert self.owners.setdefault(server_id, desktop["user_id"]) == desktop["user_id"]
            self.dates[server_id] = seconds_of(desktop.get("delete_at") or "")
        assert self.faults == []
        return desktops


class Play:
    def __init__(self, world, dice, monkeypatch, empty):
        self.world, self.dice, self.monkeypatch = world, dice, monkeypatch
        self.judge = Judge(world)
        self.backups = [empty]

    def go_round(self, rounds=2, after_minutes=0):
        for number in range(rounds):
            with contextlib.suppress(CloudError, Killed):
                self.world.run(1, 0 if number else after_minutes)
            self.world.loop.wait()
        self.judge.look()

    def open_pools(self):
        for name, settings in POOLS.items():
            self.world.call(ADMIN, "POST", "/pools", None, json={**POOL, "name": name, **settings})

    def request(self):
        body = {"pool": self.dice.choice(list(POOLS))}
        self.world.call(student(self.dice.choice(USERS)), "POST", "/desktops", None, json=body)

    def give_back(self):
        for desktop in self.dice.sample(found := self.judge.look(), min(len(found), 1)):
            owner, path = student(int(desktop["user_id"][1:])), f"/desktops/{desktop['id']}"
            destroys = self.dice.random() < 0.3
            if destroys or (desktop["kind"] == "floating" and desktop["state"] in UP):
                self.judge.given_up.add(desktop["server_id"])
            method, path = ("POST", f"{path}/destroy") if destroys else ("DELETE", path)
            self.world.call(self.dice.choice([owner, owner, ADMIN]), method, path, None)

    def wait(self):
        for _ in range(2):
            self.go_round(4, self.dice.choice([12, 55, 13 * 60, 25 * 60]))

    def kill(self):
        self.request()
        with self.monkeypatch.context() as patches:
            fuse = Fuse(self.world, patches, self.dice.randrange(10))
            fuse.armed = True
            with contextlib.suppress(CloudError, Killed):
                self.request()
                self.world.run(3)
            self.world.loop.wait()
        self.world.loop = self.world.new_loop()
        self.world.db.clock.now += 60

    def outage(self):
        self.world.nova.down = self.dice.random() < 0.5
        self.world.silent_hop = self.dice.choice([None, "guacd"])

    def false_404s(self):
        servers = list(self.world.nova.servers)
        self.world.nova.hidden = set(self.dice.choice([servers, servers[:1], servers[::2]]))

    def mend(self):
        self.world.nova.down, self.world.nova.hidden, self.world.silent_hop = False, set(), None
        self.open_pools()

    def clock_jump(self):
        self.world.db.clock.now += self.dice.choice([-3600, -120, 3600, 30 * 86400])

    def back_up(self):
        self.backups.append(self.world.back_up())

    def restore(self):
        self.world.restore(self.dice.choice(self.backups))
        self.judge.seen["restores"] += 1
        self.judge.look()
        self.request()

    def step(self):
        weights = {
            self.request: 8,
            self.wait: 5,
            self.mend: 5,
            self.give_back: 3,
            self.back_up: 2,
            **dict.fromkeys((self.kill, self.outage, self.false_404s), 1),
            **dict.fromkeys((self.clock_jump, self.restore), 1),
        }
        self.dice.choices(list(weights), list(weights.values()))[0]()
        self.judge.look()
        self.go_round(self.dice.choice([0, 1, 3]))


@pytest.mark.parametrize("seed", seeds(3))
def test_no_server_has_two_users_and_no_disk_goes_unannounced(
    new_world, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(loop, "Workers", AtOnce)
    world = new_world(tmp_path / "live")
    shutil.copytree(tmp_path / "live", tmp_path / "empty")
    play = Play(world, random.Random(seed), monkeypatch, new_world(tmp_path / "empty").back_up())
    play.open_pools()
    for _ in range(STEPS):
        play.step()

    play.mend()
    world.db.clock.now += 2 * 86400
    play.go_round(8)
    judge = play.judge
    shown = {desktop["server_id"]: desktop["user_id"] for desktop in judge.look()}
    kept = {key: user for key, user in judge.owners.items() if key in world.nova.servers}
    assert kept.items() <= shown.items()
    # A run in which these never happened would have shown nothing.
    assert set(judge.seen) == {"deleted on request", "deleted at its date", "restores"}
