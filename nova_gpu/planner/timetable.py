"""A pool's timetable: lines such as `tue 09:00-11:00 seats=40` and `2027-01-01 spares=0`."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Callable, Iterable, Iterator, Sequence, Tuple

from nova_gpu.errors import UsageError

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DATE = r"\d{4}-\d\d-\d\d"
_LINE = re.compile(
    rf"(?:(?P<first>{_DATE})(?: ?\.\. ?(?P<last>{_DATE}))?|(?P<days>[a-z]+(?:[,-][a-z]+)*))"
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
    """It has either weekdays or dates. An end past midnight runs into the next day."""

    weekdays: frozenset[int]
    dates: tuple[date, date] | None
    start_minute: int
    end_minute: int
    spares: int | None
    seats: int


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
    match = _LINE.fullmatch(text)
    try:
        if not match:
            raise ValueError(
                f"{_fault_in(text)}expected `mon-fri 08:00-18:00 spares=5` or `2027-01-12 seats=40`"
            )
        counts = _counts(match["counts"])
        start, end = _hours(match["start"] or "0:00", match["end"] or "24:00", match["next_day"])
        return TimetableLine(
            weekdays=frozenset(_weekdays(match["days"])) if match["days"] else frozenset(),
            dates=_dates(match["first"], match["last"]) if match["first"] else None,
            start_minute=start,
            end_minute=end,
            spares=counts.get("spares"),
            seats=counts.get("seats", 0),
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
    if re.search(r"\d ?[ap]\.?m| \d\d?([.h]\d*)?-| \d{4}-\d{4}", text):
        return "hours are written with colons, on the 24-hour clock; "
    return ""


@functools.lru_cache(maxsize=1024)
def of(
    lines: tuple[str, ...], zone: tzinfo, spares: int
) -> Callable[[float, float], DesktopsWanted]:
    """Return a function from a time and some seconds to the most that is wanted in between.

    `spares` holds outside any line.
    """
    entries = [parse_entry(line) for line in lines]

    @functools.lru_cache(maxsize=8)
    def spans(first_day: int, last_day: int) -> list[_Span]:
        return list(spans_between(entries, zone, first_day * _DAY_S, (last_day + 1) * _DAY_S))

    def wanted(now: float, ahead_s: float) -> DesktopsWanted:
        nearby = spans(int(now // _DAY_S), int((now + ahead_s) // _DAY_S))
        touched = [span for span in nearby if span[0] <= now + ahead_s and now < span[1]]
        return most_wanted(touched, spares, now, ahead_s) if touched else DesktopsWanted(spares)

    return wanted


def most_wanted(spans: Sequence[_Span], spares: int, now: float, ahead_s: float) -> DesktopsWanted:
    """Return the most that these spans want from `now` until `ahead_s` later."""
    edges = [edge for start, end, _ in spans for edge in (start, end)]
    most_spares = most_seats = 0
    for moment in (now, *(edge for edge in edges if now < edge <= now + ahead_s)):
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
        dated = [e for e in entries if e.dates and e.dates[0] <= day <= e.dates[1]]
        midnight = datetime.combine(day, time(), zone)
        for entry in dated + [e for e in entries if day.weekday() in e.weekdays]:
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


def _weekdays(text: str) -> Iterator[int]:
    for part in text.split(","):
        first, _, last = ("mon-sun" if part == "daily" else part).partition("-")
        start = _weekday(first)
        yield from ((start + n) % 7 for n in range((_weekday(last or first) - start) % 7 + 1))


def _weekday(word: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(word) >= 3 and name.startswith(word):
            return number
    raise ValueError(f"{word!r} is not a day of the week")


def _dates(first: str, last: str | None) -> tuple[date, date]:
    dates = date.fromisoformat(first), date.fromisoformat(last or first)
    if dates[0] > dates[1]:
        raise ValueError("it ends before it starts")
    return dates
