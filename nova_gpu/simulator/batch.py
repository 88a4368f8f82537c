"""The clock and the endless batch work of a synthetic week."""

from __future__ import annotations

import dataclasses
import heapq
import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, Callable

from nova_gpu.planner.claims import Action, Claim, PlanSettings, Rank, State, Verb, Yields
from nova_gpu.planner.inventory import Footprint, MeasuredDurations, remeasured, unmeasured_park_s
from nova_gpu.planner.lookahead import of_each_park_s

HOSTS, SLOTS_A_HOST = 25, 8
SLOTS = HOSTS * SLOTS_A_HOST
# A park and a resume also move the disk.
PARK_S, BOOT_S, DELETE_S = 90, 60, 10
HOUR_S, WEEK_S = 3600, 7 * 86400
MONDAY = datetime(2027, 1, 4, tzinfo=timezone.utc).timestamp()
FOOTPRINT = Footprint("card", {}, 1, {f"host-{n}": ["card"] for n in range(HOSTS)})
SETTINGS = PlanSettings()

_PROJECTS = ("a", "b", "c")


@dataclass(frozen=True)
class Batch:
    """What the jobs are like. Each has between a tenth of `disk_gb` and all of it to move.

    The seconds for each GB are those that `tox -e cloud` measured.
    A park loses the work since the last checkpoint. With no minutes, a job saves it at its notice.
    """

    disk_gb: int = 100
    park_s_per_gb: int = 14
    resume_s_per_gb: int = 6
    checkpoint_minutes: int = 30


class BatchCloud:
    """Hosts with harvest jobs on them. It does with the jobs what the plan says."""

    job_footprint = FOOTPRINT
    slots_a_job = 1

    def __init__(self, batch: Batch, dice: random.Random, now: float = MONDAY) -> None:
        self.now = now
        self.free = {host: {"card": SLOTS_A_HOST} for host in FOOTPRINT.cards}
        self.jobs: dict[str, Claim] = {}
        self.numbers = itertools.count()
        self.parks = self.working = 0
        self.longest_parked_s = self.lost_s = 0.0
        self._batch, self._dice = batch, dice
        self._measured: set[str] = set()
        self._disk_gb: dict[str, float] = {}
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._took: dict[str, Any] = {}

    @property
    def durations(self) -> MeasuredDurations:
        return MeasuredDurations(**self._took, of_each_park_s=of_each_park_s(self.jobs.values()))

    def at(self, when: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (when, next(self.numbers), event))

    def advance(self, now: float) -> bool:
        """Return whether anything has happened by then."""
        self.now, has_news = now, False
        while self._events and self._events[0][0] <= now:
            heapq.heappop(self._events)[2]()
            has_news = True
        return has_news

    def measure(self, name: str, took_s: float) -> None:
        self._took[name] = remeasured(self._took.get(name), took_s)

    def occupy(self, footprint: Footprint, host: str) -> tuple[str, str]:
        """Take a slot for a server that the plan starts on `host`, and return its host and card."""
        self.free[host]["card"] -= 1
        return host, "card"

    def release(self, host: str, card: str) -> None:
        self.free[host][card] += 1

    def submit(self) -> None:
        """Keep a few jobs of each project queued."""
        queued = Counter(job.owner for job in self.jobs.values() if job.state is State.WANTED)
        facts = self.job_footprint, Rank.HARVEST
        for project in _PROJECTS:
            for _ in range(4 - queued[project]):
                key = str(next(self.numbers))
                self.jobs[key] = Claim(
                    key, project, *facts, since=self.now, yields=Yields.BY_SHELVING
                )
                self._disk_gb[key] = self._batch.disk_gb * self._dice.uniform(0.1, 1)

    def act(self, action: Action) -> None:
        job = action.claim
        if action.verb is Verb.NOTICE:
            self._change(job, state=State.NOTICED, notice_ends_at=self.now + SETTINGS.notice_s)
            self.at(self.now + SETTINGS.notice_s, lambda: None)
        elif action.verb is Verb.LET_OFF:
            self._change(job, state=State.RUNNING, notice_ends_at=math.inf)
        elif action.verb is Verb.SHELVE:
            self._park(job)
        else:
            self._start(job, str(next(iter(action.hosts))))

    def _park(self, job: Claim) -> None:
        took_s = PARK_S + self._disk_gb[job.id] * self._batch.park_s_per_gb
        every_s = self._batch.checkpoint_minutes * 60
        self._change(job, state=State.LEAVING, notice_ends_at=math.inf)
        self.parks += 1
        self.working -= self.slots_a_job
        self.lost_s += every_s and (self.now - job.since) % every_s * self.slots_a_job

        def parked() -> None:
            self.measure("park_s", took_s)
            self.release(str(job.host), min(job.takes))
            self._change(
                job, state=State.PARKED, since=self.now, host=None, takes={}, park_s=took_s
            )
            self._measured.add(job.id)
            for key in self.jobs.keys() - self._measured:
                self._change(self.jobs[key], park_s=unmeasured_park_s(self._took["park_s"]))

        self.at(self.now + took_s, parked)

    def _start(self, job: Claim, host: str) -> None:
        took_s: float = BOOT_S
        if job.state is State.PARKED:
            self.longest_parked_s = max(self.longest_parked_s, self.now - job.since)
            took_s += self._disk_gb[job.id] * self._batch.resume_s_per_gb
        host, card = self.occupy(job.footprint, host)
        park_s = job.park_s or unmeasured_park_s(self.durations.park_s)
        self._change(job, state=State.COMING, host=host, takes={card: 1}, park_s=park_s)

        def started() -> None:
            self.working += self.slots_a_job
            self._change(job, state=State.RUNNING, since=self.now)

        self.at(self.now + took_s, started)

    def _change(self, job: Claim, **facts: Any) -> None:
        self.jobs[job.id] = dataclasses.replace(self.jobs[job.id], **facts)
