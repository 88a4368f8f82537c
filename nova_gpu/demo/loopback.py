"""This machine's own addresses, which are all that the embedded cloud may use."""

from __future__ import annotations

import os
import socket
import sys

from nova_gpu.model.urls import is_loopback


def confine() -> None:
    """Forbid outward connections for good. Even importing nova.conf makes one, for `my_ip`."""
    os.environ["no_proxy"] = ",".join(filter(None, ["127.0.0.1,localhost", os.getenv("no_proxy")]))
    sys.addaudithook(_check)


def free_port() -> int:
    """Return a port that is free now, for a program that cannot be handed a socket."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _check(event: str, arguments: tuple[object, ...]) -> None:
    if event in ("socket.connect", "socket.sendto"):
        address = arguments[1]
        if isinstance(address, tuple) and not is_loopback(str(address[0])):
            raise PermissionError(f"{address[0]} is not a loopback address")
