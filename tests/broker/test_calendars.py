"""Calendar files. The samples are written in the manner of each program's exports."""

import itertools
from datetime import date, datetime
from pathlib import Path

import pytest
from dateutil import rrule
from zoneinfo import ZoneInfo

from nova_gpu.broker.classes import ics_events, ics_file
from nova_gpu.broker.classes.ics_file import BadCalendar
from tests.broker.fakes import MONDAY

SAMPLES = Path(__file__).with_name("calendars")
OSLO = ZoneInfo("Europe/Oslo")
NINE = "DTSTART:20270323T090000 DTEND:20270323T110000"
# The clocks go forward on 28 March. Two Tuesdays are left out, and one has moved.
TERM = [
    "03-09 09:00+0100 to 03-09 11:00",
    "03-23 09:00+0100 to 03-23 11:00",
    "03-30 09:00+0200 to 03-30 11:00",
    "04-07 14:00+0200 to 04-07 16:00",
    "04-20 09:00+0200 to 04-20 11:00",
]


def sample(name):
    return (SAMPLES / f"{name}.ics").read_bytes().replace(b"\n", b"\r\n")


def calendar(*events, head=""):
    """Each event is its lines with spaces between them. An underscore stands for a space."""
    lines = ["BEGIN:VCALENDAR", *head.split()]
    for event in events:
        usual = [line for line in ("UID:one", "SUMMARY:CAD") if line[:4] not in event]
        lines += ["BEGIN:VEVENT", *usual, *event.split(), "END:VEVENT"]
    return "\r\n".join([*lines, "END:VCALENDAR", ""]).replace("_", " ").encode()


def classes(data, **options):
    found = ics_events.read(data, OSLO, 3, MONDAY, **options)
    return sorted(each for own in found.events.values() for each in own)


def times(data, **options):
    return [
        f"{datetime.fromtimestamp(each.start, OSLO):%m-%d %H:%M%z} to "
        f"{datetime.fromtimestamp(each.end, OSLO):%m-%d %H:%M}"
        for each in classes(data, **options)
    ]


def starts(data, **options):
    return [each[:11] for each in times(data, **options)]


@pytest.mark.parametrize("program", ["outlook", "google", "apple"])
def test_an_export_keeps_its_local_times_and_exceptions_as_the_clocks_change(program):
    assert times(sample(program)) == TERM
    assert {each[2:] for each in classes(sample(program))} == {("Modelling, part 1", 3)}


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\r\n", b"\n"),
        lambda data: data.replace(b"\r\n", b"\r\r\n"),
        lambda data: data.replace(b"BEGIN:VEVENT", b"begin:vevent "),
        lambda data: data + data,
        lambda data: data.replace(b"TZID:W. Europe", b"TZID:Unused"),
        lambda data: data.replace(b"W. Europe Standard Time", b"Oslo, Rome").replace(b'"', b""),
        lambda data: data.replace(b"ID:20270406T070000Z", b"ID:20270406T000000"),
    ],
)
def test_other_ways_to_save_it_read_the_same(saved):
    assert times(saved(sample("outlook"))) == TERM


