"""A pool with its servers and leases: locked, to change it, or read beside all others."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections import defaultdict
from typing import Collection, Iterator, Mapping, NamedTuple

from sqlalchemy import inspect, select
from sqlalchemy.orm import Session, lazyload
from sqlalchemy.orm.attributes import set_committed_value

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Lease, Pool, Server, Setting, Stage, new_id
from nova_gpu.errors import ApiError
from nova_gpu.planner import pool_rules
from nova_gpu.planner.lookahead import Readiness
from nova_gpu.planner.pool_rules import PoolCounts
from nova_gpu.planner.pool_spec import PoolSpec

_BUILT_FROM = (
    "flavor",
    "image",
    "network",
    "protocol",
    "boot_volume_gb",
    "cloud_init",
    "security_groups",
    "cuda",
    "cuda_libraries",
)
NOT_IN_USE = (Stage.SHELVING, Stage.SHELVED, Stage.DELETING)
# The loan of a desktop whose time is over, in which its user can fetch their files.
_LAST_LOAN_MINUTES = 60


def boot_settings_hash(spec: PoolSpec) -> str:
    facts = [getattr(spec, name) for name in _BUILT_FROM]
    # A pool without a hook keeps the hash that its servers have stored.
    facts += [spec.handover_hook] if spec.handover_hook else []
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


class NotLocked(Exception):
    """A pool that was only read cannot be written."""


class PoolState:
    """A pool with its servers and leases, as they were at `now`. With a session it is locked.

    It `needs_plan` once it has been found to have more or fewer servers than it wants.
    """

    def __init__(
        self,
        db: Database,
        pool: Pool,
        servers: list[Server],
        leases: list[Lease],
        now: float,
        session: Session | None = None,
    ) -> None:
        self.pool = pool
        self.spec = pool.spec
        self.servers = servers
        self.leases = leases
        self.now = now
        self.readiness_figures: Mapping[str, float] | None = None
        self.needs_plan = False
        self._db = db
        self._session = session

    @property
    def session(self) -> Session:
        if self._session is None:
            raise NotLocked
        return self._session

    @property
    def is_locked(self) -> bool:
        return self._session is not None

    @property
    def readiness(self) -> Readiness:
        found = self.readiness_figures
        if found is None:
            found = figures.details(self.session, figures.READINESS, self.spec.name)
            self.readiness_figures = found
        return Readiness(int(found.get("spares", 0)), found.get("lead_s", 0))

    def is_modified(self) -> bool:
        rows = (self.pool, *self.servers, *self.leases)
        return any(inspect(row, raiseerr=True).modified for row in rows)

    def record(self, action: str, subject: str, reason: str, actor: str | None = None) -> None:
        self._db.record(self.session, self.pool.name, action, subject, reason, actor)

    def server(self, row_id: str) -> Server | None:
        return next((server for server in self.servers if server.id == row_id), None)

    def lease_of(self, server: Server) -> Lease | None:
        return next((lease for lease in self.leases if lease.server is server), None)

    def label(self, server: Server) -> str:
        """Its name in Nova."""
        return self.spec.server_name(server.id)

    def queue(self) -> list[Lease]:
        """All who wait for a GPU, in order: for a spare, or for their own shelved desktop."""
        waiting = [
            lease
            for lease in self.leases
            if lease.queued_at is not None
            and (lease.server is None or lease.server.stage in (Stage.SHELVING, Stage.SHELVED))
        ]
        return sorted(waiting, key=lambda lease: lease.queued_at or 0)

    def present(self) -> list[Server]:
        return [server for server in self.servers if server.missing_since is None]

    def spares(self) -> list[Server]:
        return [s for s in self.present() if not s.used and s.stage != Stage.DELETING]

    def ready_spares(self) -> list[Server]:
        current = boot_settings_hash(self.spec)
        return [
            s for s in self.spares() if s.stage == Stage.READY and s.boot_settings_hash == current
        ]

    def coming_spares(self) -> list[Server]:
        return [s for s in self.spares() if s.stage in (Stage.BOOTING, Stage.STARTING)]

    def holding(self) -> int:
        """How many count against the maximum."""
        return sum(server.stage != Stage.SHELVED for server in self.present())

    def counts(self) -> PoolCounts:
        queue = self.queue()
        return PoolCounts(
            in_use=sum(server.used and server.stage not in NOT_IN_USE for server in self.present()),
            spares=len(self.spares()),
            queued=sum(lease.server is None for lease in queue),
            waking=sum(lease.server is not None for lease in queue),
        )

    def add_lease(self, user_id: str, user_name: str, project_id: str) -> Lease:
        lease = Lease(
            id=new_id(),
            pool_id=self.pool.id,
            title=self.spec.name,
            user_id=user_id,
            user_name=user_name,
            project_id=project_id,
            created_at=self.now,
            last_seen_at=self.now,
        )
        self.session.add(lease)
        self.leases.append(lease)
        return lease

    def enqueue(self, lease: Lease) -> None:
        """Behind everyone, even where two brokers' clocks differ."""
        last = max((other.queued_at or 0 for other in self.leases), default=0)
        lease.queued_at = max(self.now, last + 0.001)

    def serve_queue(self) -> None:
        """Assign spares to those who wait. Each is then handed over, or discarded."""
        waiting = [lease for lease in self.queue() if lease.server is None]
        spares = self.ready_spares() if waiting and not self.pool.has_users else ()
        for lease, server in zip(waiting, spares):
            lease.server, server.used = server, True
            server.move_to(Stage.ASSIGNING, self.now)

    def complete_hand_over(self, lease: Lease) -> None:
        """Let the user in, now that Nova knows whose the server is."""
        assert lease.server is not None
        lease.server.user_id = lease.user_id
        lease.server.move_to(Stage.READY, self.now)
        self.start_loan(lease)
        self.record("assign", self.label(lease.server), f"{lease.user_name} was next")

    def start_loan(self, lease: Lease) -> None:
        was_asked_for = lease.queued_at is not None
        if lease.queued_at is not None:
            figures.count_login(self.session, self.spec.name, max(self.now - lease.queued_at, 0))
        lease.queued_at, lease.last_seen_at = None, self.now
        has_ended = lease.ends_at is not None and lease.ends_at <= self.now
        if self.pool.closing or (has_ended and self.spec.destroy_at_end):
            if was_asked_for:
                lease.ends_at = self.now + _LAST_LOAN_MINUTES * 60
        elif lease.ends_at is None and self.spec.loan_minutes:
            lease.ends_at, lease.extensions = self.now + self.spec.loan_minutes * 60, 0

    def put_to_sleep(self, lease: Lease) -> None:
        assert lease.server is not None
        in_place = lease.server.stage == Stage.STOPPED and lease.server.sleeps_in_place
        if not in_place and lease.server.stage not in (Stage.SHELVING, Stage.SHELVED):
            lease.server.move_to(Stage.SHELVING, self.now)
        lease.queued_at = lease.warned_at = lease.warned_of = None

    def end(self, lease: Lease, reason: str) -> None:
        """Its server, if it has one, is left as it is."""
        lease.server = lease.queued_at = None
        lease.ended, lease.last_seen_at = reason, self.now

    def forget(self, row: Server | Lease) -> None:
        if isinstance(row, Server):
            self.servers.remove(row)
        else:
            self.leases.remove(row)
        self.session.flush()
        self.session.delete(row)

    def hold_off(self, reason: str) -> None:
        """Boots that fail together count as one failure."""
        if self.pool.retry_at <= self.now:
            self.pool.failures += 1
            self.pool.retry_at = self.now + pool_rules.retry_after_s(self.pool.failures)
        self.pool.waiting_for = reason


