"""Limit failed sign-ins."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from typing import Callable, Mapping

from nova_gpu.errors import ApiError

WINDOW_S = 300
_MOST_REMEMBERED = 100_000


class Attempts:
    """An attempt counts from its start, so that many at once cannot all slip through."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._made: deque[tuple[float, list[str]]] = deque()
        self._counts: Counter[str] = Counter()

    def begin(self, limits: Mapping[str, int]) -> Callable[[], None]:
        """Count one against each key. Calling the result takes it back."""
        now, keys = self._clock(), list(limits)
        with self._lock:
            while self._made and (
                now - self._made[0][0] >= WINDOW_S or len(self._made) > _MOST_REMEMBERED
            ):
                self._forget(self._made.popleft()[1])
            if any(self._counts[key] >= most for key, most in limits.items()):
                raise ApiError(
                    429, "too-many-attempts", "too many failed sign-ins; wait five minutes"
                )
            self._made.append((now, keys))
            self._counts.update(keys)

        def take_back() -> None:
            with self._lock:
                self._forget(keys)

        return take_back

    def _forget(self, keys: list[str]) -> None:
        while keys:
            key = keys.pop()
            self._counts[key] -= 1
            if not self._counts[key]:
                del self._counts[key]
