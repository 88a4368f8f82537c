"""The nova-compute services, which a drain disables."""

from __future__ import annotations

from typing import Any, NamedTuple

from nova_gpu.clients.cloud import explained
from nova_gpu.clients.paging import by_marker


class Service(NamedTuple):
    """`disabled_for` is None while it is enabled, and may be empty."""

    id: str
    is_up: bool
    disabled_for: str | None


class ComputeServices:
    def __init__(self, nova: Any) -> None:
        self._nova = nova

    def services_by_node(self) -> dict[str, str]:
        """Return the host of each compute node's nova-compute, with or without GPUs."""
        with explained():
            listed = by_marker(self._nova.hypervisors.list)
            return {each.hypervisor_hostname: each.service["host"] for each in listed}

    def service(self, host: str) -> Service | None:
        """Return None if it has been deleted, or if its cell is down."""
        with explained():
            listed = self._nova.services.list(host=host, binary="nova-compute")
        for each in (each for each in listed if each.status != "UNKNOWN"):
            reason = None if each.status == "enabled" else each.disabled_reason or ""
            return Service(each.id, each.state == "up", reason)
        return None

    def disable(self, service: Service, reason: str) -> None:
        with explained():
            self._nova.services.disable_log_reason(service.id, reason)

    def enable(self, service: Service) -> None:
        with explained():
            self._nova.services.enable(service.id)
