"""What time, and giving a GPU back, do to a desktop and its disk."""

import pytest

from nova_gpu.errors import CloudError
from nova_gpu.model.times import seconds_of
from tests.broker.fakes import ADMIN, student

DAY = 24 * 60


def take(world, **settings):
    world.open_pool(**{"spares": 0, **settings})
    world.request(1)
    world.run()
    return world.desktop(1)["server_id"]


def state(world, number=1):
    return world.desktop(number)["state"]


def days_left(world):
    return round((seconds_of(world.desktop(1)["delete_at"]) - world.db.clock.now) / 86400, 1)


def test_an_absent_users_floating_desktop_sleeps_for_a_week_under_a_date_that_they_see(world):
    server_id = take(world)
    world.sleep_idle()
    assert (state(world), days_left(world)) == ("shelved", 7)
    desktop = world.desktop(1)
    assert desktop["notice"] == {"reason": "idle", "action": "destroy", "at": desktop["delete_at"]}
    world.run(after_minutes=7 * DAY - 10)
    assert (server_id in world.nova.servers, world.desktop(1)) == (True, desktop)
    world.run(after_minutes=10)
    assert (world.nova.servers, world.desktop(1)["ended"]) == ({}, "idle")
    assert "slept past its date" in world.reasons("destroy")[0]


def test_waking_it_takes_the_date_away_and_a_new_sleep_gets_a_whole_one(world):
    server_id = take(world, keep_days=2)
    world.sleep_idle()
    world.run(after_minutes=DAY)
    world.request(1)
    assert world.desktop(1)["delete_at"] is None
    world.run()
    assert (state(world), world.desktop(1)["server_id"]) == ("ready", server_id)
    world.sleep_idle()
    assert days_left(world) == 2


def test_a_date_is_put_off_by_more_keep_days_and_never_brought_forward(world):
    take(world)
    world.sleep_idle()
    for keep_days, expected in ((1, 7), (2, 7), (30, 30)):
        world.change_pool(keep_days=keep_days)
        world.run()
        assert days_left(world) == expected


def test_time_never_deletes_a_personal_desktop_or_one_in_error(world):
    take(world, kind="personal", loan_minutes=30)
    world.open_pool(name="other", spares=0)
    world.request(2)
    world.run()
    world.nova.change(world.desktop(2)["server_id"], status="ERROR")
    for _ in range(4):
        world.run(after_minutes=30 * DAY)
    assert (state(world), state(world, 2), world.nova.deleted) == ("shelved", "broken", [])


def guacd_down(world, minutes):
    world.silent_hop = "guacd"
    world.run(8)
    world.run(after_minutes=minutes)
    world.silent_hop = None


def keystone_down(world, minutes):
    def fail(project_id):
        raise CloudError("Keystone does not answer")

    world.broker.keystone.users_of = fail
    world.run(8)
    world.run(after_minutes=minutes)
    del world.broker.keystone.users_of


def nova_down(world, minutes):
    world.nova.down = True
    for _ in range(minutes * 2 if minutes < DAY else 1):
        world.db.clock.now += 30 if minutes < DAY else minutes * 60
        with pytest.raises(CloudError):
            world.loop.once()
    world.nova.down = False


def broker_down(world, minutes):
    world.db.clock.now += minutes * 60
    world.loop = world.new_loop()


def clock_jump(world, minutes):
    world.db.clock.now += minutes * 60


def paused(world, minutes):
    world.pause()
    world.run(after_minutes=minutes)
    world.pause(False)


BREAKS = [guacd_down, keystone_down, nova_down, broker_down, clock_jump, paused]


@pytest.mark.parametrize("a_break", BREAKS)
def test_neither_idle_time_nor_a_loan_runs_during_a_break(world, a_break):
    take(world, loan_minutes=65)
    a_break(world, 70)
    world.run(8)
    world.run(after_minutes=20)
    world.run(after_minutes=20)
    assert (state(world), world.desktop(1)["notice"]) == ("ready", None)
    world.run(after_minutes=15)
    assert world.desktop(1)["notice"]["action"] == "shelve"


