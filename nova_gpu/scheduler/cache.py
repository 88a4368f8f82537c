"""One worker's snapshot of Placement, refreshed in the background, and its claims since."""

from __future__ import annotations

import math
import os
import threading
import time
import weakref
from collections import Counter, deque
from dataclasses import dataclass
from typing import Callable, Mapping

from nova_gpu.placement.snapshot import Snapshot
from nova_gpu.scheduler import encoding
from nova_gpu.scheduler.indexed import IndexedSnapshot
from nova_gpu.scheduler.sharing import NEVER, Attempt, SharedReader

_MAX_CLAIMS = 10_000
_IDLE_CHECK_S = 60
# In a cloud so large that a reading is slow, rest this many times as long, up to a minute.
_REST_PER_READING = 4
_LONGEST_REST_S = 60


@dataclass(frozen=True)
class CachedSnapshot:
    """A snapshot, with the allocations that this worker has `claimed` since its reading began.

    It `is_fresh` if that reading began after it was asked for.
    """

    snapshot: IndexedSnapshot
    age_s: float
    is_fresh: bool
    claimed: Mapping[str, int]
    failure: str | None


class SnapshotCache:
    """The latest snapshot. Processes that are forked after it is made share its readings.

    With an interval of 0 it reads only when asked.
    """

    def __init__(
        self,
        read: Callable[[], Snapshot],
        digest: Callable[[Snapshot], IndexedSnapshot],
        interval_s: float,
    ) -> None:
        self._reader = SharedReader(lambda: encoding.encode(read()))
        self._decoder = encoding.Decoder()
        self._digest = digest
        self._interval_s = interval_s
        self._pid: int | None = None
        self._changed = threading.Condition()
        self._wanted = threading.Event()
        self._attempt = Attempt()
        self._snapshot = IndexedSnapshot()
        self._read_at = self._needed_since = NEVER
        self._failure: str | None = None
        self._waited_in_vain_s = 0.0
        self._claims: deque[tuple[float, Mapping[str, int]]] = deque(maxlen=_MAX_CLAIMS)

    @property
    def patience_s(self) -> float:
        """How long a reading may take, to judge by the last one."""
        return self._attempt.patience_s

    def get(self, wait_s: float, *, fresh: bool = False) -> CachedSnapshot:
        """Return the snapshot. Wait only for a first or a `fresh` one, and not if that is failing.

        One reading serves all who asked before it began.
        """
        asked = time.monotonic()
        with self._changed:
            if fresh or not self._interval_s:
                self._wait_for_attempt(asked, wait_s)
            elif self._attempt.began == NEVER:
                # Another worker's will do, unless that worker has stopped refreshing it.
                self._wait_for_attempt(asked - self._interval_s - _LONGEST_REST_S, wait_s)
            claimed: Counter[str] = Counter()
            for _, amounts in self._claims:
                claimed.update(amounts)
            age_s, is_fresh = time.monotonic() - self._read_at, self._read_at >= asked
            return CachedSnapshot(self._snapshot, age_s, is_fresh, claimed, self._failure)

    def record_claim(self, amounts: Mapping[str, int]) -> None:
        with self._changed:
            self._claims.append((time.monotonic(), amounts))

    def _wait_for_attempt(self, since: float, wait_s: float) -> None:
        self._needed_since = max(self._needed_since, since)
        self._wanted.set()
        # Nova builds its filters before it forks its workers, and threads do not survive that.
        if self._pid != os.getpid():
            self._pid = os.getpid()
            arguments = weakref.ref(self), self._wanted
            threading.Thread(target=_run, args=arguments, name="nova-gpu", daemon=True).start()
        waits = wait_s > self._waited_in_vain_s
        if waits and not self._changed.wait_for(lambda: self._attempt.began >= since, wait_s):
            self._failure = f"no answer within {wait_s:g} s"
            self._waited_in_vain_s = max(self._waited_in_vain_s, wait_s)

    def _due_in_s(self) -> float:
        with self._changed:
            self._wanted.clear()
            last = self._attempt
            if self._needed_since > last.began:
                return 0
        if not self._interval_s:
            return _IDLE_CHECK_S
        rest_s = max(self._interval_s, min(_REST_PER_READING * last.took_s, _LONGEST_REST_S))
        return last.began + last.took_s + rest_s - time.monotonic()

    def _refresh(self) -> None:
        attempt, reading = self._reader.after(self._attempt)
        snapshot, failure = None, attempt.failure
        try:
            if reading.began > max(self._read_at, self._attempt.began):
                snapshot = self._digest(self._decoder.decode(reading.content))
        except Exception as error:
            failure = repr(error)
        with self._changed:
            if snapshot is not None:
                self._snapshot, self._read_at = snapshot, reading.began
                while self._claims and self._claims[0][0] <= reading.began:
                    self._claims.popleft()
            self._attempt, self._failure = attempt, failure
            self._waited_in_vain_s = math.inf if failure else 0
            self._changed.notify_all()


def _run(owner: weakref.ref[SnapshotCache], wanted: threading.Event) -> None:
    """Refresh the cache when that is due. Let go of it to rest, so that the thread ends with it."""
    while (cache := owner()) is not None:
        rest_s = cache._due_in_s()
        if rest_s <= 0:
            cache._refresh()
        else:
            del cache
            wanted.wait(rest_s)
