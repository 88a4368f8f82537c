"""The lines of a pool's timetable that have no effect."""

from __future__ import annotations

from datetime import date, datetime, time, timezone
from typing import Iterator, Sequence

from nova_gpu.planner.timetable import TimetableLine, most_wanted, parse_entry, spans_between

_DAY_S, _WEEK_DAYS = 86400, 7


def lines_without_effect(lines: Sequence[str], spares: int, today: date) -> list[str]:
    """Return a note on each line that could go. Of two that say the same, the first stays."""
    kept, notes = dict(enumerate(map(parse_entry, lines))), []
    for index, entry in reversed(list(kept.items())):
        others = [other for key, other in kept.items() if key != index]
        if (dates := entry.dates or entry.term) and dates[1] < today:
            cause = "its dates are past; is the year right?"
        elif _matters(entry, others, spares, today):
            continue
        elif _matters(entry, [], spares, today):
            cause = "other lines ask for as many at all its hours, and the larger wins"
        else:
            cause = f"it asks for no more than the pool's own {spares} spare(s)"
        del kept[index]
        notes.append(f"Timetable line {lines[index]!r} has no effect: {cause}")
    return notes[::-1]


def _matters(entry: TimetableLine, others: list[TimetableLine], spares: int, today: date) -> bool:
    if not (entry.dates or entry.term):
        # A weekly line outlasts the dated ones.
        others = [other for other in others if not other.dates]
    for day in _days(entry, others, today):
        midnight = datetime.combine(day, time(), timezone.utc).timestamp()
        for own in spans_between([entry], timezone.utc, midnight, midnight + _DAY_S - 1):
            start, end, _ = own
            rest = list(spans_between(others, timezone.utc, start, end))
            for moment in {start, *(t for span in rest for t in span[:2] if start < t < end)}:
                both = (most_wanted(spans, spares, moment, 0) for spans in (rest, [own, *rest]))
                if len({(each.spares, each.spares_beside(0)) for each in both}) > 1:
                    return True
    return False


def _days(entry: TimetableLine, others: Sequence[TimetableLine], today: date) -> Iterator[date]:
    """Yield a week of the line's days from its start, and from each change in the other lines."""
    # Around the last days of the calendar, a span's end could not be counted.
    latest = date.max.toordinal() - _WEEK_DAYS
    first, last = (day.toordinal() for day in entry.dates or entry.term or (today, date.max))
    first = max(first, today.toordinal())
    limits = [p for each in (entry, *others) for p in (each.dates, each.term, *each.skipped) if p]
    changes = {day.toordinal() for period in limits for day in period}
    starts = {first, *(day for day in changes if first <= day <= last)}
    days = {start + ahead for start in starts for ahead in range(_WEEK_DAYS + 1)}
    return (date.fromordinal(day) for day in sorted(days) if day <= min(last, latest))