@pytest.mark.parametrize("a_break", BREAKS)
def test_a_warning_and_the_queue_outlast_a_break(world, a_break):
    take(world, maximum=1)
    world.run(after_minutes=55)
    for number in (2, 3):
        world.request(number)
    a_break(world, 20)
    world.run(8)
    world.run(after_minutes=6)
    assert [state(world, number) for number in (1, 2, 3)] == ["ready", "queued", "queued"]
    assert len(world.reasons("warn")) == 2


@pytest.mark.parametrize("a_break", BREAKS)
def test_a_deletion_date_moves_with_a_break(world, a_break):
    take(world)
    world.sleep_idle()
    a_break(world, 10 * DAY)
    world.run(8)
    assert (state(world), days_left(world)) == ("shelved", 7)


def test_the_clock_of_a_desktop_whose_host_is_down_stands_still(world):
    world.nova.change(take(world), host_status="UNKNOWN")
    world.sleep_idle()
    assert (state(world), world.reasons("warn")) == ("ready", [])


def test_the_rescue_console_counts_as_use(world):
    take(world)
    world.act(1, "connections", 201, kind="console")
    world.sleep_idle()
    assert state(world) == "ready"


def test_a_connection_that_the_broker_cannot_see_costs_no_files(new_world, tmp_path):
    world = new_world(tmp_path, native_rdp=True)
    server_id = take(world, protocol="rdp")
    world.act(1, "connections", 201, kind="rdp")
    world.run(after_minutes=12 * 60)
    world.sleep_idle()
    assert (state(world), list(world.nova.servers)) == ("shelved", [server_id])


def test_a_closed_pools_sleeping_desktop_gets_a_date_and_can_be_woken_for_its_files(world):
    server_id = take(world, kind="personal")
    world.sleep_idle()
    world.call(ADMIN, "DELETE", "/pools/lab?force=true", 202)
    world.run()
    world.run(after_minutes=6 * DAY)
    assert (list(world.nova.servers), days_left(world)) == ([server_id], 1)
    world.act(1, "start")
    world.run()
    world.run(after_minutes=45)
    assert (state(world), world.desktop(1)["notice"]) == ("ready", None)
    world.sleep_idle()
    assert (state(world), days_left(world)) == ("shelved", 7)


def test_a_desktop_whose_loan_has_ended_for_good_can_be_woken_for_its_files(world):
    take(world, kind="personal", loan_minutes=30, idle_minutes=0, destroy_at_end=True)
    world.sleep_idle()
    assert world.desktop(1)["notice"]["reason"] == "loan-ended"
    world.request(1)
    world.run()
    world.run(after_minutes=45)
    assert (state(world), world.desktop(1)["notice"]) == ("ready", None)
    world.sleep_idle()
    assert days_left(world) == 7


@pytest.mark.parametrize("caller", [student(1), ADMIN])
def test_releasing_a_personal_desktop_puts_it_to_sleep(world, caller):
    server_id = take(world, kind="personal")
    world.pause()
    for _ in range(2):
        world.call(caller, "DELETE", f"/desktops/{world.desktop(1)['id']}", 204)
        world.run()
        assert world.nova.deleted == [] and state(world) == "shelved"
    world.request(1)
    world.run()
    assert (state(world), world.desktop(1)["server_id"]) == ("ready", server_id)


@pytest.mark.parametrize("kind", ["personal", "floating"])
def test_leaving_the_queue_leaves_a_sleeping_desktop_asleep(world, kind):
    take(world, kind=kind)
    world.sleep_idle()
    world.nova.slots = 0
    world.request(1)
    assert state(world) == "queued"
    for _ in range(2):
        world.release(1)
    world.run()
    assert world.nova.deleted == [] and state(world) == "shelved"


def test_releasing_and_asking_again_at_once_renews_no_loan(world):
    take(world, kind="personal", loan_minutes=60)
    ends_at = world.desktop(1)["ends_at"]
    world.release(1)
    world.request(1)
    world.run()
    assert (state(world), world.desktop(1)["ends_at"]) == ("ready", ends_at)


