"""Bring a pool's bookings into line with a calendar file."""

from __future__ import annotations

import hashlib
from collections import Counter
from datetime import date, datetime, timedelta
from typing import Callable, NamedTuple

from nova_gpu.broker.classes import repeats
from nova_gpu.broker.classes.catalog import Diary, occurrence
from nova_gpu.broker.classes.ics_events import Timetable
from nova_gpu.broker.classes.repeats import Occurrence
from nova_gpu.broker.db.booking_tables import Booking
from nova_gpu.broker.db.tables import new_id
from nova_gpu.broker.reservations.survey import Survey

CHANGES = ADDED, CHANGED, UNCHANGED, CANCELLED = "added", "changed", "unchanged", "cancelled"


class Imported(NamedTuple):
    changes: list[tuple[str, Booking]]
    notes: list[str]


def run(
    own: Diary, survey: Survey, found: Timetable, replace: bool, until: date | None
) -> Imported:
    """With `replace`, the file stands in for all earlier imports. Days after `until` stay."""
    events = {hashlib.sha256(uid.encode()).hexdigest(): c for uid, c in found.events.items()}
    wanted = sorted((each, series) for series, classes in events.items() for each in classes)
    last = repeats.midnight(until + timedelta(days=1), own.zone) if until else float("inf")
    rows = [row for row in own.coming() if row.starts_at < last]

    def day(at: float) -> date:
        return datetime.fromtimestamp(at, own.zone).date()

    # Some timetable systems give their events new UIDs in every export.
    pairs = _Pairs(rows, wanted)
    pairs.join(lambda each, series: (series, each.start))
    pairs.join(lambda each, series: each[:3])
    pairs.join(lambda each, series: (series, day(each.start)))
    # A name alone proves nothing: Outlook calls everyone's calendar "Calendar".
    known = [*pairs.joined, *(row for row in own.rows if row.series in events)]
    sources = {row.source for row in known if found.name and row.calendar == found.name}
    source = min(filter(None, sources), default=None) or new_id()
    changes, kept = [], 0
    for row, (each, series) in pairs.joined.items():
        changes.append((UNCHANGED if occurrence(row) == each else CHANGED, row))
        if occurrence(row) != each:
            own.change(row, each)
        row.series, row.calendar = series, found.name
    changes += [(ADDED, own.add(each, series, found.name)) for each, series in pairs.wanted]
    for _, row in changes:
        row.source = source
    for row in (row for row in pairs.rows if row.calendar is not None):
        if replace or row.series in events or row.source in sources:
            own.rows.remove(row)
            changes.append((CANCELLED, row))
        else:
            kept += 1
    counts = Counter(change for change, _ in changes)
    reason = ", ".join(f"{counts[change]} {change}" for change in CHANGES)
    own.save(survey, "import-bookings", found.name or "a calendar", reason)
    notes = found.notes[:20] + ([] if wanted else ["The file has no class that is still to come."])
    if len(found.notes) > 20:
        notes.append(f"Left out {len(found.notes) - 20} more events.")
    if kept:
        notes.append(f"Kept {kept} booking(s) from other files. To cancel them, use replace.")
    return Imported(sorted(changes, key=lambda change: change[1].starts_at), notes)


class _Pairs:
    """Stored bookings `joined` with the classes that they stand for, and the rest of both."""

    def __init__(self, rows: list[Booking], wanted: list[tuple[Occurrence, str]]) -> None:
        self.rows, self.wanted = rows, wanted
        self.joined: dict[Booking, tuple[Occurrence, str]] = {}

    def join(self, key: Callable[[Occurrence, str | None], object]) -> None:
        by_key: dict[object, list[Booking]] = {}
        for row in self.rows:
            by_key.setdefault(key(occurrence(row), row.series), []).append(row)
        rest = []
        for each in self.wanted:
            if alike := by_key.get(key(*each)):
                self.joined[alike.pop(0)] = each
            else:
                rest.append(each)
        self.rows, self.wanted = [row for row in self.rows if row not in self.joined], rest
