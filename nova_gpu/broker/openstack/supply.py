"""The cloud's GPUs in Placement, as harvesting reads and holds them."""

from __future__ import annotations

from typing import Any, Mapping

from nova_gpu.compute import survey
from nova_gpu.compute.cloud import Cloud, explained
from nova_gpu.model.cloud import GpuHost
from nova_gpu.placement import holds


class Supply:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud

    def survey(self) -> survey.Survey:
        with explained():
            return survey.read(self._cloud)

    def allocations(self, server_id: str) -> Mapping[str, Any]:
        return self._cloud.placement.held_by(server_id)

    def hold(self, host: GpuHost, amounts: Mapping[str, int], now: float) -> None:
        holds.publish(self._cloud.placement, host.uuid, host.name, amounts, now)
