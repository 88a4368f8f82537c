"""Which servers' use can be read, and for how long they have been idle."""

import pytest

from nova_gpu.model import reading as q
from nova_gpu.model.card import Card, Mode, Vgpu
from nova_gpu.model.health import CardStatus, Server, Standing
from nova_gpu.model.reading import Reading, Slice
from nova_gpu.telemetry.activity import ActivityTracker, Load, loads
from nova_gpu.telemetry.monitor import Report

IDLE, BUSY = {q.UTILIZATION: 0}, {q.UTILIZATION: 0.8}


def shared(**vgpus):
    """A card of these servers. One whose values are None has no reading."""
    servers = tuple(map(Server, vgpus))
    read = tuple(Slice(s, values, server=s) for s, values in vgpus.items() if values is not None)
    made = tuple(Vgpu("p", "1", guest=f"guest-{each}") for each in vgpus)
    card = Card("1", "10de", "1eb8", "T4", Mode.MDEV, vgpus=made)
    standing = Standing(servers=servers)
    return CardStatus(
        "node", Reading("1", IDLE, vgpus=read), card, standing=standing, servers=servers
    )


def whole(server=None, guest=None, assigned=True, **facts):
    card = Card("2", "10de", "20b5", "A100", Mode.PASSTHROUGH, guest=guest)
    tracked = (Server(server),) if server else None
    facts.update(standing=Standing(servers=tracked), servers=tracked or (), passthrough=True)
    return CardStatus("node", Reading("2", assigned=assigned), card, **facts)


@pytest.mark.parametrize(
    ("values", "load"),
    [
        ({q.UTILIZATION: 0.01}, Load(0.01, True)),
        ({q.UTILIZATION: 0.02}, Load(0.02, False)),
        ({**IDLE, q.ENCODER: 0.01}, Load(0.01, False)),
        ({q.UTILIZATION: 0.1, q.DECODER: 0.5}, Load(0.5, False)),
    ],
)
def test_a_gpu_is_as_busy_as_its_busiest_engine(values, load):
    assert loads([shared(a=values)]) == {"a": load}


def test_one_busy_gpu_keeps_a_server_from_being_idle():
    assert loads([shared(a=IDLE), shared(a=BUSY)]) == {"a": Load(0.4, False)}


@pytest.mark.parametrize(
    ("other", "readable"),
    [
        (shared(a=None), "b"),
        (shared(a={q.MEMORY_USED: 1}), "b"),
        (whole("a"), "b"),
        (whole("c"), "ab"),
        (whole(assigned=False), "ab"),
        (whole(guest="guest-c"), "ab"),
        (whole(guest="guest-a"), ""),
        (whole(), ""),
        (whole(assigned=None), ""),
        (whole(assigned=False, missing=True), ""),
    ],
)
def test_a_server_that_may_have_an_unreadable_gpu_is_left_out(other, readable):
    assert sorted(loads([shared(a=IDLE, b=IDLE), other])) == list(readable)


def after(*readings):
    tracker = ActivityTracker(longest_gap_s=120)
    for at, values in readings:
        cards = (shared(a=values, not_novas=IDLE),)
        tracker.observe(Report("node", cards, taken_at=at, projects={"a": "p"}))
    servers = tracker.of_host("node").servers
    assert "not_novas" not in servers
    return servers.get("a")


@pytest.mark.parametrize(
    ("readings", "idle_s"),
    [
        ([(0, IDLE), (30, IDLE), (60, IDLE)], 60),
        ([(0, IDLE), (30, IDLE), (60, BUSY), (90, IDLE), (120, IDLE)], 30),
        ([(0, IDLE), (30, IDLE), (60, None), (90, IDLE), (120, IDLE)], 60),
        ([(0, IDLE), (30, IDLE), (90, None), (151, IDLE)], 0),
        ([(0, IDLE), (30, IDLE), (3600, IDLE)], 0),
        ([(100, IDLE), (130, IDLE), (50, IDLE)], 0),
    ],
)
def test_only_the_time_between_idle_readings_in_a_row_is_idle(readings, idle_s):
    assert after(*readings).idle_s == idle_s


def test_a_server_is_absent_as_soon_as_its_reading_is():
    assert after((0, IDLE), (30, IDLE), (60, None)) is None


def test_the_busy_part_is_that_of_the_last_five_minutes():
    readings = [(at, BUSY if at < 450 else IDLE) for at in range(0, 600, 30)]
    assert after(*readings).busy_ratio == pytest.approx(0.4)
