"""The seats that a pool's bookings add to its timetable. Those at the same time add up."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections import Counter
from typing import Iterable, Iterator, NamedTuple, Sequence


class Booked(NamedTuple):
    """From each of the `times` until the next, so many `seats` are booked."""

    times: Sequence[int]
    seats: Sequence[int]

    def between(self, since: float, until: float) -> Iterator[tuple[float, float, int]]:
        """Yield the first and the last second, and the seats, of each booked part of this time."""
        first = max(bisect.bisect_right(self.times, since) - 1, 0)
        for at in range(first, bisect.bisect_right(self.times, until)):
            if self.seats[at]:
                start = max(self.times[at], since)
                yield start, max(min(self.times[at + 1] - 1, until), start), self.seats[at]


def as_text(bookings: Iterable[tuple[float, float, int]]) -> str:
    """Sum up starts, ends and seats. Every pass reads the result, and text is quickest to read."""
    changes: Counter[int] = Counter()
    for start, end, seats in bookings:
        changes[int(start)] += seats
        changes[int(end)] -= seats
    times = sorted(at for at, change in changes.items() if change)
    levels = itertools.accumulate(changes[at] for at in times)
    return " ".join(f"{at}={seats}" for at, seats in zip(times, levels))


@functools.lru_cache(maxsize=1024)
def from_text(text: str) -> Booked:
    numbers = list(map(int, text.replace("=", " ").split()))
    return Booked(numbers[::2], numbers[1::2])
