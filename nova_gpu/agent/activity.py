"""Decide when a host's activity is written to Placement."""

from __future__ import annotations

from typing import Mapping

from nova_gpu.placement import activity
from nova_gpu.placement.activity import Activity
from nova_gpu.placement.client import PlacementClient
from nova_gpu.telemetry.activity import HostReading

# A server that was published as idle for this long may be about to be shelved.
LONG_IDLE_S = 900


class ActivityWriter:
    """The writer for one node: every few minutes, and at once when a long idle time ends."""

    def __init__(self, client: PlacementClient, node_name: str) -> None:
        self._client = client
        self._node_name = node_name
        self._written: HostReading | None = None

    def write(self, reading: HostReading) -> None:
        if self._is_due(reading):
            # A write that fails may still have been made.
            self._written = None
            activity.publish(self._client, self._node_name, reading.servers, reading.taken_at)
            self._written = reading

    def _is_due(self, reading: HostReading) -> bool:
        if self._written is None:
            return True
        before = self._written.servers
        if not before:
            return bool(reading.servers)
        is_recent = 0 <= reading.taken_at - self._written.taken_at < activity.WRITE_EVERY_S
        return not is_recent or _has_woken(before, reading.servers)


def _has_woken(before: Mapping[str, Activity], now: Mapping[str, Activity]) -> bool:
    return any(
        server_id not in now or now[server_id].idle_s < was.idle_s
        for server_id, was in before.items()
        if was.idle_s >= LONG_IDLE_S
    )
