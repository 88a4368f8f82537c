"""A pool's timetable: lines such as `tue 09:00-11:00 seats=40` and `2027-01-01 spares=0`.

A weekly line can have a term: `tue 09:00-11:00 2027-01-12..2027-03-23 except 2027-02-16 seats=40`.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Callable, Iterable, Iterator, Sequence, Tuple

from nova_gpu.errors import UsageError
from nova_gpu.planner import booked

MOST_LINES = 1000
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DATE = r"\d{4}-\d\d-\d\d"
_PERIOD = rf"{_DATE}(?: ?\.\. ?{_DATE})?"
_TERM = re.compile(rf" (?P<term>{_DATE} ?\.\. ?{_DATE})", re.ASCII)
_EXCEPT = re.compile(rf",? except(?P<periods>(?: {_PERIOD})+)", re.ASCII)
_LINE = re.compile(
    rf"(?:(?P<dates>{_PERIOD})|(?P<days>[a-z]+(?:[,-][a-z]+)*))"
    r"(?: (?P<start>\d\d?:\d\d)-(?P<end>\d\d?:\d\d)(?P<next_day> ?\+1)?)?"
    r"(?P<counts>(?: (?:spares|seats)=\d{1,6}){1,2})",
    re.ASCII,
)
# What stands between the cells of a spreadsheet's row. A comma also stands between weekdays.
_BETWEEN_FIELDS = re.compile(r"[;|]|,(?=[\s,]*(?:\d|spares|seats|$))")
_DAY_MINUTES, _DAY_S = 24 * 60, 86400
# Only a time from here on shows that its writer uses the 24-hour clock.
_ONE_PM = 13 * 60


@dataclass(frozen=True)
class DesktopsWanted:
    """`spares` wait beside the desktops in use; `seats` counts both."""

    spares: int = 0
    seats: int = 0

    def spares_beside(self, in_use: int) -> int:
        return max(self.spares, self.seats - in_use)


@dataclass(frozen=True)
class TimetableLine:
    """It has either weekdays or dates. An end past midnight runs into the next day.

    Weekdays may hold only during a `term`. It is left out on the `skipped` dates.
    """

    weekdays: frozenset[int]
    dates: tuple[date, date] | None
    start_minute: int
    end_minute: int
    spares: int | None
    seats: int
    term: tuple[date, date] | None = None
    skipped: tuple[tuple[date, date], ...] = ()

    def holds_on(self, day: date) -> bool:
        first, last = self.dates or self.term or (day, day)
        if not first <= day <= last or not (self.dates or day.weekday() in self.weekdays):
            return False
        return not any(since <= day <= until for since, until in self.skipped)


# A line on one day, with its start and its end.
_Span = Tuple[float, float, TimetableLine]


def lines_in(texts: Iterable[str]) -> list[str]:
    """Return the lines of these texts, each of which may be a whole file, less any # comments."""
    lines = (line for text in texts for line in text.lstrip("\ufeff").splitlines())
    bare = (line.partition("#")[0].strip() for line in lines)
    return [line for line in bare if _BETWEEN_FIELDS.sub("", line).strip()]


@functools.lru_cache(maxsize=4096)
def parse_entry(line: str) -> TimetableLine:
    words = _BETWEEN_FIELDS.sub(" ", line.lower().replace('"', "").replace("\u2013", "-")).split()
    text = re.sub(" ?([,=-]) ?", r"\1", " ".join(words))
    text = text.replace(",except", " except")
    skipped, text = _EXCEPT.search(text), _EXCEPT.sub("", text, 1)
    term = _TERM.search(text) if text[:1].isalpha() else None
    match = _LINE.fullmatch(_TERM.sub("", text, 1) if term else text)
    try:
        if not match:
            raise ValueError(
                f"{_fault_in(text)}expected `mon-fri 08:00-18:00 spares=5` or `2027-01-12 seats=40`"
            )
        counts = _counts(match["counts"])
        start, end = _hours(match["start"] or "0:00", match["end"] or "24:00", match["next_day"])
        return TimetableLine(
            weekdays=frozenset(weekdays(match["days"])) if match["days"] else frozenset(),
            dates=periods(match["dates"])[0] if match["dates"] else None,
            start_minute=start,
            end_minute=end,
            spares=counts.get("spares"),
            seats=counts.get("seats", 0),
            term=periods(term["term"])[0] if term else None,
            skipped=periods(skipped["periods"]) if skipped else (),
        )
    except ValueError as error:
        raise UsageError(f"timetable line {line!r}: {error}") from None


