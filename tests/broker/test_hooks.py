"""The hand-over hook, from the API to the real service in a guest."""

import contextlib

import pytest

from nova_gpu.broker.pools import hooks
from nova_gpu.display import hook
from tests.broker.fakes import ADMIN, POOL, student
from tests.broker.gateway_rig import RELAYED
from tests.broker.hook_rig import Guests
from tests.display.hook_rig import HOOK


class Killed(BaseException):
    pass


@pytest.fixture
def world(new_world, tmp_path):
    return new_world(tmp_path, network=RELAYED, hook_timeout=600)


@pytest.fixture
def guests(world, monkeypatch):
    with contextlib.ExitStack() as stack:
        yield Guests(world, stack, monkeypatch)


def open_pool(guests, seats=1, **settings):
    """Return the guests of its spares, in the order that they are handed out."""
    world = guests.world
    world.open_pool(0, **{"handover_hook": HOOK, "spares": seats, "maximum": seats, **settings})
    guests.run_until(lambda: [each.stage for each in world.spares()] == ["ready"] * seats)
    return [guests.of(each.nova_id) for each in world.spares()]


def seen(world, number=1):
    desktop = world.desktop(number)
    return desktop["state"], desktop["hook"]


def reaches(guests, *wanted, number=1):
    guests.run_until(lambda: seen(guests.world, number) == wanted)


def test_a_user_waits_for_their_own_hook_and_for_no_other(world, guests):
    for spare in open_pool(guests, 2):
        spare.hold_hook()
    for number in (1, 2):
        world.request(number)
    slow, quick = (guests.of(world.lease(number).server.nova_id) for number in (1, 2))
    quick.let_hook_end()
    reaches(guests, "ready", "done", number=2)
    assert seen(world) == ("starting", "running")
    assert world.act(1, "connections", 409)["error"]["code"] == "not-ready"
    slow.let_hook_end()
    reaches(guests, "ready", "done")
    assert world.act(1, "connections", 201)["connection"]["ticket"]
    assert (slow.runs, quick.runs) == (["u1"], ["u2"])


def test_a_failure_is_told_and_logged_and_its_user_alone_chooses(world, guests):
    (guest,) = open_pool(guests)
    guest.fail_hook()
    desktop_id = world.request(1)
    reaches(guests, "broken", "failed")
    world.run()
    assert world.reasons("hook-failed") == [
        "student1 is not let in, as it ended with status 32: the file server is <b>down"
    ]
    world.act(1, "connections", 409)
    for other in (student(2), ADMIN):
        world.call(other, "POST", f"/desktops/{desktop_id}/hook", 404, json={"choice": "skip"})
    world.act(1, "hook", choice="retry")
    reaches(guests, "broken", "failed")
    world.act(1, "hook", choice="skip")
    reaches(guests, "ready", "skipped")
    assert world.act(1, "connections", 201) and len(guest.runs) == 2
    assert world.act(1, "hook", 409, choice="retry")["error"]["code"] == "no-choice"
    guest.fail_hook(False)
    world.act(1, "restart")
    reaches(guests, "ready", "done")


def test_a_failed_desktop_that_nobody_comes_back_to_sleeps_and_wakes_with_its_hook(world, guests):
    (guest,) = open_pool(guests, kind="personal")
    world.change_pool(spares=0)
    guest.fail_hook()
    world.request(1)
    reaches(guests, "broken", "failed")
    world.sleep_idle()
    assert seen(world) == ("shelved", "waiting")
    guest.fail_hook(False)
    world.act(1, "start")
    reaches(guests, "ready", "done")
    assert guest.runs == ["u1", "u1"]


@pytest.mark.parametrize("is_evacuated", [False, True])
def test_a_boot_that_nova_does_not_show_lets_nobody_in_untold(world, guests, is_evacuated):
    (guest,) = open_pool(guests)
    world.request(1)
    reaches(guests, "ready", "done")
    guest.fail_hook()
    if is_evacuated:
        (guest.rig.root / "var/lib/nova-gpu/hook-user.json").unlink()
    guest.boot()
    assert world.act(1, "connections", 409)["error"]["code"] == "not-ready"
    reaches(guests, "broken", "failed")
    assert guest.runs == ["u1", "u1"]


@pytest.mark.parametrize("step", ["describe", "complete_hand_over"])
def test_a_broker_that_is_killed_midway_runs_it_once(world, guests, monkeypatch, step):
    (guest,) = open_pool(guests)
    guest.hold_hook()

    def die(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(world.nova if step == "describe" else hooks, step, die)
        world.request(1)
    world.db.clock.now += world.broker.conf.gpu_broker.leader_timeout
    world.loop = world.new_loop()
    world.run(3)
    assert seen(world) == ("starting", "running")
    guest.let_hook_end()
    reaches(guests, "ready", "done")
    assert guest.runs == ["u1"]


def test_a_spare_that_is_bound_to_another_is_never_handed_out(world, guests):
    (first,) = open_pool(guests)
    (spare,) = world.spares()
    hook.ask(first.address, world.broker.password(spare), world.broker.keystone.account("u2"))
    world.request(1)
    reaches(guests, "ready", "done")
    assert "its guest is bound to another user" in world.reasons("discard")
    assert guests.of(world.lease(1).server.nova_id).runs == ["u1"]
    assert "u1" not in first.runs


def test_a_desktop_keeps_its_hook_when_the_database_is_lost(world, guests):
    backup = world.back_up()
    (guest,) = open_pool(guests)
    guest.fail_hook()
    world.request(1)
    reaches(guests, "broken", "failed")
    world.restore(backup)
    reaches(guests, "broken", "failed")


def test_a_new_hook_replaces_spares_and_leaves_desktops_as_they_are(world, guests, monkeypatch):
    create, groups = world.nova.create, []
    monkeypatch.setattr(world.nova, "create", lambda *a: groups.append(a[5]) or create(*a))
    world.open_pool(spares=1, maximum=2)
    world.request(1)
    world.run()
    assert not guests.by_id and groups == [["group"]] * 2
    world.change_pool(handover_hook=HOOK)
    guests.run_until(lambda: [each.hook_state for each in world.spares()] == ["waiting"])
    assert groups[2:] == [["group", "hook-group"]]
    assert seen(world) == ("ready", None) and world.act(1, "connections", 201)


@pytest.mark.parametrize(
    ("network", "settings", "said"),
    [
        ({}, {}, "broker_cidrs"),
        (RELAYED, {"image": "windows", "protocol": "rdp"}, "Windows"),
        (RELAYED, {"handover_hook": "/etc/homes.sh"}, "#!/bin/sh"),
    ],
)
def test_a_hook_that_could_not_run_is_refused(new_world, tmp_path, network, settings, said):
    body = {**POOL, "handover_hook": HOOK, **settings}
    refusal = new_world(tmp_path, network=network).call(ADMIN, "POST", "/pools", 400, json=body)
    assert said in refusal["error"]["message"]
