"""One port for all: the gateway in the event loop, and the WSGI application in threads."""

from __future__ import annotations

import asyncio
import contextlib
import io
import os
import re
import resource
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, AsyncIterator, Iterator
from urllib.parse import unquote

from aiohttp import web
from oslo_config import cfg
from werkzeug.wrappers import Response

from nova_gpu.broker import health, request_ids
from nova_gpu.broker.gateway import files
from nova_gpu.broker.gateway.relay import Gateway
from nova_gpu.broker.service import Broker
from nova_gpu.broker.web import refusal
from nova_gpu.errors import ConfigError

MAX_BODY_BYTES = 256 * 1024
MAX_CALENDAR_BODY_BYTES = 1536 * 1024
_BODY_TIMEOUT_S = 30
_THREADS = 32
_FILE_THREADS = 4
_HEALTH_THREADS = 2
_HEALTH_TIMEOUT_S = 5
# For a connection that sends no request. It is longer than proxies keep theirs.
IDLE_TIMEOUT_S = 75
MOST_IDLE = 4096


class _Listener(socket.socket):
    """A listening socket that closes the longest-idle connection when too many are idle.

    It counts from `accept`, since aiohttp does not see a connection before its TLS handshake.
    """

    def __init__(self, bound: socket.socket) -> None:
        super().__init__(fileno=os.dup(bound.fileno()))
        self._idle: dict[int, socket.socket] = {}
        self._most_idle = min(MOST_IDLE, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        self._add_idle(connection)
        return connection, address

    @contextlib.contextmanager
    def busy(self, request: web.Request) -> Iterator[None]:
        """Keep the request's connection open while it is served."""
        own = request.get_extra_info("socket")
        connection = self._idle.pop(own.fileno(), None) if own else None
        try:
            yield
        finally:
            if connection and connection.fileno() >= 0:
                self._add_idle(connection)

    def _add_idle(self, connection: socket.socket) -> None:
        # A closed connection may have had this number, and its place in the order.
        self._idle.pop(connection.fileno(), None)
        self._idle[connection.fileno()] = connection
        if len(self._idle) > self._most_idle:
            with contextlib.suppress(OSError):
                self._idle.pop(next(iter(self._idle))).shutdown(socket.SHUT_RDWR)


def listen(conf: cfg.ConfigOpts) -> socket.socket:
    host, port = conf.gpu_broker.bind_host, conf.gpu_broker.bind_port
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host} port {port}: {error.strerror}") from error


@contextlib.asynccontextmanager
async def serving(broker: Broker, wsgi: Any, listener: socket.socket) -> AsyncIterator[Gateway]:
    gateway, tls = Gateway(broker), _tls(broker.conf)
    threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="api")
    # While Keystone hangs the API's threads are all taken, and the page must still load.
    file_threads = ThreadPoolExecutor(_FILE_THREADS, thread_name_prefix="files")
    health_threads = ThreadPoolExecutor(_HEALTH_THREADS, thread_name_prefix="health")
    wsgi, check = request_ids.around(wsgi), health.Health(broker)
    limited = _Listener(listener)

    async def health_check(request: web.Request) -> web.Response:
        work = health_threads.submit(Response.from_app, check, _environ(request, b""), True)
        try:
            return _translated(await asyncio.wait_for(asyncio.wrap_future(work), _HEALTH_TIMEOUT_S))
        except asyncio.TimeoutError:
            return _translated(health.unavailable())

    async def tunnel(request: web.Request) -> web.StreamResponse:
        with limited.busy(request):
            return await gateway.handle(request)

    async def transfer(request: web.Request) -> web.StreamResponse:
        with limited.busy(request):
            return await files.handle(broker, gateway.watch, request)

    async def in_a_thread(request: web.Request) -> web.Response:
        is_calendar = re.fullmatch("/v1/pools/[^/]+/calendar", request.path)
        most = MAX_CALENDAR_BODY_BYTES if is_calendar else MAX_BODY_BYTES
        try:
            body = await asyncio.wait_for(
                request.clone(client_max_size=most).read(), _BODY_TIMEOUT_S
            )
        except web.HTTPRequestEntityTooLarge:
            limit = f"a body may be {most // 1024} KiB at most"
            return _translated(refusal(413, "too-large", limit))
        except asyncio.TimeoutError:
            return _translated(refusal(408, "too-slow", "the body did not arrive"))
        is_file = request.path == "/" or request.path.startswith("/static/")
        work = (file_threads if is_file else threads).submit(
            Response.from_app, wsgi, _environ(request, body), buffered=True
        )
        with limited.busy(request):
            return _translated(await asyncio.wrap_future(work))

    application = web.Application(client_max_size=MAX_BODY_BYTES)
    application.on_response_prepare.append(request_ids.add_if_missing)
    application.router.add_get(health.PATH, health_check)
    application.router.add_get("/tunnel", tunnel)
    for method in ("GET", "PUT"):
        application.router.add_route(method, "/tunnel/files", transfer)
    application.router.add_route("*", "/{path:.*}", in_a_thread)
    # An access log would hold the tickets.
    runner = web.AppRunner(
        application,
        access_log=None,
        shutdown_timeout=2,
        auto_decompress=False,
        keepalive_timeout=IDLE_TIMEOUT_S,
    )
    await runner.setup()
    watch = asyncio.create_task(gateway.watch.run())
    try:
        await web.SockSite(runner, limited, ssl_context=tls, backlog=1024).start()
        yield gateway
    finally:
        watch.cancel()
        for live in gateway.watch.live:
            live.end("it is restarting; connect again")
        listener.close()
        await runner.cleanup()
        for each in (threads, file_threads, health_threads):
            each.shutdown(wait=False, cancel_futures=True)


def _tls(conf: cfg.ConfigOpts) -> ssl.SSLContext | None:
    own = conf.gpu_broker
    if not own.tls_certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(own.tls_certificate, own.tls_key, password="")
    except OSError as error:
        raise ConfigError(f"cannot use {own.tls_certificate} and its key: {error}") from error
    return context


def _environ(request: web.Request, body: bytes) -> dict[str, Any]:
    def native(text: str) -> str:
        return text.encode(errors="surrogateescape").decode("latin-1")

    environ: dict[str, Any] = {
        f"HTTP_{name.upper().replace('-', '_')}": native(",".join(request.headers.getall(name)))
        for name in request.headers
        if "_" not in name and name.lower() != "transfer-encoding"
    }
    return {
        **environ,
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote(request.rel_url.raw_path, "latin-1"),
        "QUERY_STRING": request.rel_url.raw_query_string,
        "CONTENT_TYPE": environ.get("HTTP_CONTENT_TYPE", ""),
        "CONTENT_LENGTH": str(len(body)),
        "REMOTE_ADDR": request.remote,
        "SERVER_NAME": "localhost",
        "SERVER_PORT": str(request.get_extra_info("sockname", ("", 0))[1]),
        "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": request.scheme,
        "wsgi.input": io.BytesIO(body),
        "wsgi.errors": sys.stderr,
    }


def _translated(response: Response) -> web.Response:
    headers = [(k, v) for k, v in response.headers.items() if k.lower() != "content-length"]
    return web.Response(status=response.status_code, headers=headers, body=response.get_data())
