"""What the loop checks in the background, less often than it goes round."""

from __future__ import annotations

import asyncio
import functools
from typing import Callable, Iterator, Mapping, Sequence

from nova_gpu.broker.db.tables import Pool, Server, Stage
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import hooks, probes
from nova_gpu.broker.pools.state import lock_pool
from nova_gpu.broker.service import Broker
from nova_gpu.display import guacd
from nova_gpu.model.protocols import GUACD, Protocol

_CARDS_S = 30
_WAY_IN_S = 60
_MEND_S = 600

Check = tuple[str, Callable[[], object]]


def try_guacd(address: tuple[str, int]) -> None:
    asyncio.run(guacd.check(address, probes.TIMEOUT_S))


class Checks:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._started_at: dict[str, float] = {}
        self._open: set[str] = set()

    def users_can_connect(self, pool: Pool) -> bool:
        """Return whether Keystone, Neutron and any guacd that it needs answered when last tried."""
        return pool.id in self._open

    def of_pool(self, pool: Pool, halted: bool) -> Iterator[Check]:
        """Yield those that are due, each with a name of its own."""
        if self.is_due(key := f"way in {pool.id}", _WAY_IN_S):
            yield key, functools.partial(self._try_way_in, pool)
        if not halted:
            yield from self.of_display_group(pool.spec.project, pool.spec.network)
        network = self._broker.networks.get(pool.spec.network)
        has_hook = pool.spec.handover_hook and not halted
        if network and has_hook and self.is_due(key := f"mend hook {pool.id}", _MEND_S):
            yield key, functools.partial(hooks.groups, self._broker, pool.spec, network)

    def of_display_group(self, project_id: str, network_id: str | None) -> Iterator[Check]:
        network = self._broker.networks.get(network_id or "")
        if network and self.is_due(key := f"mend {project_id} {network.id}", _MEND_S):
            yield key, functools.partial(self._broker.neutron.display_group, project_id, network)

    def of_spares(
        self, rows: Sequence[Server], nova_servers: Mapping[str, NovaServer]
    ) -> Iterator[Check]:
        ready = (row for row in rows if not row.used and row.stage == Stage.READY)
        spares = [(row, nova_servers[row.id]) for row in ready if row.id in nova_servers]
        if spares and self.is_due("cards", _CARDS_S):
            yield "cards", functools.partial(self._check_cards, spares)

    def wants_probe(self, row: Server, server: NovaServer, now: float) -> bool:
        """Return whether to try the display of a server for which no call to Nova is due."""
        if server.task is not None or not server.is_running:
            return False
        if row.stage == Stage.READY and not row.used:
            # A host that is silent towards Nova may be dead, or only cut off from its queue.
            every_s = probes.REPEAT_S if server.is_out_of_reach else probes.SPARE_EVERY_S
            return now - row.probed_at >= every_s and self.is_due(row.id, every_s)
        is_awaited = row.stage == Stage.STARTING or (row.stage == Stage.BROKEN and row.used)
        return is_awaited and probes.is_due(row, now)

    def is_due(self, key: str, every_s: float) -> bool:
        """Return whether that long has passed since it was last due."""
        now = self._broker.db.clock()
        if 0 <= now - self._started_at.get(key, float("-inf")) < every_s:
            return False
        self._started_at[key] = now
        return True

    def forget_old(self) -> None:
        """Drop the times of servers and pools that may be gone. No check waits longer."""
        now = self._broker.db.clock()
        self._started_at = {key: at for key, at in self._started_at.items() if now - at < _MEND_S}

    def _try_way_in(self, pool: Pool) -> None:
        broker = self._broker
        try:
            self._note_users(pool, broker.keystone.users_of(pool.spec.project))
            network = broker.networks.get(pool.spec.network)
            if network is None or not broker.neutron.is_usable(network.id):
                self._open.discard(pool.id)
                return
            paths = network.paths(Protocol(pool.spec.protocol))
            if paths in ([], [GUACD]):
                try_guacd(network.guacd)
        except Exception:
            self._open.discard(pool.id)
            raise
        self._open.add(pool.id)

    def _note_users(self, pool: Pool, users: Sequence[str]) -> None:
        if pool.has_users == bool(users):
            return
        with lock_pool(self._broker.db, pool.id) as state:
            state.pool.has_users = bool(users)
            if users:
                why = f"it gives out no desktops while {', '.join(users)} can reach them in Nova"
                state.record("notice", pool.name, f"{why}; remove their roles in its project")

    def _check_cards(self, spares: Sequence[tuple[Server, NovaServer]]) -> None:
        troubles = self._broker.supply.card_troubles([nova_server for _, nova_server in spares])
        for row, nova_server in spares:
            if nova_server.id in troubles:
                with lock_pool(self._broker.db, str(row.pool_id)) as state:
                    current = state.server(row.id)
                    if current is not None and current in state.ready_spares():
                        state.record("notice", state.label(current), troubles[nova_server.id])
                        current.move_to(Stage.BROKEN, state.now)
