"""Times as text, in UTC."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import overload

from oslo_utils import timeutils


@overload
def timestamp(seconds: float) -> str: ...
@overload
def timestamp(seconds: float | None) -> str | None: ...
def timestamp(seconds: float | None) -> str | None:
    """Return seconds since the epoch as an ISO 8601 time."""
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_of(text: str) -> float | None:
    """Return an ISO 8601 time as seconds since the epoch, or None. The default zone is UTC."""
    try:
        return timeutils.parse_isotime(text.strip().upper()).timestamp()
    except (ValueError, OverflowError):
        return None
