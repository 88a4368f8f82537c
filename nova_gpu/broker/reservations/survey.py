"""The cloud as the API reads it, for members' questions and for new reservations."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

from nova_gpu.broker.harvest.server_cache import ServerCache
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.planning.inputs import Pass, PlannerInputs
from nova_gpu.broker.pools.state import read_all
from nova_gpu.broker.reservations.reading import Reading
from nova_gpu.broker.service import Broker
from nova_gpu.clients.cloud_state import CloudState
from nova_gpu.errors import UsageError
from nova_gpu.model.request import is_harvest
from nova_gpu.planner.inventory import Footprint
from nova_gpu.planner.reservations import Timetables

_SHARED_S = 5


class Survey(NamedTuple):
    state: CloudState
    reading: Reading
    timetables: Timetables


class Surveyor:
    """Reads for one request at a time. Those that come within a few seconds share a reading."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._servers = ServerCache(broker.nova, broker.db.clock)
        self._lock = threading.Lock()
        self._last: Survey | None = None

    def read(self, fresh: bool = False) -> Survey:
        broker = self._broker
        with self._lock:
            before = self._last.reading.inputs if self._last else None
            if (
                self._last
                and before
                and not fresh
                and 0 <= broker.db.clock() - before.now < _SHARED_S
            ):
                return self._last
            first, state = self._servers.read((), ()), broker.supply.survey()
            pools = read_all(broker.db).pools
            inputs = PlannerInputs(
                broker, Pass({}, (), None), state, before.cloud if before else None, True
            )
            # One that came or went meanwhile must not be counted both as free and as coming free.
            inputs.servers = {
                key: server
                for key, server in self._servers.read((), ()).items()
                if key in first and first[key].node == server.node
            }
            reading = Reading(broker, inputs)
            self._last = Survey(state, reading, reading.timetables(pools))
            return self._last


def flavor_of(broker: Broker, survey: Survey, caller: Caller, name_or_id: str) -> Any:
    """Return the flavor, if the caller's project may use it."""
    for flavor in survey.state.flavors:
        if name_or_id in (flavor.id, flavor.name) and broker.nova.may_use(
            flavor, caller.project_id
        ):
            return flavor
    raise UsageError(f"there is no flavor {name_or_id!r}")


def ordinary_footprint(survey: Survey, flavor: Any) -> Footprint:
    """Refuse a flavor that can be neither reserved nor waited for."""
    if is_harvest(flavor.extra_specs):
        raise UsageError(f"{flavor.name} is for batch work; use `nova-gpu harvest submit`")
    footprint = survey.reading.inputs.footprint(flavor.id)
    if not footprint.slots or not any(footprint.cards.values()):
        raise UsageError(
            f"no host in service has the GPUs and the size that {flavor.name} asks for"
        )
    return footprint
