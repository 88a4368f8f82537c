from datetime import date, datetime, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nova_gpu.planner import timetable
from nova_gpu.planner.timetable_notes import lines_without_effect

TODAY = date(2027, 3, 1)
WEEK = "mon-fri 08:00-18:00 spares=5"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fri 12:00-18:00 spares=0", "the larger wins"),
        ("tue 09:00-11:00 seats=4", "the larger wins"),
        (WEEK.upper(), "the larger wins"),
        ("sat seats=2", "the pool's own 2"),
        ("2026-03-22..2026-03-29 spares=0", "is the year right"),
        ("9999-12-31 spares=2", "the pool's own 2"),
    ],
)
def test_a_line_without_effect_is_named(line, cause):
    (note,) = lines_without_effect([WEEK, line], 2, TODAY)
    assert repr(line) in note and cause in note


def test_lines_that_each_change_something():
    lines = [WEEK, "tue 09:00-11:00 seats=40", "fri 17:00-02:00 spares=0", "2027-04-05 seats=0"]
    assert lines_without_effect(lines, 2, TODAY) == []


LINES = st.builds(
    "{} {} {}={}".format,
    st.sampled_from(["mon", "mon-tue", "daily", "2027-03-09", "2027-03-08..2027-03-10"]),
    st.sampled_from(["", "06:00-12:00", "06:00-18:00", "18:00-06:00"]),
    st.sampled_from(["spares", "seats"]),
    st.integers(0, 3),
)


@settings(max_examples=40, derandomize=True)
@given(st.lists(LINES, max_size=4, unique=True))
def test_the_lines_that_are_named_can_all_go(lines):
    notes = " ".join(lines_without_effect(lines, 1, TODAY))
    start = datetime(2027, 3, 2, tzinfo=timezone.utc).timestamp()

    def levels(some):
        wanted = timetable.of(tuple(some), timezone.utc, 1)
        found = (wanted(start + quarter * 6 * 3600, 0) for quarter in range(4 * 21))
        return [(each.spares, each.spares_beside(0)) for each in found]

    assert levels([line for line in lines if repr(line) not in notes]) == levels(lines)