def test_destroying_is_never_forced_and_what_an_operator_restores_returns(world):
    world.nova.reclaims = True
    server_id = take(world, kind="personal")
    world.act(1, "destroy", 204)
    world.run(12)
    assert (world.nova.servers[server_id].status, world.desktops(1)) == ("SOFT_DELETED", [])
    world.nova.change(server_id, status="ACTIVE")
    world.run()
    assert (state(world), world.desktop(1)["server_id"]) == ("ready", server_id)


@pytest.mark.parametrize(("caller", "left"), [(student(1), 0), (ADMIN, 1)])
def test_only_its_own_users_release_forces_a_floating_desktop_out(world, caller, left):
    world.nova.reclaims = True
    take(world)
    world.call(caller, "DELETE", f"/desktops/{world.desktop(1)['id']}", 204)
    world.run(12)
    assert [server.status for server in world.nova.servers.values()] == ["SOFT_DELETED"] * left


@pytest.mark.parametrize(("given_up", "end"), [(False, "stopped"), (True, "shelved")])
def test_an_ephemeral_disk_is_shelved_away_only_where_it_was_given_up(world, given_up, end):
    server_id = take(world, kind="personal", **({"discard_ephemeral": True} if given_up else {}))
    world.nova.change(server_id, flavor={"ephemeral": 20})
    world.sleep_idle()
    world.sleep_idle()
    assert (state(world), len(world.reasons("warn"))) == (end, 1)
    world.request(1)
    world.run()
    assert state(world) == "ready"


def test_an_ephemeral_disk_is_not_offloaded_after_an_operator_shelved_it(world):
    server_id = take(world, kind="personal")
    world.nova.change(server_id, flavor={"ephemeral": 20}, status="SHELVED")
    world.run()
    assert ("shelve_offload", server_id) not in world.nova.calls
    world.request(1)
    world.run()
    assert state(world) == "ready"


@pytest.mark.parametrize(
    ("task", "minutes"), [("shelving", 5), ("shelving_image_uploading", 180), ("rebooting", 15)]
)
def test_a_task_that_sticks_is_reset_and_its_user_gets_back_in(world, task, minutes):
    server_id = take(world, kind="personal")
    world.run(after_minutes=55)
    world.nova.stuck.add(server_id)
    world.run(after_minutes=10)
    world.nova.change(server_id, task=task)
    world.run(1, after_minutes=minutes - 1)
    world.request(1)
    assert state(world) == "queued"
    world.run(after_minutes=1)
    assert state(world) == "ready" and ("reboot", server_id) not in world.nova.calls


def test_a_shelved_server_is_never_reset_but_an_operator_is_told(world):
    server_id = take(world, kind="personal")
    world.sleep_idle()
    world.nova.stuck.add(server_id)
    world.request(1)
    world.run()
    world.run(after_minutes=DAY)
    assert ("reset_state", server_id) not in world.nova.calls
    assert sum("left for an operator" in reason for reason in world.reasons("notice")) == 1


@pytest.mark.parametrize(
    "facts",
    [{"host_status": "UNKNOWN"}, {"host_status": "MAINTENANCE"}, {"node": None}, {"image_id": ""}],
)
def test_a_task_that_a_host_may_yet_carry_out_is_not_reset(world, facts):
    server_id = take(world, kind="personal")
    world.nova.stuck.add(server_id)
    world.nova.change(server_id, task="shelving", **facts)
    world.run(after_minutes=30)
    assert ("reset_state", server_id) not in world.nova.calls


def test_a_resize_that_nova_will_not_confirm_locks_nobody_out(world):
    world.nova.change(take(world), status="VERIFY_RESIZE")
    world.nova.refusals["confirm_resize"] = "Service is unavailable at this time."
    world.act(1, "restart")
    world.run(18)
    assert state(world) == "ready" and "cannot confirm_resize" in world.reasons("notice")[0]


def test_a_resize_that_nobody_confirms_locks_nobody_out(world):
    server_id = take(world, kind="personal")
    world.nova.change(server_id, status="VERIFY_RESIZE")
    world.run()
    assert state(world) == "ready" and ("confirm_resize", server_id) not in world.nova.calls
    world.act(1, "restart")
    world.run()
    assert state(world) == "ready" and ("reboot", server_id) in world.nova.calls
    world.nova.change(server_id, status="VERIFY_RESIZE")
    world.sleep_idle()
    assert state(world) == "shelved"
