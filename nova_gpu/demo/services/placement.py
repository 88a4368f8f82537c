"""Placement."""

from __future__ import annotations

import os
import threading
from typing import Any

from placement import wsgi

from nova_gpu.demo import sqlite
from nova_gpu.demo.services import serving
from nova_gpu.demo.site import Site


def run(site: Site, fd: str) -> None:
    if site.backends is None:
        sqlite.tune()
    os.environ["OS_PLACEMENT_CONFIG_DIR"] = str(site.etc / "placement")
    application, turn = wsgi.init_application(), threading.Lock()

    def one_at_a_time(environ: Any, start_response: Any) -> Any:
        """Serve one request at a time."""
        # After a conflict Placement opens a second transaction, which SQLite never grants.
        with turn:
            return application(environ, start_response)

    serving.serve(site, "placement", application if site.backends else one_at_a_time, fd)
