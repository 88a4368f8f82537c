"""A real broker."""

from __future__ import annotations

import socket

from nova_gpu.broker import config, main, setup
from nova_gpu.demo.loopback import free_port
from nova_gpu.demo.site import Site

_HASTE = "[gpu_harvest]\ninterval = 2\nnotice = 2\n"


def run(site: Site, fd: str) -> None:
    etc = site.etc / "nova-gpu"
    files = [etc / "broker.conf", *sorted(etc.glob("nova-gpu.conf.d/*.conf"))]
    port = free_port()
    own = etc / f"harvest-{port}.conf"  # Several brokers may start at once.
    own.write_text(f"[gpu_broker]\nmetrics_port = {port}\n{_HASTE}")
    (site.folder / "broker.metrics").write_text(f"http://127.0.0.1:{port}/metrics")
    arguments = [f"--config-file={path}" for path in (own, *files)]
    setup.initialise(config.load(arguments))
    main.main(arguments, socket.socket(fileno=int(fd)))
