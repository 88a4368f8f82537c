"""Check the URLs that operators give."""

from __future__ import annotations

import ipaddress
from urllib.parse import SplitResult, urlsplit


def http_url(url: str) -> SplitResult | None:
    """Return the parts of an http:// or https:// URL with a host and a valid port, or None."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return parts if is_valid else None


def is_loopback(host: str) -> bool:
    """Return whether a URL's host is this machine itself."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
