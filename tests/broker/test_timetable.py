from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from zoneinfo import ZoneInfo

from nova_gpu.errors import UsageError
from nova_gpu.planner.pool_rules import PoolCounts, spares_wanted
from nova_gpu.planner.pool_spec import PoolSpec
from nova_gpu.planner.timetable import DesktopsWanted, TimetableLine, lines_in, of, parse_entry

OSLO = ZoneInfo("Europe/Oslo")
LINES = [
    "Mon-Fri 8:00 \u2013 18:00 spares = 5",
    "tuesday 09:00-11:00 seats=40",
    "sat, sun 22:00-02:00 spares=0",
    "2027-04-05..2027-04-09 spares=0",
    "2027-04-07 12:00-13:00 spares=3 seats=9",
]


@pytest.mark.parametrize(
    ("moment", "expected"),
    [
        ("2027-03-23 07:44", DesktopsWanted(1, 0)),
        ("2027-03-23 07:45", DesktopsWanted(5, 0)),
        ("2027-03-23 08:45", DesktopsWanted(5, 40)),
        ("2027-03-23 11:00", DesktopsWanted(5, 0)),
        ("2027-03-30 08:45", DesktopsWanted(5, 40)),  # The clocks have changed.
        ("2027-03-22 01:00", DesktopsWanted(0, 0)),  # Sunday's line runs past midnight.
        ("2027-04-06 09:30", DesktopsWanted(0, 0)),
        ("2027-04-07 12:30", DesktopsWanted(3, 9)),
    ],
)
def test_demand_a_quarter_of_an_hour_ahead(moment, expected):
    now = datetime.fromisoformat(moment).replace(tzinfo=OSLO).timestamp()
    assert of(tuple(LINES), OSLO, 1)(now, 900) == expected


@pytest.mark.parametrize(
    ("hour", "seats"), [("10:34", 5), ("11:30", 2), ("18:30", 1), ("20:00", 0)]
)
def test_a_dated_line_replaces_the_weekly_ones_only_during_its_hours(hour, seats):
    lines = ["sun 10:00-12:00 seats=5", "2027-03-21 18:00-19:00 seats=1"]
    now = datetime.fromisoformat(f"2027-03-21 {hour}").replace(tzinfo=OSLO).timestamp()
    assert of((*lines, "2027-03-21 11:00-12:00 seats=2"), OSLO, 0)(now, 0).seats == seats


@pytest.mark.parametrize(
    ("hours", "length"), [("9:00-5:00+1", 20), ("18:00-8:00", 14), ("8:00-0:00", 16)]
)
def test_a_line_runs_past_midnight_where_that_is_plainly_meant(hours, length):
    entry = parse_entry(f"tue {hours} seats=1")
    assert entry.end_minute - entry.start_minute == length * 60


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tue 09:00-11:00", "expected `mon-fri"),
        ("Spring term", "a title or a comment must start with #"),
        ("tue seat=4", "'seat' is neither"),
        ("12/01/2027 seats=4", "year-month-day"),
        ("tue 9am-5pm seats=4", "with colons"),
        ("tue 09.00-11.00 seats=4", "with colons"),
        ("tue 09:00-11:00 seats=1,000", "expected"),
        ("tux spares=1", "not a day of the week"),
        ("tue 09:00-25:00 seats=1", "not a time of day"),
        ("tue 09:00-09:00 seats=1", "hours are empty"),
        ("2027-02-30 seats=1", "day"),
        ("tue 9:00-5:00 seats=1", "use the 24-hour clock"),
        ("tue 12:30-1:30 seats=1", "use the 24-hour clock"),
        ("tue seats=4 seats=9", "gives seats twice"),
        ("2027-02-03..2027-02-01 seats=1", "ends before it starts"),
    ],
)
def test_a_bad_line_is_quoted(line, message):
    with pytest.raises(UsageError, match=f"timetable line '{line}': .*{message}"):
        parse_entry(line)


@given(st.sampled_from(LINES), st.integers(0, 30), st.text("0129:-,. =a", max_size=2))
def test_any_typo_gives_an_entry_or_a_usage_error(line, at, typed):
    try:
        assert isinstance(parse_entry(line[:at] + typed + line[at + 1 :]), TimetableLine)
    except UsageError as error:
        assert "timetable line" in str(error)


small = st.integers(0, 9)


@given(
    small,
    st.builds(DesktopsWanted, small, small),
    st.builds(PoolCounts, small, small, small, small),
)
def test_spares_never_crowd_out_a_user_and_always_cover_the_queue(maximum, wanted, counts):
    spares = spares_wanted(PoolSpec("p", "p", "f", "i", "n", maximum), wanted, counts)
    room = max(maximum - counts.in_use - counts.waking, 0)
    assert min(counts.queued, room) <= spares <= room


@pytest.mark.parametrize("between", [",", ", ", ";", "\t", " | "])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_whole_file_from_a_spreadsheet(between, end):
    rows = [("Tue,Thu", "09:00-11:00", "Seats=40"), ("", "", ""), ("2027-03-22", "", "spares=0")]
    text = end.join(["\ufeff# Spring term", *map(between.join, rows), ""])
    clean = ["tue,thu 09:00-11:00 seats=40", "2027-03-22 spares=0"]
    assert list(map(parse_entry, lines_in([text]))) == list(map(parse_entry, clean))
