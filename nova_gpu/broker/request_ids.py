"""Give every answer an ID that the log has too, as OpenStack's services do."""

from __future__ import annotations

import logging
import re
from typing import Any

from aiohttp import web
from oslo_context import context
from oslo_middleware import request_id

LOG = logging.getLogger(__name__)

HEADER = "X-OpenStack-Request-ID"


def around(application: Any) -> Any:
    """Return the WSGI application with IDs, which oslo.log puts in each line that it logs."""

    def in_context(environ: Any, start_response: Any) -> Any:
        # This becomes the thread's context, until the thread's next request.
        context.RequestContext(
            request_id=environ[request_id.ENV_REQUEST_ID],
            global_request_id=environ.get(request_id.GLOBAL_REQ_ID),
        )

        def start(status: str, *rest: Any) -> Any:
            _log(environ["REQUEST_METHOD"], environ["PATH_INFO"], int(status[:3]))
            return start_response(status, *rest)

        return application(environ, start)

    return request_id.RequestId(in_context)


async def add_if_missing(request: web.Request, response: web.StreamResponse) -> None:
    """Cover the gateway, and the refusals that never reach the WSGI application."""
    if HEADER not in response.headers:
        given = request.headers.get(HEADER, "")
        own = context.RequestContext(
            global_request_id=given if re.match(request_id.ID_FORMAT, given) else None,
            overwrite=False,
        )
        response.headers[HEADER] = own.request_id
        _log(request.method, request.path, response.status, context=own)


def _log(method: str, path: str, status: int, **extra: object) -> None:
    """Every open page polls, so a reading that succeeds is logged only with `debug`.

    The query is left out, since it may hold a ticket.
    """
    is_routine = method in ("GET", "HEAD") and 200 <= status < 400
    level = logging.DEBUG if is_routine else logging.INFO
    LOG.log(level, "%s %r: %d", method, path[:200], status, extra=extra)
