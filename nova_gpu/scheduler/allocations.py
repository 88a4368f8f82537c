"""What a request knows beyond the snapshot: recent claims, and the prices of capacity."""

from __future__ import annotations

import functools
import time
from typing import Callable, Mapping

from nova_gpu.model.cloud import GpuHost
from nova_gpu.packing.pricing import PackingWeights
from nova_gpu.packing.sizes import CardAllocation
from nova_gpu.scheduler import settings
from nova_gpu.scheduler.cache import CachedSnapshot
from nova_gpu.scheduler.indexed import DemandTracker
from nova_gpu.scheduler.remotefx import Promise, VideoMemory
from nova_gpu.scheduler.request import GpuRequest


class RequestAllocations:
    """The claims that one request must count on top of the snapshot.

    `claimed` is what this process had claimed since the snapshot when the request began, and
    `taken` is what the request itself has claimed. Keys are providers' UUIDs, `pooled_key`s, and
    hosts' UUIDs, which count servers.
    """

    def __init__(
        self,
        request: GpuRequest,
        reading: CachedSnapshot,
        record: Callable[[Mapping[str, int]], None],
        tracker: DemandTracker,
        video_memory: VideoMemory,
    ) -> None:
        conf = settings.current()
        self.is_current = reading.age_s <= conf.snapshot_max_age
        self.claimed = reading.claimed
        self.taken: dict[str, int] = {}
        self.read_at = time.time() - reading.age_s
        self.holds = reading.snapshot.holds
        self.floors = reading.snapshot.floors
        self.video_memory = video_memory
        self.promises: list[Promise] = []
        # Shadow mode never waits, and so goes by the last reading.
        self._has_holds = reading.is_fresh or (conf.shadow and self.read_at > 0)
        self._request = request
        self._indexed = reading.snapshot
        self._record = record
        self._tracker = tracker

    @functools.cached_property
    def prices(self) -> PackingWeights:
        return self._tracker.prices(self._indexed)

    def knows_holds(self, node_name: str) -> bool:
        """Return whether the snapshot has every hold that was on the node before the request."""
        return self._has_holds and node_name not in self._indexed.unreadable

    def touches(self, host: GpuHost) -> bool:
        return host.uuid in self.claimed or host.uuid in self.taken

    def total(self, key: str) -> int:
        return self.claimed.get(key, 0) + self.taken.get(key, 0)

    def cpus_and_ram(self, host: GpuHost) -> tuple[int, int]:
        return self.total(pooled_key(host, "cpus")), self.total(pooled_key(host, "ram"))

    def claim(self, host: GpuHost, slots: Mapping[str, int]) -> None:
        amounts = {
            host.uuid: 1,
            pooled_key(host, "cpus"): self._request.cpus,
            pooled_key(host, "ram"): self._request.ram_mb,
            pooled_key(host, "disk"): self._request.disk_gb,
            **slots,
        }
        for key, amount in amounts.items():
            self.taken[key] = self.taken.get(key, 0) + amount
        self._record(amounts)

    def abandon(self, servers: int) -> None:
        """Take back the video memory promised to a multi-create that does not fit as a whole.

        With every server placed, Nova is only looking for alternates.
        """
        if len(self.promises) < servers:
            self.video_memory.withdraw(self.promises)
            self.promises.clear()

    def learn(self, take: CardAllocation) -> None:
        if take:
            self._tracker.observe(self._indexed, self._request, take)


def pooled_key(host: GpuHost, resource: str) -> str:
    """Return the key of a resource that is counted on the node, and not on a card."""
    return f"{host.uuid} {resource}"