@contextlib.contextmanager
def lock_pool(db: Database, pool_id: str) -> Iterator[PoolState]:
    with db.transaction() as session:
        pool = session.get(Pool, pool_id, with_for_update=True)
        if pool is None:
            raise ApiError(404, "no-such-pool", "there is no such pool")
        servers = select(Server).where(Server.pool_id == pool.id).order_by(Server.created_at)
        leases = select(Lease).where(Lease.pool_id == pool.id).options(lazyload(Lease.server))
        found = list(session.scalars(servers)), list(session.scalars(leases))
        _link(*found)
        state = PoolState(db, pool, *found, db.clock(), session)
        yield state
    state._session = None


class Stored(NamedTuple):
    """Every pool by name, and every server, also those of no pool."""

    pools: list[PoolState]
    servers: list[Server]
    paused: bool


def read_all(db: Database) -> Stored:
    with db.reading() as session:
        return read_in(db, session)


def read_in(
    db: Database, session: Session, only_waiting: bool = False, ids: Collection[str] | None = None
) -> Stored:
    """Read all pools, or those with these `ids`, in a few queries and with no lock.

    With `only_waiting`, each has just its spares, and the leases that wait with their servers.
    """
    leases = select(Lease).options(lazyload(Lease.server))
    servers = select(Server).order_by(Server.created_at)
    if only_waiting:
        leases = leases.where(Lease.queued_at.is_not(None))
    which = select(Pool).order_by(Pool.name)
    if ids is not None:
        which = which.where(Pool.id.in_(ids))
        leases, servers = (
            leases.where(Lease.pool_id.in_(ids)),
            servers.where(Server.pool_id.in_(ids)),
        )
    pools = session.scalars(which).all()
    all_leases = list(session.scalars(leases))
    if only_waiting:
        # By the leases as they were read, since one may stop waiting between the two queries.
        waited_for = {lease.server_id for lease in all_leases if lease.server_id}
        servers = servers.where(~Server.used | Server.id.in_(waited_for))
    all_servers = list(session.scalars(servers))
    _link(all_servers, all_leases)
    servers_of, leases_of = defaultdict(list), defaultdict(list)
    for server in all_servers:
        servers_of[server.pool_id].append(server)
    for lease in all_leases:
        leases_of[lease.pool_id].append(lease)
    now = db.clock()
    states = [PoolState(db, pool, servers_of[pool.id], leases_of[pool.id], now) for pool in pools]
    if only_waiting:
        return Stored(states, all_servers, False)
    readiness = figures.subjects(session, figures.READINESS)
    for state in states:
        state.readiness_figures = readiness.get(state.pool.name, {})
    return Stored(states, all_servers, bool(session.get_one(Setting, "paused").value))


def _link(servers: list[Server], leases: list[Lease]) -> None:
    by_id = {server.id: server for server in servers}
    for lease in leases:
        set_committed_value(lease, "server", by_id.get(lease.server_id or ""))
