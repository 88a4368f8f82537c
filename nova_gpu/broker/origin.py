"""Where the portal's pages come from, as a browser sees it."""

from __future__ import annotations

import ipaddress
import re
from urllib.parse import urlsplit


def of(url: str) -> str:
    """As a browser writes it."""
    scheme, _, rest = url.lower().partition("://")
    default_port = ":443$" if scheme == "https" else ":80$"
    return f"{scheme}://{re.sub(default_port, '', rest.partition('/')[0])}"


def is_foreign(origin: str | None, public_url: str | None, host: str) -> bool:
    """Only a program that is not a browser sends no Origin."""
    plain = [f"http://{host}"] if allows_plain_http(public_url, host) else []
    ours = [public_url] if public_url else [f"https://{host}", *plain]
    return origin is not None and origin not in map(of, ours)


def allows_plain_http(public_url: str | None, host: str) -> bool:
    """Only where the operator wrote http://, or the browser asked for its own machine."""
    if public_url:
        return public_url.lower().startswith("http:")
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"
