"""Times as text, in UTC."""

from __future__ import annotations

import re
from datetime import datetime, timezone
from typing import overload

from oslo_utils import timeutils

from nova_gpu.errors import UsageError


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


def zoned_seconds(text: str, name: str) -> float:
    """Return a time that names its zone, in whole seconds. `name` is for the error."""
    seconds = seconds_of(text)
    has_zone = re.search(r"[T ]\d.*(Z|[+-]\d\d(:?\d\d)?)$", text.strip().upper())
    if seconds is None or not has_zone or not 0 < seconds < 2**32:
        raise UsageError(f"{name} must be a time with its zone, such as 2027-01-31T09:00+01:00")
    return float(int(seconds))
