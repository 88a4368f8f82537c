"""Where a remote host answers."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Mapping

from oslo_utils import netutils

from nova_gpu.errors import UsageError
from nova_gpu.model.urls import http_url

_HOST_NAME = re.compile(r"(?:[A-Za-z0-9_-]{1,63}\.)*[A-Za-z0-9_-]{1,63}\.?")


@dataclass(frozen=True)
class Endpoint:
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.scheme}://{netutils.escape_ipv6(self.host)}:{self.port}"

    @classmethod
    def parse(cls, uri: str, api: str, ports: Mapping[str, int], path: str = "") -> Endpoint:
        """Return the endpoint of a URI. No error quotes the URI, since it may hold a password."""
        if "@" in uri:
            raise UsageError(
                f"a {api} URI must not hold credentials; give the user name and password separately"
            )
        scheme, separator, rest = uri.strip().rpartition("://")
        scheme = scheme.lower() if separator else "https"
        authority, _, given_path = rest.partition("/")
        found = host_and_port(authority)
        if scheme not in ports or not found or given_path.rstrip("/").lower() not in ("", path):
            raise UsageError(f"{api} needs the host's URI, as https://host[:port] or its name")
        return cls(scheme, found[0], found[1] or ports[scheme])


def host_and_port(text: str) -> tuple[str, int | None] | None:
    """Return the host and port of `host[:port]`, or None. xapi puts no brackets around IPv6."""
    if not re.fullmatch(r"[\w.:\[\]-]+", text, re.ASCII):
        return None
    parts = http_url(f"https://{netutils.escape_ipv6(text)}")
    host = (parts and parts.hostname) or ""
    if parts and (_HOST_NAME.fullmatch(host) or netutils.is_valid_ipv6(host)):
        return host, parts.port
    return None
