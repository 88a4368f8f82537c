"""A small HTTP server that clients cannot make grow, for a TCP port or a Unix socket."""

from __future__ import annotations

import contextlib
import logging
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from typing import Any, Iterator, Sequence

from nova_gpu.telemetry.monitor import Monitor, Report

LOG = logging.getLogger(__name__)

MOST_CLIENTS = 16


class Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    @property
    def route(self) -> str:
        return self.path.partition("?")[0]

    def reports(self) -> list[Report]:
        return [monitor.report() for monitor in self.server.monitors]

    def answer(self, status: int, body: bytes, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def version_string(self) -> str:
        return "nova-gpu-agent"

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since a line for each scrape would bury the agent's own."""


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False

    def __init__(
        self, listener: socket.socket, handler: type[Handler], monitors: Sequence[Monitor]
    ) -> None:
        socketserver.BaseServer.__init__(self, listener.getsockname(), handler)
        self.socket = listener
        self.monitors = monitors
        self._places = threading.BoundedSemaphore(MOST_CLIENTS)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError as error:
            LOG.debug("A client went away: %s", error)
        finally:
            self._places.release()


@contextlib.contextmanager
def serving(
    listener: socket.socket, handler: type[Handler], monitors: Sequence[Monitor]
) -> Iterator[None]:
    with _Server(listener, handler, monitors) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
