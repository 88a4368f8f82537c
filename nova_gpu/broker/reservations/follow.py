"""Bring a reservation's record in line with the cloud, and tell its owner what is new."""

from __future__ import annotations

from typing import Sequence

from sqlalchemy.orm import Session

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.research_tables import Reservation
from nova_gpu.broker.limits import records as limited
from nova_gpu.broker.notices import outbox
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.reservations.reading import Reading
from nova_gpu.model.times import timestamp
from nova_gpu.planner import reservations
from nova_gpu.planner.reservations import Booking, ReservationSettings

START, LENT, LACKING = "start", "lent", "lacking"


def adopt(
    session: Session, rows: Sequence[Reservation], members: dict[str, list[str]], reading: Reading
) -> None:
    """A reservation's servers are the first of its flavor that its project starts during it."""
    now, taken = reading.inputs.now, {each for own in members.values() for each in own}
    taken.update(
        filter(None, (s.nova_id for pool in reading.inputs.this.pools for s in pool.servers))
    )
    hosted_now = {key for key, server in reading.servers.items() if server.hosted_since(now)}
    of_project: dict[str, set[str]] = {}
    alike: dict[tuple[str, str], list[NovaServer]] = {}
    for server in reading.servers.values():
        key = server.project_id, server.flavor.get("original_name", "")
        alike.setdefault(key, []).append(server)
        of_project.setdefault(server.project_id, set()).update({server.id} & hosted_now)
    for row in sorted(rows, key=lambda row: row.ends_at, reverse=True):
        own, servers = members.setdefault(row.id, []), alike.get((row.project_id, row.flavor), [])
        room = row.count - sum(reading.booking(row, own).servers.values())
        hosted = [(at, s) for s in servers if (at := s.hosted_since(now)) and s.id not in taken]
        for since, server in sorted(hosted, key=lambda pair: pair[0]):
            is_new = (
                row.starts_at <= since < (row.given_up_at or row.ends_at)
                and server.id not in row.bystanders
            )
            if is_new and room > 0:
                limited.of_server(session, server, now).reservation_id = row.id
                own.append(server.id)
                taken.add(server.id)
                room -= 1
        # A boot that found no host shows that the owner wants the lent places back.
        failed = (s.updated_at or 0 for s in servers if s.status == "ERROR" and not s.node)
        row.unused_since = max(row.unused_since, min(max(failed, default=0), now))
        # One that is not listed may be in a cell that is down.
        unlisted = set(row.bystanders) - reading.servers.keys()
        row.bystanders = sorted(of_project.get(row.project_id, set()) - taken | unlisted)


def update(
    db: Database,
    session: Session,
    row: Reservation,
    booking: Booking,
    server_ids: Sequence[str],
    settings: ReservationSettings,
    reading: Reading,
) -> None:
    now = reading.inputs.now
    if row.given_up_at and not server_ids:
        row.ends_at = min(row.ends_at, now)
    row.unused_since = reservations.unused_since(booking, row.used, row.ready, settings, now)
    row.places, row.used = dict(booking.places), sum(booking.servers.values())
    is_on, is_over = row.starts_at <= now < row.ends_at, row.ends_at <= now
    row.lacking = 0 if is_over else booking.lacking
    is_ready = row.ready == sum(booking.unused.values())
    is_lent = now - max(row.unused_since, row.starts_at) >= settings.lend_after_s

    def tell(kind: str, title: str, text: str) -> None:
        title, kind = f"Reservation {row.name} {title}", f"reservation-{kind}"
        outbox.tell(session, now, row, kind, title, text, reservation=row.id)
        db.record(session, None, kind, f"{row.name[:200]} ({row.id})", text)

    def becomes(news: str, is_so: bool = True) -> bool:
        has_changed = (news in row.told) != is_so
        row.told = sorted({*row.told, news} if is_so else {*row.told} - {news})
        return has_changed

    size = f"{row.count} of {row.flavor}"
    if is_on and becomes(START):
        until = f"until {timestamp(row.ends_at)}, when they are shelved"
        tell(START, "has begun", f"You can boot {size} {until}. {row.ready} can start at once.")
    if not is_over and becomes(LACKING, row.lacking > 0):
        if row.lacking:
            cause = "A card or a host may be out of service. The broker goes on looking."
            tell(
                LACKING, "lacks GPUs", f"There is no room for {row.lacking} of your {size}. {cause}"
            )
        else:
            tell("whole", "has its GPUs again", f"There is room again for your {size}.")
    if is_on and is_lent and not is_ready and becomes(LENT):
        how = f"To have them back, run `nova-gpu reservation set --recall {row.id}`."
        tell(LENT, "is lent out", f"Its unused GPUs are lent to batch work. {how}")
    elif is_on and is_ready and not is_lent and becomes(LENT, False):
        tell("ready", "has its GPUs back", f"You can boot {row.ready} of {row.flavor} now.")
    for server_id in (each for each in server_ids if each in reading.sick):
        if becomes(f"sick {server_id}"):
            name = reading.servers[server_id].name
            how = "Shelve and unshelve it, or boot another, to get a sound one."
            tell("sick", "has a sick GPU", f"The GPU of {name} is out of service. {how}")
    if is_over and not server_ids:
        row.is_settled = True
        tell("end", "has ended", "Its servers, if it had any, are shelved, with their disks kept.")
