"""Read every source at once, so that one that hangs holds up no other."""

from __future__ import annotations

import functools
import logging
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from typing import Iterator, Mapping, Sequence

from nova_gpu.errors import NovaGpuError
from nova_gpu.hardware import threads
from nova_gpu.model.health import CardStatus
from nova_gpu.telemetry.source import NotInstalled, Sample, Source

LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class PollResult:
    """A source's answer or error. It is not `needed` if it is absent, or is an unused stand-in."""

    source: str
    sample: Sample = Sample()  # noqa: RUF009
    error: str | None = None
    needed: bool = True
    duration_s: float = 0


class Poller:
    """The reader of all sources at once.

    A call into a driver cannot be interrupted, so one that hangs is not made again until it ends.
    """

    def __init__(self, sources: Mapping[str, Source], timeout_s: float) -> None:
        self.sources = sources
        self._timeout_s = timeout_s
        self._overdue: dict[str, Future[PollResult]] = {}

    def poll(self, cards: Sequence[CardStatus]) -> Iterator[PollResult]:
        """Yield each source's result as it comes."""
        running: dict[Future[PollResult], tuple[str, float]] = {}
        due = [name for name, s in self.sources.items() if s.stands_in_for not in self.sources]
        while due or running:
            ended = []
            for name in due:
                late = self._overdue.get(name)
                if late is not None and not late.done():
                    ended.append(self._timed_out(name))
                    continue
                if late is not None:
                    # Its readings are stale, but what it took from a log is not there again.
                    sample = replace(self._overdue.pop(name).result().sample, readings=())
                    yield replace(self._timed_out(name), sample=sample)
                future = threads.start(name, functools.partial(self._read, name, cards))
                running[future] = (name, time.monotonic() + self._timeout_s)
            ended = ended or self._wait(running)
            due = []
            for result in ended:
                yield result
                for name, source in self.sources.items():
                    if source.stands_in_for == result.source and result.error:
                        due.append(name)
                    elif source.stands_in_for == result.source:
                        yield PollResult(name, needed=False)

    def close(self) -> None:
        for name, source in self.sources.items():
            if name not in self._overdue:
                source.close()

    def _wait(self, running: dict[Future[PollResult], tuple[str, float]]) -> list[PollResult]:
        if not running:
            return []
        soonest = min(deadline for _, deadline in running.values())
        wait(running, max(soonest - time.monotonic(), 0), FIRST_COMPLETED)
        ended = []
        for future, (name, deadline) in list(running.items()):
            if future.done():
                ended.append(future.result())
            elif deadline <= time.monotonic():
                self._overdue[name] = future
                ended.append(self._timed_out(name))
            else:
                continue
            del running[future]
        return ended

    def _timed_out(self, name: str) -> PollResult:
        error = f"timed out after {self._timeout_s:g} s"
        return PollResult(name, error=error, duration_s=self._timeout_s)

    def _read(self, name: str, cards: Sequence[CardStatus]) -> PollResult:
        began = time.monotonic()
        try:
            result = PollResult(name, self.sources[name].read(cards))
        except NovaGpuError as error:
            result = PollResult(name, error=str(error), needed=not isinstance(error, NotInstalled))
        except Exception as error:  # A source may be anyone's.
            LOG.debug("The source %s failed", name, exc_info=True)
            result = PollResult(name, error=f"{type(error).__name__}: {error}")
        return replace(result, duration_s=time.monotonic() - began)
