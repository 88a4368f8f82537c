"""Weekly lines with a term, and the seats that bookings add."""

import random
from datetime import date, datetime, timezone

import pytest

from nova_gpu.errors import UsageError
from nova_gpu.planner import booked, timetable
from nova_gpu.planner.timetable_notes import lines_without_effect

TERM = "tue 09:00-11:00 2027-01-12..2027-03-23 except 2027-02-15..2027-02-19, 2027-03-02 seats=40"


def at(text):
    return datetime.fromisoformat(f"2027-{text}+00:00").timestamp()


def wanted(lines, when, bookings=()):
    return timetable.of(tuple(lines), timezone.utc, 1, booked.as_text(bookings))(at(when), 0)


def test_a_line_holds_on_its_weekdays_in_term_but_for_its_exceptions():
    days = ("01-05", "01-12", "01-13", "02-16", "02-23", "03-02", "03-23", "03-30")
    assert [day for day in days if wanted([TERM], f"{day}T10:00").seats] == [
        "01-12",
        "02-23",
        "03-23",
    ]


@pytest.mark.parametrize(
    "line",
    [
        "Tue 2027-01-12 ..2027-03-23 9:00-11:00 seats=40 except 2027-02-15..2027-02-19 2027-03-02",
        "tue,09:00-11:00,2027-01-12..2027-03-23,except 2027-02-15..2027-02-19,2027-03-02,seats=40",
    ],
)
def test_other_ways_to_write_it(line):
    assert timetable.parse_entry(line) == timetable.parse_entry(TERM)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tue 2027-01-12 seats=4", "a term is written"),
        ("tue except reading week seats=4", "a term is written"),
        ("tue 2027-03-23..2027-01-12 seats=4", "ends before it starts"),
        ("tue except 2027-02-30 seats=4", "day"),
    ],
)
def test_a_term_that_cannot_be_read(line, cause):
    with pytest.raises(UsageError, match=f"': .*{cause}"):
        timetable.parse_entry(line)


def test_it_stands_beside_weekly_lines_and_gives_way_to_a_holiday():
    lines = [TERM, "mon-fri spares=5", "2027-01-19 spares=0"]
    assert wanted(lines, "01-12T10:00") == timetable.DesktopsWanted(5, 40)
    assert wanted(lines, "01-19T10:00") == timetable.DesktopsWanted(0, 0)
    assert lines_without_effect(lines, 1, date(2026, 9, 1)) == []
    assert "dates are past" in lines_without_effect([TERM], 1, date(2027, 4, 1))[0]


def test_the_most_that_is_wanted_is_that_of_the_fullest_hour():
    chance, monday = random.Random(1), at("01-11T00:00")
    for _ in range(30):
        starts = (monday + 3600 * chance.randrange(60) for _ in range(8))
        own = [(s, s + 3600 * chance.randint(1, 9), chance.randint(1, 30)) for s in starts]
        first, hours = monday + 3600 * chance.randrange(50), chance.randrange(20)
        stated = timetable.of((TERM,), timezone.utc, 1)
        each_hour = [
            stated(now, 0).seats + sum(seats for start, end, seats in own if start <= now < end)
            for now in (first + 3600 * hour for hour in range(hours + 1))
        ]
        both = timetable.of((TERM,), timezone.utc, 1, booked.as_text(own))
        assert both(first, 3600 * hours).seats == max(each_hour)
