"""Keep servers without a GPU off the CPUs and RAM that free GPUs need."""

from __future__ import annotations

from typing import Any, Mapping

from nova_gpu.packing import supply
from nova_gpu.packing.costs import HostScorer
from nova_gpu.scheduler import hostlevel
from nova_gpu.scheduler.allocations import RequestAllocations
from nova_gpu.scheduler.choice import NEUTRAL, Choice
from nova_gpu.scheduler.indexed import HostView
from nova_gpu.scheduler.request import GpuRequest


class NonGpuRanker:
    """Judges GPU hosts for one request that asks for no device."""

    def __init__(
        self, request: GpuRequest, allocations: RequestAllocations, views: Mapping[str, HostView]
    ) -> None:
        self._request = request
        self._allocations = allocations
        self._views = views

    def choice(self, state: Any, view: HostView) -> Choice:
        """Return the host with its rank, which is neutral if it has the server's size to spare."""
        allocations = self._allocations
        if view.has_untracked_pci or allocations.touches(view.host):
            scorer = self._corrected(state, view)
        else:
            scorer = view.scorer(allocations.prices)
        loss = scorer.loss((), self._request.cpus, self._request.ram_mb)
        rank = (False, loss) if loss > 0 else NEUTRAL
        return Choice(state, getattr(state, "allocation_candidates", ()), rank, self._claimed)

    def _corrected(self, state: Any, view: HostView) -> HostScorer:
        host, allocations = view.host, self._allocations
        free = {uuid: max(count - allocations.total(uuid), 0) for uuid, count in view.free.items()}
        untracked = None
        if view.has_untracked_pci:
            untracked = hostlevel.free_by_card(
                host, state.pci_stats.pools if state.pci_stats else ()
            )
        loads = supply.loads_of(host, free, untracked)
        return HostScorer(
            supply.room_of(host, loads, *allocations.cpus_and_ram(host)), allocations.prices
        )

    def _claimed(self, choice: Choice) -> None:
        self._allocations.claim(self._views[choice.uuid].host, {})