def _fault_in(text: str) -> str:
    """Return the likely reason why a line is none of a timetable's, to begin a message."""
    if "=" not in text:
        return "it has no spares= or seats=, and a title or a comment must start with #; "
    if unknown := set(re.findall(r"(\w+)=", text)) - {"spares", "seats"}:
        return f"{min(unknown)!r} is neither spares nor seats; "
    if re.match(r"\d+[./-]\d", text) and not re.match(_DATE, text):
        return "a date is written year-month-day; "
    if re.search(rf"except|^[a-z].* {_DATE}", text):
        return "a term is written `tue 09:00-11:00 2027-01-12..2027-03-23 except 2027-02-16`; "
    if re.search(r"\d ?[ap]\.?m| \d\d?([.h]\d*)?-| \d{4}-\d{4}", text):
        return "hours are written with colons, on the 24-hour clock; "
    return ""


@functools.lru_cache(maxsize=1024)
def of(
    lines: tuple[str, ...], zone: tzinfo, spares: int, bookings: str = ""
) -> Callable[[float, float], DesktopsWanted]:
    """Return a function from a time and some seconds to the most that is wanted in between.

    `spares` holds outside any line. The seats of `bookings` come on top of the lines'.
    """
    entries = [parse_entry(line) for line in lines]

    @functools.lru_cache(maxsize=8)
    def spans(first_day: int, last_day: int) -> list[_Span]:
        return list(spans_between(entries, zone, first_day * _DAY_S, (last_day + 1) * _DAY_S))

    def wanted(now: float, ahead_s: float) -> DesktopsWanted:
        nearby = spans(int(now // _DAY_S), int((now + ahead_s) // _DAY_S))
        touched = [span for span in nearby if span[0] <= now + ahead_s and now < span[1]]
        return most_wanted(touched, spares, now, ahead_s) if touched else DesktopsWanted(spares)

    def with_bookings(now: float, ahead_s: float) -> DesktopsWanted:
        stated = wanted(now, ahead_s)
        most = stated.seats
        for first, last, seats in added.between(now, now + ahead_s):
            if seats + stated.seats > most:
                most = max(most, seats + (stated.seats and wanted(first, last - first).seats))
        return DesktopsWanted(stated.spares, most)

    added = booked.from_text(bookings)
    return with_bookings if bookings else wanted


def edges(
    lines: Sequence[str], zone: tzinfo, bookings: str, since: float, until: float
) -> set[float]:
    """Return the times in between at which what is wanted may change."""
    spans = spans_between(list(map(parse_entry, lines)), zone, since, until) if lines else ()
    found = {edge for start, end, _ in spans for edge in (start, end)}
    found.update(first for first, _, _ in booked.from_text(bookings).between(since, until))
    return {edge for edge in found if since < edge < until}


def steps(
    lines: tuple[str, ...], zone: tzinfo, spares: int, since: float, until: float
) -> Iterator[tuple[float, float, DesktopsWanted]]:
    """Yield each stretch of this time in which the lines want something other than `spares`."""
    wanted_at, start = of(lines, zone, spares), since
    for end in (*sorted(edges(lines, zone, "", since, until)), until):
        wanted = wanted_at(start, 0)
        if end == until or wanted_at(end, 0) != wanted:
            if wanted != DesktopsWanted(spares):
                yield start, end, wanted
            start = end


def most_wanted(spans: Sequence[_Span], spares: int, now: float, ahead_s: float) -> DesktopsWanted:
    """Return the most that these spans want from `now` until `ahead_s` later."""
    ends = [edge for start, end, _ in spans for edge in (start, end)]
    most_spares = most_seats = 0
    for moment in (now, *(edge for edge in ends if now < edge <= now + ahead_s)):
        entries = [entry for start, end, entry in spans if start <= moment < end]
        # A dated line takes the place of the weekly ones during its own hours.
        entries = [entry for entry in entries if entry.dates] or entries
        stated = [entry.spares for entry in entries if entry.spares is not None]
        most_spares = max(most_spares, max(stated, default=spares))
        most_seats = max([most_seats, *(entry.seats for entry in entries)])
    return DesktopsWanted(most_spares, most_seats)


def check_fits(lines: Sequence[str], most: int, limit: str) -> None:
    """Refuse a line that asks for more than `most` desktops. `limit` says what sets that number."""
    for line in lines:
        entry = parse_entry(line)
        wanted = max(entry.seats, entry.spares or 0)
        if wanted > most:
            raise UsageError(f"timetable line {line!r} asks for {wanted} desktops, but {limit}")


def spans_between(
    entries: Sequence[TimetableLine], zone: tzinfo, since: float, until: float
) -> Iterator[_Span]:
    """Yield each line on each of its days that touches this time."""
    day = datetime.fromtimestamp(since, zone).date() - timedelta(days=1)
    while day <= datetime.fromtimestamp(until, zone).date():
        midnight = datetime.combine(day, time(), zone)
        for entry in (each for each in entries if each.holds_on(day)):
            # This adds wall-clock time, so nine o'clock stays nine when the clocks change.
            start = (midnight + timedelta(minutes=entry.start_minute)).timestamp()
            end = (midnight + timedelta(minutes=entry.end_minute)).timestamp()
            if start <= until and since < end:
                yield start, end, entry
        day += timedelta(days=1)


def _counts(text: str) -> dict[str, int]:
    found = re.findall(r"(\w+)=(\d+)", text)
    counts = {name: int(number) for name, number in found}
    if len(counts) < len(found):
        raise ValueError(f"it gives {found[0][0]} twice")
    return counts


def _hours(first: str, last: str, next_day: str | None) -> tuple[int, int]:
    start, end = _minute(first), _minute(last)
    if start in (end, _DAY_MINUTES):
        raise ValueError("its hours are empty")
    if next_day and end > start:
        raise ValueError("it lasts more than a day; give each day a line")
    if 0 < end < start < _ONE_PM and not next_day:
        raise ValueError(
            f"it ends before it starts; use the 24-hour clock, or write {last}+1 for the next day"
        )
    return start, end if end > start else end + _DAY_MINUTES


def _minute(text: str) -> int:
    hours, minutes = map(int, text.split(":"))
    if minutes > 59 or hours * 60 + minutes > _DAY_MINUTES:
        raise ValueError(f"{text} is not a time of day")
    return hours * 60 + minutes


def weekdays(text: str) -> Iterator[int]:
    """Yield the days in such as `mon-wed,fri`, with Monday as 0."""
    for part in text.split(","):
        first, _, last = ("mon-sun" if part == "daily" else part).partition("-")
        start = _weekday(first)
        yield from ((start + n) % 7 for n in range((_weekday(last or first) - start) % 7 + 1))


def _weekday(word: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(word) >= 3 and name.startswith(word):
            return number
    raise ValueError(f"{word!r} is not a day of the week")


def periods(text: str) -> tuple[tuple[date, date], ...]:
    """Return the first and last day of each in such as `2027-02-15..2027-02-19 2027-03-02`."""
    found = []
    for word in re.sub(r"\s*\.\.\s*", "..", text).replace(",", " ").split():
        if not re.fullmatch(_PERIOD, word, re.ASCII):
            raise ValueError(f"{word!r} is neither 2027-03-02 nor 2027-02-15..2027-02-19")
        found.append((date.fromisoformat(word[:10]), date.fromisoformat(word[-10:])))
        if found[-1][0] > found[-1][1]:
            raise ValueError("it ends before it starts")
    return tuple(found)
