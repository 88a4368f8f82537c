"""Readings of Placement that one worker of a scheduler makes for all of them.

Nova builds its filters before it forks its workers, so they inherit the files opened here. The
files have no name, so no other user can open them, and nothing remains after the scheduler.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import struct
import tempfile
import time
import weakref
import zlib
from typing import Callable, Iterator, NamedTuple

from nova_gpu.scheduler.rate_limited_log import RateLimitedLog

NEVER = float("-inf")

_POLL_S = 0.02
_LEAST_PATIENCE_S = 2
_MOST_PATIENCE_S = 30
_LENGTH_AND_CHECKSUM = struct.Struct("QI")
_TIME = struct.Struct("d")


class Attempt(NamedTuple):
    """One try at reading Placement. Times are monotonic, which all processes have in common."""

    turn: int = 0
    began: float = NEVER
    took_s: float = _MOST_PATIENCE_S
    failure: str | None = None

    @property
    def patience_s(self) -> float:
        """How long the next attempt may take before its worker is presumed to hang."""
        if self.failure:  # That says nothing of how long a reading takes.
            return _MOST_PATIENCE_S
        return min(_LEAST_PATIENCE_S + 2 * self.took_s, _MOST_PATIENCE_S)


class Reading(NamedTuple):
    """What the last successful attempt read, and when it began."""

    began: float = NEVER
    content: bytes = b""


class SharedReader:
    """Calls `read` in one process at a time, and gives the result to the others.

    Each turn to read has a lock of its own, which the kernel frees if its holder dies. If the
    holder hangs, the others go on to the next turn. No call blocks, so eventlet is not held up.
    """

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._read = read
        self._notices = RateLimitedLog()
        self._files = None
        with self._sharing():
            self._files = _NamelessFile(), _NamelessFile()

    def after(self, known: Attempt) -> tuple[Attempt, Reading]:
        """Return an attempt that is later than `known`, with the last successful reading."""
        made = None
        with self._sharing():
            if self._files is not None:
                attempts, readings = self._files
                with _found_or_turn(attempts, readings, known) as outcome:
                    if not isinstance(outcome, int):
                        return outcome
                    attempt, reading = made = self._attempt(outcome)
                    if _latest(attempts).began > attempt.began:
                        return self.after(attempt)  # This worker hung, and was passed over.
                    if attempt.failure is None:
                        readings.write(_TIME.pack(reading.began) + reading.content)
                    attempts.write(json.dumps(attempt).encode())
                    return attempt, _reading(readings) if attempt.failure else reading
        return made or self._attempt(known.turn)

    def _attempt(self, turn: int) -> tuple[Attempt, Reading]:
        began, reading, failure = time.monotonic(), Reading(), None
        try:
            reading = Reading(began, self._read())
        except Exception as error:
            failure = str(error) or repr(error)
        return Attempt(turn, began, time.monotonic() - began, failure), reading

    @contextlib.contextmanager
    def _sharing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._notices.warn(f"Cannot share readings of Placement ({error}); each worker reads")


@contextlib.contextmanager
def _found_or_turn(
    attempts: _NamelessFile, readings: _NamelessFile, known: Attempt
) -> Iterator[tuple[Attempt, Reading] | int]:
    """Wait for another worker's attempt after `known`, or for a turn, which stays locked."""
    latest, since = _latest(attempts), time.monotonic()
    while True:
        if latest.began > known.began:
            reading = _reading(readings)
            if latest.failure or reading.began >= latest.began:
                yield latest, reading
                return
        turn = latest.turn + 1 + int((time.monotonic() - since) / latest.patience_s)
        with attempts.try_lock(turn) as locked:
            if locked and _latest(attempts) == latest:
                yield turn
                return
        time.sleep(_POLL_S)
        if (newer := _latest(attempts)) != latest:
            latest, since = newer, time.monotonic()


def _latest(attempts: _NamelessFile) -> Attempt:
    return Attempt(*json.loads(attempts.read() or "[]"))


def _reading(readings: _NamelessFile) -> Reading:
    data = readings.read()
    return Reading(_TIME.unpack_from(data)[0], data[_TIME.size :]) if data else Reading()


class _NamelessFile:
    """A file with one value. A half-written value reads as empty, so reading needs no lock."""

    def __init__(self) -> None:
        try:
            self._fd = os.memfd_create("nova-gpu")
        except (AttributeError, OSError):  # Python was built without it, or it is forbidden.
            with tempfile.TemporaryFile() as file:
                self._fd = os.dup(file.fileno())
        # At exit a thread may still be using it.
        weakref.finalize(self, os.close, self._fd).atexit = False
        os.fchmod(self._fd, 0o600)

    def write(self, value: bytes) -> None:
        data = _LENGTH_AND_CHECKSUM.pack(len(value), zlib.crc32(value)) + value
        if os.pwrite(self._fd, data, 0) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def read(self) -> bytes:
        start = _LENGTH_AND_CHECKSUM.size
        data = os.pread(self._fd, os.fstat(self._fd).st_size, 0).ljust(start, b"\0")
        length, checksum = _LENGTH_AND_CHECKSUM.unpack_from(data)
        value = data[start : start + length]
        return value if zlib.crc32(value) == checksum else b""

    @contextlib.contextmanager
    def try_lock(self, number: int) -> Iterator[bool]:
        """Hold the lock with this number, unless another process does."""
        try:
            fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
        except BlockingIOError:
            yield False
            return
        try:
            yield True
        finally:
            fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, number)
