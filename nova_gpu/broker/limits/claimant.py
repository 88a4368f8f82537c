"""The part in a plan of the servers that a reservation or a rule gives an end."""

from __future__ import annotations

import logging
from typing import Iterator, Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.research_tables import LimitedServer, LimitRule, Reservation
from nova_gpu.broker.executor import machine
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.limits import records, tracked
from nova_gpu.broker.notices import outbox
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.planning.inputs import Claimant, Pass, PlannerInputs
from nova_gpu.broker.reservations import reading
from nova_gpu.broker.service import Broker
from nova_gpu.errors import CloudError
from nova_gpu.model.request import is_harvest
from nova_gpu.model.times import timestamp
from nova_gpu.placement.activity import Activity
from nova_gpu.planner import limits
from nova_gpu.planner.claims import Action, Claim, Plan, State, Verb
from nova_gpu.planner.inventory import UNKNOWN
from nova_gpu.planner.jobs import Phase
from nova_gpu.planner.limits import End

LOG = logging.getLogger(__name__)

# After so long without a broker, an owner may have had no way to answer, and is warned anew.
_OUTAGE_S = 600
_SEEN_EVERY_S = 60
_STATES = {"running": State.RUNNING, "noticed": State.NOTICED, "parking": State.LEAVING}


class LimitClaimant(Claimant):
    def __init__(self, broker: Broker) -> None:
        super().__init__(broker)
        self._has_any = False
        self._followed: dict[str, tuple[LimitedServer, End | None]] = {}

    def look(self, this: Pass) -> None:
        with self.broker.db.reading() as session:
            either = select(LimitRule.id).exists() | select(LimitedServer.id).exists()
            self._has_any = bool(session.scalar(select(either)))

    def claims(self, inputs: PlannerInputs) -> list[Claim]:
        self._followed = {}
        if not (self._has_any and inputs.is_whole and inputs.servers is not None):
            return []
        try:
            activity = self.broker.supply.activity(inputs.servers, inputs.now)
        except CloudError as error:
            LOG.warning("No server counts as idle, since their use cannot be read: %s", error)
            activity = {}
        with self.broker.db.transaction() as session:
            records.lock(session)
            self._follow(session, inputs, inputs.servers, activity)
        return list(self._claims(inputs, inputs.servers))

    def record(self, inputs: PlannerInputs, plan: Plan) -> list[Tracked]:
        this, now, servers = inputs.this, inputs.now, inputs.servers or {}
        is_still = this.halted_by or self.broker.conf.gpu_harvest.dry_run
        if is_still or not (inputs.is_whole and self._followed):
            return []
        actions = {each.claim.id: each for each in plan.actions}
        due: list[Tracked] = []
        with self.broker.db.transaction() as session:
            records.lock(session)
            for key, (read, end) in self._followed.items():
                if read.phase == Phase.RUNNING and key not in actions:
                    continue
                row = session.get(LimitedServer, key)
                if row is None or (row.phase, row.changed_at) != (read.phase, read.changed_at):
                    continue
                if key in actions and (row.needed_at == read.needed_at):
                    self._act(session, row, actions[key], end, now)
                if abs(now - row.seen_at) >= _SEEN_EVERY_S:
                    row.seen_at = now
                if row.phase == Phase.PARKING and row.retry_at <= now and key not in this.busy:
                    due.append(tracked.TrackedServer(self.broker, row, servers[key]))
        return due

    def _follow(
        self,
        session: Session,
        inputs: PlannerInputs,
        servers: Mapping[str, NovaServer],
        activity: Mapping[str, Activity],
    ) -> None:
        now, rules = inputs.now, session.scalars(select(LimitRule)).all()
        rows = {row.id: row for row in session.scalars(select(LimitedServer))}
        reservations = {each.id: each for each in reading.unsettled(session)}
        notice_s = self.broker.conf.gpu_reservations.notice_minutes * 60
        desktops = {row.nova_id for state in inputs.this.pools for row in state.servers}
        for server in servers.values():
            row, since = rows.pop(server.id, None), server.hosted_since(now)
            if server.status == "UNKNOWN":
                continue
            own = [] if server.id in desktops else _covering(rules, inputs, server)
            reserved = reservations.get(row.reservation_id or "") if row else None
            if row and reserved and _has_left(row, reserved, server, since):
                reserved = None
            # One that has been unshelved since the broker shelved it begins a new life.
            is_back = row and row.phase == Phase.PARKING and (since or 0) > row.changed_at
            if since is None or is_back or not (own or reserved):
                if row is not None:
                    self._forget(session, row, server, now)
                continue
            if row is None:
                session.add(row := records.new(server, now))
            if reserved is not None:
                end: End | None = End(reserved.ends_at, limits.RESERVATION, notice_s)
            else:
                row.reservation_id = None
                end = _end_under(own, row, since, activity.get(server.id), now)
            if server.id not in inputs.this.busy:
                self._update(session, row, server, end, now)
            self._followed[server.id] = row, end

    def _update(
        self, session: Session, row: LimitedServer, server: NovaServer, end: End | None, now: float
    ) -> None:
        cause = end.cause if end else None
        is_put_off = end and cause != limits.IDLE and end.at > (row.park_at or 0) + 1
        was_unheard = abs(now - row.seen_at) > _OUTAGE_S
        is_unasked = row.phase == Phase.PARKING and row.asked_at is None and server.task is None
        is_noticed = row.phase == Phase.NOTICED
        if (is_noticed or is_unasked) and (is_put_off or was_unheard or (is_unasked and not end)):
            records.move(row, Phase.RUNNING, now)
        row.name, row.cause = server.name, cause
        row.ends_at = row.park_at or (round(end.at) if end else None)
        if row.phase == Phase.PARKING and row.retry_at <= now:
            failure = machine.failure(tracked.intent_of(row), server, now)
            if failure is not None:
                tracked.fail(self.broker.db, session, row, failure.text)

    def _forget(self, session: Session, row: LimitedServer, server: NovaServer, now: float) -> None:
        if row.phase == Phase.PARKING and server.status == "SHELVED_OFFLOADED":
            text = (
                f"Your server {records.label(row)} has been shelved, because "
                f"{limits.REASONS.get(row.cause or '', 'of a limit')}. Its disk is kept, and "
                "`openstack server unshelve` starts it again where a GPU is free."
            )
            title = f"{row.name} has been shelved"
            outbox.tell(
                session, now, row, "server-shelved", title, text, server=row.id, cause=row.cause
            )
        session.delete(row)

    def _claims(self, inputs: PlannerInputs, servers: Mapping[str, NovaServer]) -> Iterator[Claim]:
        for key, (row, end) in self._followed.items():
            needs, host = inputs.needs_of(servers[key]), inputs.host_of(servers[key])
            footprint = inputs.cloud.footprint(needs) if needs else UNKNOWN
            takes = footprint.on(host) if host else {}
            # The room of one that Nova has refused to shelve is not counted on.
            where = None if row.failures else host
            yield limits.claim_of(
                key, footprint, _STATES[row.phase], end, row.park_at, where, takes
            )

    def _act(
        self, session: Session, row: LimitedServer, action: Action, end: End | None, now: float
    ) -> None:
        db, label = self.broker.db, records.label(row)
        if action.verb is Verb.LET_OFF or end is None:
            records.move(row, Phase.RUNNING, now)
            db.record(session, None, "limit-lifted", label, "its end has been put off")
        elif action.verb is Verb.SHELVE:
            records.move(row, Phase.PARKING, now)
            db.record(session, None, "shelve", label, action.reason.text)
        else:
            records.move(row, Phase.NOTICED, now)
            row.park_at = row.ends_at = end.shelve_at(now)
            db.record(session, None, "warn", label, action.reason.text)
            at, refusal = timestamp(row.park_at), records.why_not_kept(row)
            how = f"If you still need it, run `nova-gpu limit keep {row.id}`."
            how = f"Note that {refusal}." if refusal else how
            text = (
                f"Your server {label} will be shelved at {at}, because {action.reason.text}. Its "
                f"disk is kept, but unsaved work is lost. {how}"
            )
            facts = {"server": row.id, "cause": end.cause, "shelve_at": at}
            outbox.tell(
                session, now, row, "server-warning", f"{row.name} will be shelved", text, **facts
            )


