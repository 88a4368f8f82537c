"""Keep live connections honest: end those that have lost their grounds, and note the rest."""

from __future__ import annotations

import asyncio
import logging
from dataclasses import dataclass, field
from typing import Sequence

from sqlalchemy import select

from nova_gpu.broker.db.tables import Lease, Pool, SignOut
from nova_gpu.broker.gateway import tickets
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError
from nova_gpu.model.transfer_rules import TransferRules

LOG = logging.getLogger(__name__)

CHECK_S = 1.0
_RETRY_S = 15
DISCONNECTED = "the help desk has disconnected you"


@dataclass(eq=False)
class Live:
    """`caller` becomes None once Keystone has withdrawn the token. `rules` are those in force.

    `disconnects` is its lease's count when it was let in. A count needs no clocks to agree.
    """

    lease_id: str
    caller: Caller | None
    visit: str
    checked_at: float
    rules: TransferRules | None = None
    disconnects: int | None = None
    ended: asyncio.Future[str] = field(
        default_factory=lambda: asyncio.get_running_loop().create_future()
    )

    def end(self, reason: str) -> None:
        if not self.ended.done():
            self.ended.set_result(reason)


class ConnectionWatch:
    """It asks the database, so a release through another broker ends a connection here too.

    While the database or Keystone is down, people keep working.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self.live: set[Live] = set()

    async def run(self) -> None:
        await asyncio.gather(self._follow_leases(), self._follow_tokens())

    async def _follow_leases(self) -> None:
        while True:
            await asyncio.sleep(CHECK_S)
            try:
                ended = await asyncio.to_thread(self._check, list(self.live)) if self.live else {}
            except Exception as error:
                LOG.warning("Cannot check the live connections: %s", error)
                await asyncio.sleep(_RETRY_S)
                continue
            for live, reason in ended.items():
                live.end(reason)

    async def _follow_tokens(self) -> None:
        interval_s = self._broker.conf.gpu_broker.recheck_interval
        while True:
            await asyncio.sleep(CHECK_S)
            for live in list(self.live):
                if live.caller and self._broker.db.clock() - live.checked_at >= interval_s:
                    live.checked_at = self._broker.db.clock()
                    try:
                        live.caller = await asyncio.to_thread(self._current, live.caller.token)
                    except Exception as error:
                        LOG.warning("Cannot check a connected user's token: %s", error)

    def _current(self, token: str) -> Caller | None:
        caller = self._broker.keystone.current(token)
        return caller and self._broker.rules.with_membership(caller)

    def _check(self, connections: Sequence[Live]) -> dict[Live, str]:
        now = self._broker.db.clock()
        rules_then = {live: live.rules for live in connections}
        with self._broker.db.reading() as session:
            wanted = Lease.id.in_({live.lease_id for live in connections})
            leases = {lease.id: lease for lease in session.scalars(select(Lease).where(wanted))}
            pools = {pool.id: pool for pool in session.scalars(select(Pool))}
            visits = SignOut.visit.in_({live.visit for live in connections})
            signed_out = set(session.scalars(select(SignOut.visit).where(visits)))
        ended = {}
        for live in connections:
            lease = leases.get(live.lease_id)
            if (
                lease
                and live.disconnects is not None
                and (lease.disconnects or 0) > live.disconnects
            ):
                ended[live] = DISCONNECTED
                continue
            try:
                if live.caller is None or live.visit in signed_out:
                    raise ApiError(401, "signed-out", "you have signed out, or lost access")
                pool = pools.get(lease.pool_id or "") if lease else None
                _, rules = tickets.admit(live.caller, lease, pool)
                if rules_then[live] not in (None, rules):
                    ended[live] = "the pool's rules on the clipboard or files have changed"
            except ApiError as refusal:
                ended[live] = str(refusal)
        for lease in leases.values():
            self._broker.db.note_seen(lease, now)
        return ended
