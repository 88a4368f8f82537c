"""Tell a load balancer whether this broker can serve, by oslo.middleware's health check."""

from __future__ import annotations

import logging
from typing import Any

from oslo_middleware.exceptions import ConfigInvalid
from oslo_middleware.healthcheck import Healthcheck
from werkzeug.exceptions import NotFound
from werkzeug.wrappers import Response

from nova_gpu.broker import keys
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ConfigError

LOG = logging.getLogger(__name__)

PATH = "/healthcheck"


def unavailable() -> Response:
    """Anyone may ask, so the cause goes only to the log."""
    return Response("UNAVAILABLE", 503)


class Health:
    """A broker can serve while its database answers and its key opens that.

    Keystone and Nova play no part: another broker would fare no better, and live desktops need
    neither.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._trouble: str | None = None
        try:
            # It passes on the requests that [healthcheck] tells it to ignore.
            self._check = Healthcheck(NotFound(), broker.conf)
        except (ConfigInvalid, ValueError) as error:
            raise ConfigError(f"[healthcheck]: {error}") from error

    def __call__(self, environ: Any, start_response: Any) -> Any:
        trouble = self._find_trouble()
        if trouble is not None and trouble != self._trouble:
            LOG.warning("The health check fails: %s", trouble)
        self._trouble = trouble
        answer: Any = self._check if trouble is None else unavailable()
        return answer(environ, start_response)

    def _find_trouble(self) -> str | None:
        try:
            is_current = keys.is_current(self._broker.db, self._broker.vault)
        except Exception as error:
            return f"the database does not answer: {error}"
        return None if is_current else "its key file is out of date; copy another broker's"
