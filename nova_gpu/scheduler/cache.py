"""A snapshot of Placement that refreshes in the background, and the claims made since."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections import Counter, deque
from dataclasses import dataclass
from typing import Callable, Mapping

from nova_gpu.scheduler.indexed import IndexedSnapshot

_MAX_CLAIMS = 10_000
_IDLE_CHECK_S = 60
# In a cloud so large that a reading is slow, rest this many times as long, up to a minute.
_REST_PER_READING = 4
_LONGEST_REST_S = 60


@dataclass(frozen=True)
class CachedSnapshot:
    """`claimed` counts the allocations that this process claimed since the snapshot began."""

    snapshot: IndexedSnapshot
    age_s: float
    claimed: Mapping[str, int]
    failure: str | None = None


class SnapshotCache:
    """With an interval of 0 it reads only when asked."""

    def __init__(
        self,
        read: Callable[[], IndexedSnapshot],
        interval_s: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._read = read
        self._interval_s = interval_s
        self._clock = clock
        self._pid: int | None = None
        self._changed = threading.Condition()
        self._wanted = threading.Event()
        self._snapshot = IndexedSnapshot()
        self._read_at = float("-inf")
        self._failure: str | None = None
        self._started = self._finished = 0
        self._claims: deque[tuple[float, Mapping[str, int]]] = deque(maxlen=_MAX_CLAIMS)

    def get(self, wait_s: float, *, fresh: bool = False) -> CachedSnapshot:
        """Wait only for a first or a `fresh` reading, and not while Placement is failing."""
        with self._changed:
            if fresh or not self._finished or not self._interval_s:
                needed = self._started + 1 if self._finished else 1
                self._wanted.set()
                self._ensure_thread()
                waits = self._failure is None and wait_s > 0
                if waits and not self._changed.wait_for(lambda: self._finished >= needed, wait_s):
                    self._failure = f"no answer within {wait_s:g} s"
            claimed: Counter[str] = Counter()
            for _, amounts in self._claims:
                claimed.update(amounts)
            return CachedSnapshot(
                self._snapshot, self._clock() - self._read_at, claimed, self._failure
            )

    def record_claim(self, amounts: Mapping[str, int]) -> None:
        with self._changed:
            self._claims.append((self._clock(), amounts))

    def _ensure_thread(self) -> None:
        """Nova builds its filters before it forks its workers, and threads do not survive that."""
        if self._pid != os.getpid():
            self._pid = os.getpid()
            arguments = (weakref.ref(self), self._wanted, self._interval_s)
            threading.Thread(target=_run, args=arguments, name="nova-gpu", daemon=True).start()

    def _refresh(self) -> None:
        with self._changed:
            self._wanted.clear()
            self._started += 1
            began = self._clock()
        snapshot, failure = None, None
        try:
            snapshot = self._read()
        except Exception as error:
            failure = str(error) or repr(error)
        with self._changed:
            if snapshot is not None:
                self._snapshot, self._read_at = snapshot, began
                while self._claims and self._claims[0][0] <= began:
                    self._claims.popleft()
            self._failure = failure
            self._finished += 1
            self._changed.notify_all()


def _run(owner: weakref.ref[SnapshotCache], wanted: threading.Event, interval_s: float) -> None:
    """Holds the cache only while it reads, so that the thread ends with the cache."""
    rest_s = 0.0
    while True:
        asked = wanted.wait(max(interval_s, rest_s) if interval_s else _IDLE_CHECK_S)
        cache = owner()
        if cache is None:
            return
        if asked or interval_s:
            began = time.monotonic()
            cache._refresh()
            rest_s = min(_REST_PER_READING * (time.monotonic() - began), _LONGEST_REST_S)
        del cache