def test_a_zone_of_one_file_says_nothing_about_the_next():
    own = sample("outlook").replace(b"W. Europe Standard Time", b"Customized Time Zone")
    east = own.replace(b":+0200", b":+0300").replace(b":+0100", b":+0200")
    assert (starts(own)[0], starts(east)[0]) == ("03-09 09:00", "03-09 08:00")


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (f"{NINE} RRULE:FREQ=WEEKLY;UNTIL=20270330", ["03-23 09:00", "03-30 09:00"]),
        (f"{NINE} RRULE:FREQ=WEEKLY;UNTIL=20270330T070000Z", ["03-23 09:00", "03-30 09:00"]),
        (f"{NINE} RRULE:FREQ=WEEKLY;UNTIL=20270330T065959Z", ["03-23 09:00"]),
        (f"{NINE} RRULE:FREQ=WEEKLY;INTERVAL=2;COUNT=2", ["03-23 09:00", "04-06 09:00"]),
        (f"{NINE} RRULE:FREQ=WEEKLY;BYDAY=TH;COUNT=2", ["03-23 09:00", "03-25 09:00"]),
        (f"{NINE} RRULE:FREQ=MONTHLY;BYDAY=TU;BYSETPOS=4;COUNT=2", ["03-23 09:00", "04-27 09:00"]),
        (f"{NINE} RRULE:FREQ=WEEKLY;COUNT=2 EXDATE:20270330T070000Z", ["03-23 09:00"]),
        (f"{NINE} RRULE:FREQ=WEEKLY;COUNT=2 EXDATE;VALUE=DATE:20270323", ["03-30 09:00"]),
        (f"{NINE} RDATE:20270401T130000,20270323T090000", ["03-23 09:00", "04-01 13:00"]),
        (f"{NINE} RDATE;VALUE=DATE:20270401", ["03-23 09:00", "04-01 09:00"]),
        (f"{NINE} STATUS:CANCELLED", []),
        ("DTSTART:20261229T090000 DURATION:PT1H RRULE:FREQ=WEEKLY;COUNT=2", ["01-05 09:00"]),
        (
            "DTSTART:20270323T080000Z DURATION:PT1H RRULE:FREQ=WEEKLY;COUNT=2",
            ["03-23 09:00", "03-30 10:00"],
        ),
        (
            "DTSTART;TZID=America/New_York:20270309T090000 DURATION:PT1H RRULE:FREQ=WEEKLY;COUNT=2",
            ["03-09 15:00", "03-16 14:00"],
        ),
        (
            "DTSTART;TZID=/example.org/1/Europe/London:20270330T090000 DURATION:PT1H",
            ["03-30 10:00"],
        ),
    ],
)
def test_rules_dates_and_zones(event, expected):
    assert starts(calendar(event).replace(b"New York", b"New_York")) == expected


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ("DTSTART;VALUE=DATE:20270328", "03-28 00:00+0100 to 03-29 00:00"),
        ("DTSTART:20270327 DTEND:20270330", "03-27 00:00+0100 to 03-30 00:00"),
        ("DTSTART:20270327T120000 DURATION:P1D", "03-27 12:00+0100 to 03-28 12:00"),
        ("DTSTART:20270327T120000 DURATION:PT24H", "03-27 12:00+0100 to 03-28 13:00"),
        (f"{NINE} RDATE;VALUE=PERIOD:20270401T130000/PT30M", "04-01 13:00+0200 to 04-01 13:30"),
    ],
)
def test_lengths(event, expected):
    assert times(calendar(event))[-1] == expected


def test_a_time_without_a_zone_is_in_the_calendars_own():
    assert starts(calendar(NINE, head="X-WR-TIMEZONE:Europe/London")) == ["03-23 10:00"]


def test_one_class_of_a_series_can_be_cancelled():
    gone = "RECURRENCE-ID:20270323T090000 STATUS:CANCELLED"
    assert starts(calendar(f"{NINE} RRULE:FREQ=WEEKLY;COUNT=2", gone)) == ["03-30 09:00"]


def test_a_later_version_wins_and_equal_ones_are_separate_classes():
    other = "DTSTART:20270324T090000 DURATION:PT1H"
    assert starts(calendar(f"{other} SEQUENCE:2", NINE)) == ["03-24 09:00"]
    assert starts(calendar(other, NINE)) == ["03-23 09:00", "03-24 09:00"]


def test_an_event_can_state_its_seats_and_a_fold_can_split_a_letter():
    data = calendar(f"{NINE} SUMMARY:Øving\\n<b> DESCRIPTION:Room_4\\nSeats:_12")
    (found,) = classes(data.replace(b"\xc3", b"\xc3\r\n "))
    assert found[2:] == ("Øving <b>", 12)


def test_what_is_left_out_is_named():
    (note,) = ics_events.read(sample("google"), OSLO, 3, MONDAY).notes
    assert "'Reading week' of 2027-03-15" in note and "marked as free" in note


