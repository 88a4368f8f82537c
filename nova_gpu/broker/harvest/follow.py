"""Bring the records of harvest servers in line with Nova. This changes nothing in the cloud."""

from __future__ import annotations

from typing import Collection, Mapping

from sqlalchemy import select

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Harvested, new_id
from nova_gpu.broker.executor import machine, stuck
from nova_gpu.broker.executor.machine import Cause, Failure
from nova_gpu.broker.harvest import tracked
from nova_gpu.broker.harvest.records import HarvestRecords
from nova_gpu.broker.notices import outbox
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.clients.cloud import is_over_quota
from nova_gpu.model.request import is_harvest
from nova_gpu.model.times import seconds_of
from nova_gpu.planner.claims import Reason
from nova_gpu.planner.jobs import DONE_AT_KEY, Phase
from nova_gpu.planner.pool_rules import LONGEST_RETRY_S

SHELVED = ("SHELVED", "SHELVED_OFFLOADED")

_BOOTS = 3
_NO_HOST = "Nova found no host for it"
_NO_QUOTA = "its project is over a quota"
# For how long the broker tries to delete the server that such a boot leaves.
_DELETE_S = 900
_OUTAGE_S = 120
_FAILED_KEPT_S = 7 * 86400


def newly_shelved(phases: Mapping[str, str], seen: Mapping[str, NovaServer]) -> list[str]:
    """Return the servers of which we must learn who shelved them. `phases` are by Nova's ID."""
    settled = (Phase.PARKED, Phase.SHELVED, Phase.RESUMING)
    return [
        each.id
        for each in seen.values()
        if each.status in SHELVED
        and is_harvest(each.extra_specs)
        and phases.get(each.id) not in settled
    ]


def run(
    records: HarvestRecords,
    seen: Mapping[str, NovaServer],
    seen_at: float,
    busy: Collection[str],
    ours: Mapping[str, bool],
    finish_s: float,
) -> list[Harvested]:
    """Follow all but the `busy` rows, and return those that are left.

    `ours` says of the newly shelved whether we parked them.
    """
    rows = records.rows()
    # Anyone can set a tag, but not the user who created a server.
    tagged = {(each.row_id, each.user_id, each.project_id): each for each in seen.values()}
    linked = {row.nova_id for row in rows}
    for row in rows:
        made = tagged.get((row.tag, row.user_id, row.project_id))
        is_unborn = row.nova_id is None and row.phase != Phase.FAILED
        if is_unborn and made and made.id not in linked and made.status != "DELETED":
            row.nova_id = made.id
            linked.add(made.id)
            records.move(row, Phase.STARTING)
    for each in seen.values():
        if each.id not in linked and is_harvest(each.extra_specs) and not _never_ran(each):
            rows.append(_adopt(records, each))
    for row in (row for row in rows if row.id not in busy):
        row.retry_at = min(row.retry_at, records.now + LONGEST_RETRY_S)  # The clock was set back.
        if row.nova_id is None:
            _unborn(records, row)
        elif row.nova_id in seen and not seen_at < row.changed_at < records.now:
            server = seen[row.nova_id]
            _seen(records, row, server, ours.get(server.id))
            _note_nearly_done(records, row, server, finish_s)
    deleted = set(records.session.deleted)
    return [row for row in rows if row not in deleted]


def is_nearly_done(row: Harvested, server: NovaServer, finish_s: float, now: float) -> bool:
    done_at = seconds_of(server.metadata.get(DONE_AT_KEY, ""))
    if done_at is None or row.spared_at is None:
        return False
    return now < min(done_at, row.spared_at + finish_s)


def _never_ran(server: NovaServer) -> bool:
    return server.status == "DELETED" or (server.status == "ERROR" and not server.node)


def _adopt(records: HarvestRecords, server: NovaServer) -> Harvested:
    row = Harvested(
        id=new_id(),
        nova_id=server.id,
        user_id=server.user_id,
        project_id=server.project_id,
        name="",
        flavor="",
        since=records.now,
        failures=0,
        retry_at=0,
        boots=0,
        was_stopped=False,
        maybe_off=False,
    )
    records.move(row, Phase.STARTING, "")
    records.session.add(row)
    return row


def _unborn(records: HarvestRecords, row: Harvested) -> None:
    if failure := machine.failure(tracked.intent_of(row, None, records.now), None, records.now):
        records.move(row, Phase.QUEUED, failure.text)
    elif row.phase == Phase.FAILED and records.now - row.changed_at >= _FAILED_KEPT_S:
        records.session.delete(row)


