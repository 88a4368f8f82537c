"""Nova shows a server in ERROR a moment before it records why."""

from __future__ import annotations

import time
from typing import Any, Mapping

from nova_gpu.model.times import seconds_of

_RECORDED_WITHIN_S = 10


def awaits_its_fault(server: Mapping[str, Any]) -> bool:
    """Return whether its boot has only just failed, and the reason is still to come."""
    is_blank = server["status"] == "ERROR" and not server.get("fault")
    failed_at = seconds_of(server.get("updated") or "") if is_blank else None
    is_new = failed_at is not None and abs(time.time() - failed_at) < _RECORDED_WITHIN_S
    return is_new and not server.get("OS-SRV-USG:launched_at")