def test_a_last_day_ends_a_rule_without_end():
    endless = calendar(f"{NINE} RRULE:FREQ=WEEKLY")
    assert starts(endless, until=date(2027, 3, 30)) == ["03-23 09:00", "03-30 09:00"]


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (f"{NINE} RRULE:FREQ=SECONDLY;COUNT=999999999", "more often than once a day"),
        (f"{NINE} RRULE:FREQ=DAILY;BYHOUR=1,2;COUNT=9", "more often than once a day"),
        (f"{NINE} RRULE:FREQ=WEEKLY", "without end"),
        (f"{NINE} RRULE:FREQ=DAILY;COUNT=999999999", "731 days ahead"),
        (f"{NINE} RRULE:FREQ=MONTHLY;BYMONTH=2;BYMONTHDAY=30;COUNT=2", "never come"),
        (f"{NINE} RRULE:FREQ=WEEKLY;INTERVAL=0;COUNT=2", "cannot be read"),
        (f"{NINE} RRULE:FREQ=WEEKLY;BYDAY=XX;COUNT=2", "cannot be read"),
        (f"{NINE} EXDATE:23/03/2027", "'23/03/2027' is no date"),
        (f"{NINE} EXDATE;20270323", "cannot be read"),
        (f"{NINE} EXRULE:FREQ=DAILY", "EXRULE"),
        ("DTSTART:20270230T090000", "is no date"),
        ("DTSTART:00010101T000000 DURATION:PT1H", "the year 1"),
        (f"{NINE} EXDATE:99990323T090000", "the year 9999"),
        pytest.param(
            NINE + " RRULE:FREQ=DAILY;COUNT=1" * 2600, "over 50000 dates", id="many-rules"
        ),
        ("DTEND:20270323T090000", "one DTSTART"),
        ("DTSTART:20270323T090000 DTEND:20270323T080000", "ends before it starts"),
        ("DTSTART:20270323T090000 DURATION:2h", "duration"),
        ("DTSTART;TZID=../../etc/passwd:20270323T090000", "time zone .* is unknown"),
    ],
)
def test_an_event_that_cannot_be_read_is_named(event, cause):
    with pytest.raises(BadCalendar, match=f"the event 'Drawing'.*{cause}"):
        classes(calendar(NINE, f"UID:two SUMMARY:Drawing {event}"))


DAILY = "DTSTART:20270105T090000 DURATION:PT1H RRULE:FREQ=DAILY;COUNT=700"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no BEGIN:VCALENDAR"),
        (b"PK\x03\x04", "zip archive"),
        (calendar(), "no events"),
        (calendar(NINE).decode().encode("utf-16"), "not UTF-8"),
        (calendar(NINE)[:-30], "cut short in the event 'CAD'"),
        (calendar(NINE, NINE).replace(b"END:VEVENT\r\n", b"", 1), "'CAD'.* has no END:VEVENT"),
        (b"BEGIN:A\nBEGIN:B\n" * 50, "has no END"),
        (b" " * (2**20 + 1), "over 1 MiB"),
        (calendar(*(f"UID:{n} {DAILY}" for n in range(3))), "over 2000 classes"),
        (sample("outlook").replace(b"YEARLY", b"SECONDLY"), "time zone.*more often"),
        (sample("outlook").replace(b"YEARLY;BYDAY=-1SU", b"DAILY"), "time zone.*once a year"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_gets_its_cause(data, cause):
    with pytest.raises(BadCalendar, match=cause):
        classes(data)


@pytest.mark.parametrize("rule", ["WEEKLY;INTERVAL=3;BYDAY=SU,TU", "MONTHLY;BYDAY=-1FR", "YEARLY"])
def test_the_shortened_search_finds_the_days_that_dateutil_does(rule):
    start = datetime(2028, 2, 29, 9)
    found = ics_file.rule_times(ics_file.rule_parts(f"FREQ={rule}"), start)
    expected = rrule.rrulestr(f"FREQ={rule};COUNT=30", dtstart=start)
    assert list(itertools.islice(found, 30)) == list(expected)
