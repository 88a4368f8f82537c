"""Serve a WSGI application."""

from __future__ import annotations

import logging
from typing import Any

from werkzeug.serving import make_server

from nova_gpu.demo.site import Site


def serve(site: Site, name: str, application: Any, fd: str) -> None:
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server("127.0.0.1", site.ports[name], application, threaded=True, fd=int(fd))
    (site.folder / f"{name}.ready").touch()
    server.serve_forever()
