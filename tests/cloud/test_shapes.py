"""A card follows demand, and its change outlasts kills. The tests are one story."""

import time
from pathlib import Path

import pytest

from nova_gpu.clients.cloud import connect
from nova_gpu.model.cloud import State
from nova_gpu.placement.snapshot import SnapshotReader
from tests.cloud import cards, plugin, servers, services, stack
from tests.cloud.services import run, until

CARD, OTHER = cards.ADDRESSES
CHANGER = "nova-gpu-changer"


def facts():
    (host,) = SnapshotReader(connect("admin").placement).read().hosts.values()
    return host.cards[CARD]


def until_it_is(shape):
    def has_changed():
        card = facts()
        assert not (card.change and card.change.reason), card.change
        return (card.state, card.shape) == (State.OK, shape)

    until(f"the card to be {shape}", has_changed, every_s=5)


def emulator_of(server):
    name = getattr(servers.nova().servers.get(server.id), "OS-EXT-SRV-ATTR:instance_name")
    return Path(f"/run/libvirt/qemu/{name}.pid").read_text()


@pytest.fixture(scope="module", autouse=True)
def _shapes():
    plugin.write_layout({**plugin.PROFILES, CARD: ["4Q", "8Q"]})
    run("nova-gpu", "layout", "render", "--role", "compute", "--write")
    plugin.start_unit(CHANGER)
    until_it_is("4Q")
    plugin.sync_flavors()
    yield
    services.stop(CHANGER)
    plugin.change_profile(CARD, plugin.PROFILES[CARD])
    plugin.sync_flavors("--prune")


@pytest.fixture(scope="module")
def is_undisturbed(_shapes):
    """Says whether a guest on the other card still runs in the process that it began in."""
    server = servers.boot("neighbour", "vgpu.t4-16q")
    assert servers.said(server.id, "vgpu") == cards.type_id("16Q")
    process = emulator_of(server)
    return lambda: (servers.status(server.id), emulator_of(server)) == ("ACTIVE", process)


def test_a_card_changes_by_itself_for_a_waiting_server(is_undisturbed, figures):
    began = time.monotonic()
    order = ("--image", stack.IMAGE, "--flavor", "vgpu.t4-8q", "waiting")
    plugin.command("queue", "submit", *order, user="alice")
    until_it_is("8Q")
    figures.append(f"from `queue submit` to a changed card: {time.monotonic() - began:.0f} s")

    nova = servers.nova("alice")
    (server,) = until("its boot", lambda: nova.servers.list(search_opts={"name": "waiting"}))
    assert servers.said(server.id, "vgpu") == cards.type_id("8Q")
    assert is_undisturbed()
    servers.delete(server)


def test_it_changes_back_for_a_class(create_pool, is_undisturbed):
    assert facts().shape == "8Q"
    begins = time.time() + 600
    day, start, end = (
        time.strftime(form, time.gmtime(moment))
        for form, moment in (("%F", begins), ("%H:%M", begins), ("%H:%M", begins + 3600))
    )
    line = f"{day} {start}-{end}{'+1' if end < start else ''} seats=1"
    create_pool("class", "vgpu.t4-4q", "--maximum", "1", "--spares", "0", "--timetable", line)
    until_it_is("4Q")

    (seat,) = until("the seat", lambda: plugin.pool_servers())
    assert servers.said(seat.id, "vgpu") == cards.type_id("4Q")
    assert time.time() < begins
    assert is_undisturbed()
    plugin.command("pool", "delete", "class")
    until("the seat to go", lambda: not plugin.pool_servers())


def test_a_change_outlasts_kills_of_the_changer_and_of_nova_compute(is_undisturbed):
    log = services.log_file(CHANGER)

    def until_it_says(words):
        offset = log.stat().st_size
        until(words, lambda: words.encode() in log.read_bytes()[offset:], every_s=0.01)

    plugin.command("card", "change", "cloud", CARD, "--shape", "8Q")
    for step in ("Stopping nova-compute", f"Changing {CARD}", "Starting nova-compute"):
        until_it_says(step)
        services.kill(CHANGER)
        assert facts().state is State.CHANGING
        plugin.start_unit(CHANGER)
    until("nova-compute", lambda: services.is_running("nova-compute"), every_s=0.1)
    services.kill("nova-compute")
    until_it_is("8Q")
    time.sleep(plugin.SCHEDULER_LAG_S)

    server = servers.boot("afterwards", "vgpu.t4-8q")
    assert servers.said(server.id, "vgpu") == cards.type_id("8Q")
    assert is_undisturbed()
    assert plugin.rows("doctor") == []
    plugin.command("card", "change", "cloud", CARD, "--follow-demand")
    servers.delete(server)
