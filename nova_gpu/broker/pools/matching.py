"""Match the servers that Nova shows with our records of them."""

from __future__ import annotations

import functools
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any, Collection

from nova_gpu.broker.db.tables import Server, Stage
from nova_gpu.broker.executor.workers import Lane, Workers
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools.observe import MISSING_S
from nova_gpu.broker.service import Broker

# The longest that a pass waits for Nova's answers about the servers that its list left out.
_WAIT_S = 1
_NOT_FOUND = "NOT_FOUND"


@dataclass
class MatchedServers:
    """Nova's servers by the ID of our row. Of a row that is not `missing` either, nothing is known.

    A server that Nova has a record of deleting has the status DELETED. Of the `missing` it only
    says 404, as it does of every server while a cell's mapping is wrong. The `unknown` have no row.
    """

    rows: list[Server]
    nova_servers: dict[str, NovaServer] = field(default_factory=dict)
    missing: set[str] = field(default_factory=set)
    unknown: list[NovaServer] = field(default_factory=list)
    is_outage: bool = False


class Matcher:
    def __init__(self, broker: Broker, workers: Workers) -> None:
        self._broker = broker
        self._workers = workers
        self._asked: dict[str, futures.Future[Any]] = {}

    def match(
        self, listed: list[NovaServer], rows: list[Server], busy: Collection[str]
    ) -> MatchedServers:
        found, pooled = MatchedServers(rows), [row for row in rows if row.pool_id]
        by_nova_id = {row.nova_id: row.id for row in pooled}
        unborn = {row.id for row in pooled if row.nova_id is None}
        for each in listed:
            if each.id in by_nova_id:
                found.nova_servers[by_nova_id[each.id]] = each
            elif each.row_id in unborn and each.row_id not in found.nova_servers:
                found.nova_servers[each.row_id] = each
            else:
                found.unknown.append(each)
        # A list leaves out the servers of a cell that is down.
        unlisted = [row for row in pooled if row.nova_id and row.id not in found.nova_servers]
        self._ask_for([row for row in unlisted if row.id not in busy], found)
        # Those that stay away may be gone for good, and must not halt the pools for ever.
        now = self._broker.db.clock()
        recent = [row for row in unlisted if now - (row.missing_since or now) < MISSING_S]
        missing = sum(row.id in found.missing for row in recent)
        found.is_outage = missing > max(len(found.nova_servers), 1)
        return found

    def _ask_for(self, rows: list[Server], found: MatchedServers) -> None:
        """Ask in the background. An answer that comes late is taken at a later pass."""
        asked = {row.id: self._asked[row.id] for row in rows if row.id in self._asked}
        for row in (row for row in rows if row.id not in asked):
            lane, find = Lane("find", str(row.pool_id)), functools.partial(self._find, row)
            asked[row.id] = self._workers.start(f"find {row.id}", lane, find)
        # While a cell is slow, passes do not wait for it.
        futures.wait(asked.values(), 0 if self._asked else _WAIT_S)
        self._asked = {key: answer for key, answer in asked.items() if not answer.done()}
        for row in rows:
            answer = None if row.id in self._asked else asked[row.id].result()
            if answer is not None and answer.status != _NOT_FOUND:
                found.nova_servers[row.id] = answer
            elif answer is not None or row.missing_since is not None:
                found.missing.add(row.id)

    def _find(self, row: Server) -> NovaServer:
        nova, nova_id = self._broker.nova, str(row.nova_id)
        found = nova.find(nova_id)
        if found is not None:
            return found
        asked_to_delete = row.stage == Stage.DELETING and row.asked_at is not None
        is_deleted = asked_to_delete or nova.was_deleted(nova_id)
        return NovaServer(nova_id, "DELETED" if is_deleted else _NOT_FOUND)
