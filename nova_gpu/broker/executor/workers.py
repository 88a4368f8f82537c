"""Threads for the loop's steps, in lanes, so that one kind of work or pool holds up no other."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections import Counter, defaultdict, deque
from concurrent import futures
from typing import Any, Callable, NamedTuple, TypeVar

from nova_gpu.errors import NovaGpuError

LOG = logging.getLogger(__name__)

LANE_THREADS = 8
# However many pools boot at once, Nova gets no more calls than this from their steps.
_NOVA_CALLS = 32
_TROUBLES_KEPT = 16

_Result = TypeVar("_Result")


class Lane(NamedTuple):
    """A kind of work, such as `nova` or `probe`, and the pool or other owner that it is for."""

    kind: str
    owner: str = ""


class Workers:
    """Runs at most one step for each key at a time. A lane has threads only while it has work."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._steps: dict[str, futures.Future[Any]] = {}
        self._waiting: dict[Lane, deque[tuple[futures.Future[Any], Callable[[], object]]]] = (
            defaultdict(deque)
        )
        self._threads: Counter[Lane] = Counter()
        self._nova_calls = threading.Semaphore(_NOVA_CALLS)
        self._troubles: deque[str] = deque(maxlen=_TROUBLES_KEPT)

    def busy(self) -> set[str]:
        """Return the keys of the steps that have not ended. The others can then start again."""
        with self._lock:
            self._steps = {key: step for key, step in self._steps.items() if not step.done()}
            return set(self._steps)

    def start(self, key: str, lane: Lane, step: Callable[[], object]) -> futures.Future[Any]:
        """Start a step unless its key has one. The future's result is None if the step failed."""
        with self._lock:
            if key not in self._steps:
                self._steps[key] = futures.Future()
                self._waiting[lane].append((self._steps[key], step))
                if self._threads[lane] < LANE_THREADS:
                    self._threads[lane] += 1
                    threading.Thread(target=self._work, args=[lane], name=lane.kind).start()
            return self._steps[key]

    def wait(self) -> None:
        futures.wait([step for step in list(self._steps.values()) if not step.cancelled()])

    def stop(self) -> None:
        """Drop the steps that have not begun, and wait for the others."""
        for step in list(self._steps.values()):
            step.cancel()
        self.wait()

    def guarded(self, work: Callable[[], _Result]) -> _Result | None:
        """Return its result, or None after logging its failure. Lasting trouble is logged once."""
        try:
            return work()
        except Exception as error:
            if str(error) not in list(self._troubles):
                self._troubles.append(str(error))
                LOG.warning("Will retry: %s", error, exc_info=not isinstance(error, NovaGpuError))
            return None

    def _work(self, lane: Lane) -> None:
        while True:
            with self._lock:
                if not self._waiting[lane]:
                    self._threads[lane] -= 1
                    return
                future, step = self._waiting[lane].popleft()
            with self._nova_calls if lane.kind == "nova" else contextlib.nullcontext():
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(self.guarded(step))
                    except BaseException as error:  # Whoever waits for it must not hang.
                        future.set_exception(error)
