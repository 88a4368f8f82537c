"""Warnings about lasting trouble, which would otherwise repeat for every request."""

from __future__ import annotations

import logging
import time

LOG = logging.getLogger("nova_gpu.scheduler")

REPEAT_AFTER_S = 300


class RateLimitedLog:
    def __init__(self) -> None:
        self._said: dict[str, float] = {}

    def warn(self, message: str, *, trace: bool = False) -> None:
        now = time.monotonic()
        if now - self._said.get(message, float("-inf")) >= REPEAT_AFTER_S:
            recent = {m: at for m, at in list(self._said.items()) if now - at < REPEAT_AFTER_S}
            self._said = {**recent, message: now}
            LOG.warning("%s", message, exc_info=trace)
