"""Whatever users and operators do, an accepted reservation is kept, and no disk is lost."""

import random

import pytest

from nova_gpu.broker.db.research_tables import Reservation
from nova_gpu.model.times import seconds_of
from tests.broker.research import CARDS, Research
from tests.support import seeds

PROJECTS = ("p", "q", "r")
STEPS = 90


class Story:
    def __init__(self, world, seed):
        self.world, self.dice = world, random.Random(seed)
        self.accepted, self.begun, self.removed = [], set(), set()
        self.backup = None

    def reserve(self):
        start, dice = self.dice.uniform(0.6, 2), self.dice
        size = dice.randint(1, 4), start, start + dice.uniform(1.1, 2)
        made = self.world.reserve(
            dice.choice(PROJECTS), *size, status=None, name=str(dice.random())
        )
        self.accepted += [made] * ("id" in made)

    def boot_a_stranger(self):
        self.world.boot("stranger", 1, self.dice.choice(["vgpu", "hungry", "plain"]))

    def queue(self):
        self.world.queue("waiter", 1, self.dice.choice(["vgpu", "vgpu", "large"]))

    def harvest(self):
        self.world.boot("physics", 3, "batch")

    def delete(self):
        lasting = self._lasting()
        for server_id in self.dice.sample(lasting, min(len(lasting), 2)):
            self.removed.add(server_id)
            self.world.delete(server_id)

    def kill(self):
        self.world.loop = self.world.new_loop()
        self.world.db.clock.now += 40

    def back_up(self):
        self.backup = self.world.back_up(), list(self.accepted)

    def restore(self):
        """What was accepted since the backup is forgotten, and with it the end of its servers."""
        if self.backup and self.backup[1] == self.accepted:
            self.world.restore(self.backup[0])

    def _lasting(self):
        return [each for name in ("stranger", "waiter") for each in self.world.running(name)]

    def check(self):
        world = self.world
        assert not any(row.lacking for row in world.rows(Reservation))
        for made in self.accepted:
            if made["id"] not in self.begun and seconds_of(made["start"]) <= world.now:
                self.begun.add(made["id"])
                assert len(world.boot(made["project_id"], made["count"])) == made["count"]
        times = [
            (seconds_of(each["start"]), seconds_of(each["end"]), each) for each in self.accepted
        ]
        lasting = sum(len(world.nova.cards[each]) for each in self._lasting())
        for at in (max(start, world.now) for start, _, _ in times):
            booked = sum(each["count"] for start, end, each in times if start <= at < end)
            assert booked + lasting <= 2 * CARDS
        assert {each.id for each in world.nova.deleted if each.has_run} <= self.removed


@pytest.mark.parametrize("seed", seeds(4))
def test_a_random_day(new_world, tmp_path, seed):
    story = Story(new_world(tmp_path, Research), seed)
    users = [story.reserve] * 2 + [story.boot_a_stranger, story.queue, story.harvest]
    acts = [*users, story.delete, story.delete, story.kill, story.back_up, story.restore]
    for _ in range(STEPS):
        story.dice.choice(acts)()
        story.world.run(2, after_minutes=3)
        story.check()
    assert len(story.begun) >= 2 and story.world.calls("shelve")
