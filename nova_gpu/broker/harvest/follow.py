"""Bring the records of harvest servers in line with Nova. This changes nothing in the cloud."""

from __future__ import annotations

from typing import Collection, Mapping

from nova_gpu.broker import stuck
from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Harvested, new_id
from nova_gpu.broker.harvest.book import Book
from nova_gpu.broker.openstack.nova import Sighting
from nova_gpu.compute.cloud import is_no_host
from nova_gpu.model.harvest import DONE_AT_KEY, Phase, Reason
from nova_gpu.model.request import is_harvest
from nova_gpu.model.times import seconds_of

SHELVED = ("SHELVED", "SHELVED_OFFLOADED")

# A call that has shown no effect for this long never arrived.
_ARRIVAL_S = 30
_BOOTS = 3
_CREATION_S = 120
_OUTAGE_S = 120
_FAILED_KEPT_S = 7 * 86400


def newly_shelved(rows: Collection[Harvested], seen: Mapping[str, Sighting]) -> list[str]:
    """Those of which we must learn who shelved them."""
    settled = (Phase.PARKED, Phase.SHELVED, Phase.RESUMING)
    known = {row.nova_id for row in rows if row.phase in settled}
    return [
        each.id
        for each in seen.values()
        if each.status in SHELVED and is_harvest(each.extra_specs) and each.id not in known
    ]


def run(
    book: Book,
    seen: Mapping[str, Sighting],
    seen_at: float,
    ours: Mapping[str, bool],
    finish_s: float,
) -> list[Harvested]:
    """`ours` says of the newly shelved whether we parked them. Return the rows that are left."""
    rows = book.rows()
    # Anyone can set a tag, but not the user who created a server.
    tagged = {(each.row_id, each.user_id, each.project_id): each for each in seen.values()}
    linked = {row.nova_id for row in rows}
    for row in rows:
        made = tagged.get((row.tag, row.user_id, row.project_id))
        if row.nova_id is None and made and made.id not in linked and row.phase != Phase.FAILED:
            row.nova_id = made.id
            linked.add(made.id)
            book.move(row, Phase.STARTING)
    for each in seen.values():
        if each.id not in linked and is_harvest(each.extra_specs) and not _never_ran(each):
            rows.append(_adopt(book, each))
    for row in rows:
        if row.nova_id is None:
            _unborn(book, row)
        elif row.nova_id in seen and not seen_at < row.changed_at < book.now:
            server = seen[row.nova_id]
            _seen(book, row, server, ours.get(server.id))
            _note_nearly_done(book, row, server, finish_s)
    return [row for row in rows if row not in book.session.deleted]


def is_nearly_done(row: Harvested, server: Sighting, finish_s: float, now: float) -> bool:
    done_at = seconds_of(server.metadata.get(DONE_AT_KEY, ""))
    if done_at is None or row.spared_at is None:
        return False
    return now < min(done_at, row.spared_at + finish_s)


def _never_ran(server: Sighting) -> bool:
    return server.status == "DELETED" or (server.status == "ERROR" and not server.node)


def _adopt(book: Book, server: Sighting) -> Harvested:
    row = Harvested(
        id=new_id(),
        nova_id=server.id,
        user_id=server.user_id,
        project_id=server.project_id,
        name="",
        flavor="",
        since=book.now,
        failures=0,
        retry_at=0,
        boots=0,
        was_stopped=False,
        maybe_off=False,
    )
    book.move(row, Phase.STARTING, "")
    book.session.add(row)
    return row


def _unborn(book: Book, row: Harvested) -> None:
    if row.phase == Phase.STARTING and book.now - row.changed_at >= _CREATION_S:
        book.move(row, Phase.QUEUED, "Nova never got the request")
    elif row.phase == Phase.FAILED and book.now - row.changed_at >= _FAILED_KEPT_S:
        book.session.delete(row)


def _seen(book: Book, row: Harvested, server: Sighting, ours: bool | None) -> None:
    phase = Phase(row.phase)
    if server.status == "UNKNOWN":
        return
    if server.status == "ERROR" and not server.node and (row.batch_id or phase != Phase.STARTING):
        _in_error(book, row, server)
        return
    if _never_ran(server) or not is_harvest(server.extra_specs):
        book.session.delete(row)
        return
    row.name, row.flavor = server.name, server.flavor["original_name"]
    waited_s = book.now - row.changed_at
    if (
        phase is Phase.PARKING
        and server.task in stuck.SHELVING
        and stuck.is_stuck(server, book.now)
    ):
        book.fail(row, Phase.RUNNING, Reason("shelve", f"Nova left it in the task {server.task}"))
    if server.task is not None or server.status == "BUILD":
        return
    if server.status in SHELVED:
        _shelved(book, row, server, ours)
    elif phase is Phase.PARKING:
        if waited_s >= _ARRIVAL_S:
            book.fail(row, Phase.RUNNING, Reason("shelve", "Nova did not shelve it"))
    elif phase not in (Phase.RUNNING, Phase.NOTICED):
        book.move(row, Phase.RUNNING, "")
        row.since, row.spared_at, row.batch_id = book.now, None, None
        row.failures, row.retry_at, row.was_stopped, row.maybe_off = 0, 0, False, False


def _shelved(book: Book, row: Harvested, server: Sighting, ours: bool | None) -> None:
    phase = Phase(row.phase)
    if phase is Phase.RESUMING:
        # Nova gives a failed unshelve no fault; the server is simply still shelved.
        book.fail(row, Phase.PARKED, Reason("unshelve", "Nova did not unshelve it; will retry"))
    elif ours is None or phase in (Phase.PARKED, Phase.SHELVED):
        return
    elif not ours:
        book.act("leave-shelved", row, Phase.SHELVED, Reason("owner", "its owner shelved it"))
    elif server.status == "SHELVED":
        if phase is not Phase.PARKING:
            book.move(row, Phase.PARKING)
    else:
        # After an outage of ours, the time would be the outage's.
        last_pass = figures.get(book.session, figures.PLANNED_AT) or 0
        if phase is Phase.PARKING and book.now - last_pass < _OUTAGE_S:
            figures.measure(book.session, figures.PARK_S, "", book.now - row.changed_at)
        row.since, row.failures, row.retry_at, row.batch_id = book.now, 0, 0, None
        if row.was_stopped:
            book.act("leave-shelved", row, Phase.SHELVED, Reason("stopped", "it had stopped"))
        else:
            book.move(row, Phase.PARKED)


def _in_error(book: Book, row: Harvested, server: Sighting) -> None:
    booting = row.phase == Phase.STARTING
    row.nova_id, row.boots = None, row.boots + 1
    again = booting and is_no_host(server.fault) and row.boots < _BOOTS
    text = f"its server {server.id} is in ERROR, and is left to you: {server.fault}"
    reason = Reason("boot" if booting else "unshelve", text)
    book.fail(row, Phase.QUEUED if again else Phase.FAILED, reason)


def _note_nearly_done(book: Book, row: Harvested, server: Sighting, finish_s: float) -> None:
    done_at = seconds_of(server.metadata.get(DONE_AT_KEY, ""))
    if row.spared_at is None and done_at is not None and 0 < done_at - book.now <= finish_s:
        row.spared_at = book.now
