"""Where the portal's pages come from, as a browser sees it."""

from __future__ import annotations

from yarl import URL

from nova_gpu.model.urls import is_loopback


def of(url: str) -> str:
    """Return a URL's origin as a browser writes it, or "" if it has none."""
    try:
        return str(URL(url).origin())
    except ValueError:
        return ""


def is_foreign(origin: str | None, public_url: str | None, host: str) -> bool:
    """Return whether a request is from another site's page. Only a non-browser sends no Origin."""
    plain = [f"http://{host}"] if allows_plain_http(public_url, host) else []
    ours = [public_url] if public_url else [f"https://{host}", *plain]
    return origin is not None and origin not in filter(None, map(of, ours))


def allows_plain_http(public_url: str | None, host: str) -> bool:
    """Return whether the operator wrote http://, or the browser asked for its own machine."""
    url = URL(of(public_url or f"http://{host}"))
    return url.scheme == "http" and bool(public_url or is_loopback(url.raw_host or ""))
