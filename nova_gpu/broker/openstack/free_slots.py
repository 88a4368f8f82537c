"""How many more of a pool's desktops the cloud can start, by the rules of `nova-gpu capacity`."""

from __future__ import annotations

import dataclasses
import functools
import logging
from typing import Callable, Sequence

from nova_gpu.capacity import fitting, outlook
from nova_gpu.capacity.fitting import Node
from nova_gpu.clients import cloud_state
from nova_gpu.errors import CloudError, ExtraSpecError
from nova_gpu.model.cloud import State
from nova_gpu.planner.pool_spec import PoolSpec

LOG = logging.getLogger(__name__)


class FreeSlots:
    """It reads the cloud once, when it is first asked."""

    def __init__(self, read: Callable[[], cloud_state.CloudState]) -> None:
        self._read = read
        self._free: dict[tuple[str, bool], int | None] = {}

    @functools.cached_property
    def _survey(self) -> cloud_state.CloudState | None:
        try:
            return self._read()
        except CloudError as error:
            LOG.debug("The cloud's room is unknown: %s", error)
            return None

    def __call__(self, spec: PoolSpec) -> int | None:
        """None where no agent knows such GPUs; then only a boot can tell."""
        key = spec.flavor, bool(spec.boot_volume_gb)
        if key not in self._free:
            self._free[key] = self._count(spec, self._survey.nodes if self._survey else ())
        return self._free[key]

    def when_empty(self, spec: PoolSpec) -> int | None:
        """How many could run with no other server, and every host and card in service."""
        nodes = self._survey.nodes if self._survey else ()
        return self._count(spec, [_in_service(fitting.emptied(node)) for node in nodes])

    def _count(self, spec: PoolSpec, nodes: Sequence[Node]) -> int | None:
        flavors = self._survey.flavors if self._survey else ()
        flavor = next((flavor for flavor in flavors if flavor.id == spec.flavor), None)
        if flavor is None:
            return None
        try:
            demand = cloud_state.demand_of(flavor.to_dict(), from_volume=bool(spec.boot_volume_gb))
        except ExtraSpecError:
            return None
        (prospect,) = outlook.flavor_capacities([demand], nodes)
        known = any(fit.limit != fitting.NO_SUCH_GPU for fit in prospect.fits.values())
        return prospect.can_start if known else None


def _in_service(node: Node) -> Node:
    cards = {key: dataclasses.replace(c, state=State.OK) for key, c in node.host.cards.items()}
    return dataclasses.replace(node, host=dataclasses.replace(node.host, cards=cards), barred=None)
