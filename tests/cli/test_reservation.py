import argparse
import time

import pytest

from nova_gpu.cli.reservation import moment


@pytest.fixture(autouse=True)
def in_oslo(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2027-01-31 09:00", "2027-01-31T08:00:00Z"),
        (" 2027-07-01t09:00 ", "2027-07-01T07:00:00Z"),
        ("2027-07-01", "2027-06-30T22:00:00Z"),
        ("2027-10-31T02:30+01:00", "2027-10-31T01:30:00Z"),
        ("2027-01-31T09:00z", "2027-01-31T09:00:00Z"),
    ],
)
def test_a_time_without_a_zone_is_this_machines(typed, meant):
    assert moment(typed) == meant


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("2027-10-31 02:30", "clocks change"),
        ("2027-03-28 02:30", "clocks change"),
        ("1/2/27", "no time"),
    ],
)
def test_a_time_that_could_mean_two_things_is_refused(typed, cause):
    with pytest.raises(argparse.ArgumentTypeError, match=cause):
        moment(typed)