def _has_left(
    row: LimitedServer, reserved: Reservation, server: NovaServer, since: float | None
) -> bool:
    """It has another flavor for good, or was started anew after the end and unseen by us."""
    is_resized = (
        server.flavor.get("original_name") != reserved.flavor and "RESIZE" not in server.status
    )
    is_unseen = row.phase == Phase.RUNNING or (since or 0) - row.seen_at > _OUTAGE_S
    return is_resized or ((since or 0) >= reserved.ends_at and is_unseen)


def _covering(
    rules: Sequence[LimitRule], inputs: PlannerInputs, server: NovaServer
) -> list[LimitRule]:
    if not rules or is_harvest(server.extra_specs) or not server.can_be_shelved:
        return []
    # Its flavor may ask for some other device.
    needs, host = inputs.needs_of(server), inputs.host_of(server)
    if not (needs and host and inputs.cloud.reached(host, needs)):
        return []
    flavor = server.flavor.get("original_name")
    return [
        r for r in rules if r.project_id in (None, server.project_id) and r.flavor in (None, flavor)
    ]


def _end_under(
    rules: Sequence[LimitRule], row: LimitedServer, since: float, use: Activity | None, now: float
) -> End | None:
    allowed = [r.extensions for r in rules if r.max_hours and r.extensions is not None]
    row.extensions_left = max(min(allowed) - row.extensions, 0) if allowed else None
    idle_s = min(use.idle_s, now - max(since, row.needed_at)) if use else None
    return limits.end_under(rules, max(since, row.kept_at), idle_s, now)
