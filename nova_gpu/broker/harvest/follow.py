"""Bring the records of harvest servers in line with Nova. This changes nothing in the cloud."""

from __future__ import annotations

from typing import Collection, Mapping

from nova_gpu.broker import stuck
from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Harvested, new_id
from nova_gpu.broker.harvest.records import HarvestRecords
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.clients.cloud import is_no_host
from nova_gpu.model.request import is_harvest
from nova_gpu.model.times import seconds_of
from nova_gpu.planner.jobs import DONE_AT_KEY, Phase, Reason

SHELVED = ("SHELVED", "SHELVED_OFFLOADED")

# A call that has shown no effect for this long never arrived.
_ARRIVAL_S = 30
_BOOTS = 3
_CREATION_S = 120
_OUTAGE_S = 120
_FAILED_KEPT_S = 7 * 86400


def newly_shelved(rows: Collection[Harvested], seen: Mapping[str, NovaServer]) -> list[str]:
    """Those of which we must learn who shelved them."""
    settled = (Phase.PARKED, Phase.SHELVED, Phase.RESUMING)
    known = {row.nova_id for row in rows if row.phase in settled}
    return [
        each.id
        for each in seen.values()
        if each.status in SHELVED and is_harvest(each.extra_specs) and each.id not in known
    ]


def run(
    records: HarvestRecords,
    seen: Mapping[str, NovaServer],
    seen_at: float,
    ours: Mapping[str, bool],
    finish_s: float,
) -> list[Harvested]:
    """`ours` says of the newly shelved whether we parked them. Return the rows that are left."""
    rows = records.rows()
    # Anyone can set a tag, but not the user who created a server.
    tagged = {(each.row_id, each.user_id, each.project_id): each for each in seen.values()}
    linked = {row.nova_id for row in rows}
    for row in rows:
        made = tagged.get((row.tag, row.user_id, row.project_id))
        if row.nova_id is None and made and made.id not in linked and row.phase != Phase.FAILED:
            row.nova_id = made.id
            linked.add(made.id)
            records.move(row, Phase.STARTING)
    for each in seen.values():
        if each.id not in linked and is_harvest(each.extra_specs) and not _never_ran(each):
            rows.append(_adopt(records, each))
    for row in rows:
        if row.nova_id is None:
            _unborn(records, row)
        elif row.nova_id in seen and not seen_at < row.changed_at < records.now:
            server = seen[row.nova_id]
            _seen(records, row, server, ours.get(server.id))
            _note_nearly_done(records, row, server, finish_s)
    return [row for row in rows if row not in records.session.deleted]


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
    if row.phase == Phase.STARTING and records.now - row.changed_at >= _CREATION_S:
        records.move(row, Phase.QUEUED, "Nova never got the request")
    elif row.phase == Phase.FAILED and records.now - row.changed_at >= _FAILED_KEPT_S:
        records.session.delete(row)


def _seen(records: HarvestRecords, row: Harvested, server: NovaServer, ours: bool | None) -> None:
    phase = Phase(row.phase)
    if server.status == "UNKNOWN":
        return
    if server.status == "ERROR" and not server.node and (row.batch_id or phase != Phase.STARTING):
        _in_error(records, row, server)
        return
    if _never_ran(server) or not is_harvest(server.extra_specs):
        records.session.delete(row)
        return
    row.name, row.flavor = server.name, server.flavor["original_name"]
    waited_s = records.now - row.changed_at
    if (
        phase is Phase.PARKING
        and server.task in stuck.SHELVING
        and stuck.is_stuck(server, records.now)
    ):
        records.fail(
            row, Phase.RUNNING, Reason("shelve", f"Nova left it in the task {server.task}")
        )
    if server.task is not None or server.status == "BUILD":
        return
    if server.status in SHELVED:
        _shelved(records, row, server, ours)
    elif phase is Phase.PARKING:
        if waited_s >= _ARRIVAL_S:
            records.fail(row, Phase.RUNNING, Reason("shelve", "Nova did not shelve it"))
    elif phase not in (Phase.RUNNING, Phase.NOTICED):
        records.move(row, Phase.RUNNING, "")
        row.since, row.spared_at, row.batch_id = records.now, None, None
        row.failures, row.retry_at, row.was_stopped, row.maybe_off = 0, 0, False, False


def _shelved(
    records: HarvestRecords, row: Harvested, server: NovaServer, ours: bool | None
) -> None:
    phase = Phase(row.phase)
    if phase is Phase.RESUMING:
        # Nova gives a failed unshelve no fault; the server is simply still shelved.
        records.fail(row, Phase.PARKED, Reason("unshelve", "Nova did not unshelve it; will retry"))
    elif ours is None or phase in (Phase.PARKED, Phase.SHELVED):
        return
    elif not ours:
        records.act("leave-shelved", row, Phase.SHELVED, Reason("owner", "its owner shelved it"))
    elif server.status == "SHELVED":
        if phase is not Phase.PARKING:
            records.move(row, Phase.PARKING)
    else:
        # After an outage of ours, the time would be the outage's.
        last_pass = figures.get(records.session, figures.PLANNED_AT) or 0
        if phase is Phase.PARKING and records.now - last_pass < _OUTAGE_S:
            figures.measure(records.session, figures.PARK_S, "", records.now - row.changed_at)
        row.since, row.failures, row.retry_at, row.batch_id = records.now, 0, 0, None
        if row.was_stopped:
            records.act("leave-shelved", row, Phase.SHELVED, Reason("stopped", "it had stopped"))
        else:
            records.move(row, Phase.PARKED)


def _in_error(records: HarvestRecords, row: Harvested, server: NovaServer) -> None:
    booting = row.phase == Phase.STARTING
    row.nova_id, row.boots = None, row.boots + 1
    again = booting and is_no_host(server.fault) and row.boots < _BOOTS
    text = f"its server {server.id} is in ERROR, and is left to you: {server.fault}"
    reason = Reason("boot" if booting else "unshelve", text)
    records.fail(row, Phase.QUEUED if again else Phase.FAILED, reason)


def _note_nearly_done(
    records: HarvestRecords, row: Harvested, server: NovaServer, finish_s: float
) -> None:
    done_at = seconds_of(server.metadata.get(DONE_AT_KEY, ""))
    if row.spared_at is None and done_at is not None and 0 < done_at - records.now <= finish_s:
        row.spared_at = records.now
