"""Read every page of a listing, for the clients that read only the first."""

from __future__ import annotations

from typing import Any, Callable, Iterator, Sequence
from urllib.parse import parse_qsl, urlsplit


def by_marker(fetch: Callable[..., Sequence[Any]], key: str = "id", **query: Any) -> Iterator[Any]:
    """Yield the items of a `list` method of novaclient's. Nova's marker is an item's `key`."""
    marker = None
    while page := fetch(marker=marker, **query):
        yield from page
        marker = getattr(page[-1], key)


def by_link(service: Any, path: str, collection: str, **query: str) -> Iterator[dict[str, Any]]:
    """Yield the items of a listing of Glance's or Keystone's, which each link to the next page."""
    while True:
        page = service.get(path, params=query).json()
        yield from page[collection]
        link = page.get("next") or page.get("links", {}).get("next")
        if not link:
            return
        # Behind a proxy, the link's own host and path may not be those of the catalogue.
        query = dict(parse_qsl(urlsplit(link).query))
