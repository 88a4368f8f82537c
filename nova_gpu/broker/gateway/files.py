"""Move one file to or from an `h264` desktop, or list one folder. Each takes a ticket."""

from __future__ import annotations

import asyncio
import logging
from typing import AsyncIterator

import aiohttp
from aiohttp import web

from nova_gpu.broker.gateway import admission
from nova_gpu.broker.gateway.admission import Admitted
from nova_gpu.broker.gateway.paths import CONNECT_TIMEOUT_S
from nova_gpu.broker.gateway.watch import ConnectionWatch
from nova_gpu.broker.service import Broker
from nova_gpu.display import selkies, selkies_files
from nova_gpu.errors import ApiError, DisplayError, NovaGpuError, UsageError
from nova_gpu.model.protocols import Protocol
from nova_gpu.model.transfer_rules import lets_in, lets_out

LOG = logging.getLogger(__name__)

# A transfer that makes no progress for this long is ended.
STALL_S = 60
# What a guest sends must never run as a page of the portal's origin.
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Content-Type-Options": "nosniff",
}


async def handle(
    broker: Broker, watch: ConnectionWatch, request: web.Request
) -> web.StreamResponse:
    admission.check_origin(broker, request)
    download = web.StreamResponse(headers={**_HEADERS, "Content-Disposition": "attachment"})
    try:
        async with admission.admit(broker, watch, request.query.get("ticket", "")) as way:
            _check(way, request.method)
            return await way.run(_transfer(way, request, download))
    except (NovaGpuError, ConnectionError) as error:
        LOG.info("A transfer for %s ended: %s", request.remote, error)
        if not download.prepared and isinstance(error, NovaGpuError):
            return _refusal(error)
        # The browser must not take a part of the file for the whole.
        if request.transport is not None:
            request.transport.abort()
        return download


def _check(way: Admitted, method: str) -> None:
    if Protocol.H264.value not in way.paths:
        raise ApiError(409, "not-offered", "this desktop takes no files this way")
    allows, verb = (lets_in, "reach") if method == "PUT" else (lets_out, "leave")
    if not allows(way.target.rules.files):
        raise ApiError(403, "forbidden", f"this pool lets no files {verb} its desktops")


async def _transfer(
    way: Admitted, request: web.Request, download: web.StreamResponse
) -> web.StreamResponse:
    path, server_id = request.query.get("path", ""), way.server.nova_id
    with selkies.explained(way.target):
        http = selkies.session(way.target, CONNECT_TIMEOUT_S)
        async with http, asyncio.timeout(STALL_S) as stall:

            async def chunks(stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
                async for chunk in stream.iter_any():
                    stall.reschedule(asyncio.get_running_loop().time() + STALL_S)
                    yield chunk

            if request.method == "PUT":
                size = request.content_length
                if size is None:
                    raise UsageError("an upload needs a Content-Length")
                stored = await selkies_files.upload(http, path, size, chunks(request.content))
                LOG.info("%r sent %r, %d bytes, to %s", way.user_name, stored, size, server_id)
                return web.json_response({"path": stored}, status=201, headers=_HEADERS)
            names = selkies_files.names_in(path)
            if not names or path.endswith("/"):
                entries = await selkies_files.listing(http, names)
                return web.json_response({"entries": entries}, headers=_HEADERS)
            async with selkies_files.opened(http, names) as answer:
                LOG.info("%r fetches %r from %s", way.user_name, path, server_id)
                download.content_type = "application/octet-stream"
                download.content_length = answer.content_length
                await download.prepare(request)
                async for chunk in chunks(answer.content):
                    await download.write(chunk)
                await download.write_eof()
                return download


def _refusal(error: NovaGpuError) -> web.Response:
    if isinstance(error, ApiError):
        status, message = error.status, str(error)
    elif isinstance(error, UsageError):
        status, message = 400, str(error)
    elif isinstance(error, DisplayError):
        status, message = 403 if error.hop == "gateway" else 502, str(error)
    else:
        # The details name internal addresses.
        status, message = 503, "a service behind the broker does not answer; try again"
    body = {"error": {"code": error.code, "message": message}}
    return web.json_response(body, status=status, headers=_HEADERS)