def _seen(records: HarvestRecords, row: Harvested, server: NovaServer, ours: bool | None) -> None:
    phase, now = Phase(row.phase), records.now
    if server.status == "UNKNOWN":
        return
    if tracked.found_no_room(row, server):
        # Cinder's quota is met only after Nova has accepted the server.
        text = f"{_NO_QUOTA}: {server.fault}" if is_over_quota(server.fault) else _NO_HOST
        if now - row.changed_at < _DELETE_S:
            row.reason = text
        else:
            _boot_failed(records, row, f"{text}, and its server {server.id} is left to you")
        return
    is_cleared = server.status == "DELETED" and phase is Phase.STARTING
    if is_cleared and row.reason.startswith((_NO_HOST, _NO_QUOTA)):
        _boot_failed(records, row, row.reason)
        return
    if server.status == "ERROR" and not server.node and (row.batch_id or phase != Phase.STARTING):
        text = f"its server {server.id} is in ERROR, and is left to you: {server.fault}"
        row.nova_id, row.boots = None, row.boots + 1
        code = "boot" if phase is Phase.STARTING else "unshelve"
        records.fail(row, Phase.FAILED, Reason(code, text))
        return
    if row.in_line and not _never_ran(server):
        if server.status != "BUILD":
            _leave_line(records, row, server)
        return
    if _never_ran(server) or not is_harvest(server.extra_specs):
        records.session.delete(row)
        return
    row.name, row.flavor = server.name, server.flavor["original_name"]
    failure = machine.failure(tracked.intent_of(row, server, now), server, now)
    if failure is not None and _failed(records, row, server, failure):
        return
    if server.task is not None or server.status == "BUILD":
        return
    if server.status in SHELVED:
        _shelved(records, row, server, ours)
    elif phase not in (Phase.RUNNING, Phase.NOTICED, Phase.PARKING):
        records.move(row, Phase.RUNNING, "")
        row.since, row.spared_at, row.batch_id = records.now, None, None
        row.failures, row.retry_at, row.was_stopped, row.maybe_off = 0, 0, False, False


def _leave_line(records: HarvestRecords, row: Harvested, server: NovaServer) -> None:
    text = (
        f"Your server {row.name} ({server.id}) has left the waiting line, and is {server.status}."
    )
    title = f"Your turn has come: {row.name}"
    outbox.tell(records.session, records.now, row, "turn", title, text, server=server.id)
    records.session.delete(row)
    # Nova takes its project's boots again.
    others = select(Harvested).filter_by(in_line=True, project_id=row.project_id, phase="queued")
    for other in records.session.scalars(others):
        other.failures, other.retry_at = 0, 0


def _failed(records: HarvestRecords, row: Harvested, server: NovaServer, failure: Failure) -> bool:
    """Record the failure if it is one of the broker's own steps, and return whether it is."""
    phase, is_stuck = Phase(row.phase), failure.cause is Cause.STUCK
    if phase is Phase.PARKING and (not is_stuck or server.task in stuck.SHELVING):
        records.fail(row, Phase.RUNNING, Reason("shelve", failure.text))
    elif phase is Phase.RESUMING and failure.cause is Cause.NO_EFFECT:
        records.fail(row, Phase.PARKED, Reason("unshelve", failure.text))
    elif is_stuck and phase in (Phase.STARTING, Phase.RESUMING) and row.reason != failure.text:
        row.reason, code = failure.text, "boot" if phase is Phase.STARTING else "unshelve"
        records.record("harvest-failed", row.label, Reason(code, failure.text))
    else:
        return False
    return True


def _shelved(
    records: HarvestRecords, row: Harvested, server: NovaServer, ours: bool | None
) -> None:
    phase = Phase(row.phase)
    if phase is Phase.RESUMING and row.asked_at is not None:
        records.move(row, Phase.PARKED)
    elif ours is None or phase in (Phase.PARKED, Phase.SHELVED, Phase.RESUMING):
        return
    elif not ours:
        records.act("leave-shelved", row, Phase.SHELVED, tracked.OWNERS_SHELVE)
    elif server.status == "SHELVED":
        if phase is not Phase.PARKING:
            records.move(row, Phase.PARKING)
    else:
        # After an outage of ours, the time would be the outage's.
        last_pass = figures.get(records.session, figures.PLANNED_AT) or 0
        if phase is Phase.PARKING and records.now - last_pass < _OUTAGE_S:
            took_s = records.now - row.changed_at
            figures.measure(records.session, figures.PARK_S, "", took_s)
            row.park_s = took_s if took_s > 0 else row.park_s
        row.since, row.failures, row.retry_at, row.batch_id = records.now, 0, 0, None
        if row.was_stopped:
            records.act("leave-shelved", row, Phase.SHELVED, Reason("stopped", "it had stopped"))
        else:
            records.move(row, Phase.PARKED)


def _boot_failed(records: HarvestRecords, row: Harvested, text: str) -> None:
    row.nova_id, row.boots = None, row.boots + 1
    row.boots_over_quota += text.startswith(_NO_QUOTA)
    may_retry = row.boots - row.boots_over_quota < _BOOTS
    records.fail(row, Phase.QUEUED if may_retry else Phase.FAILED, Reason("boot", text))


def _note_nearly_done(
    records: HarvestRecords, row: Harvested, server: NovaServer, finish_s: float
) -> None:
    done_at = seconds_of(server.metadata.get(DONE_AT_KEY, ""))
    if row.spared_at is None and done_at is not None and 0 < done_at - records.now <= finish_s:
        row.spared_at = records.now
