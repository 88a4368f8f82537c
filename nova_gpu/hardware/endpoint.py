"""Where a remote host answers."""

from __future__ import annotations

from dataclasses import dataclass

from oslo_utils import netutils


@dataclass(frozen=True)
class Endpoint:
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.scheme}://{netutils.escape_ipv6(self.host)}:{self.port}"
