"""The loop, over a cloud in memory."""

import http.server
import json
import threading

import pytest

from nova_gpu.broker import marks
from nova_gpu.broker.db.tables import Lease, Pool, Server
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import catalog, expiry, leases
from nova_gpu.errors import ApiError, CloudError
from tests.broker.fakes import ADMIN, student


def test_a_click_takes_the_warm_spare_and_another_is_booted(world):
    world.open_pool()
    (spare,) = world.spares()
    assert world.request(1) == world.request(1)
    assert (world.lease(1).server.id, world.stage(1)) == (spare.id, "ready")
    world.run()
    assert [server.stage for server in world.spares()] == ["ready"]


def test_a_desktop_is_ready_only_when_its_display_answers(world):
    world.silent_hop = "guest"
    world.open_pool()
    world.request(1)
    world.run()
    assert world.stage(1) == "queued"
    world.silent_hop = None
    world.run()
    assert world.stage(1) == "ready"


def test_the_queue_is_served_in_order_and_never_with_a_used_server(world):
    world.nova.slots = 1
    world.open_pool()
    for number in (1, 2, 3):
        world.request(number)
    world.run()
    used = world.lease(1).server.nova_id
    assert world.pool.waiting_for == "no-gpu"
    assert world.nova.calls.count(("create",)) == 1
    world.release(1)
    world.run()
    assert (world.stage(2), world.stage(3)) == ("ready", "queued")
    assert used not in world.nova.servers


def test_the_maximum_holds(world):
    world.open_pool(maximum=2, spares=2)
    for number in (1, 2, 3):
        world.request(number)
    world.run()
    assert (len(world.nova.servers), world.pool.waiting_for) == (2, "maximum")


def test_40_seats_are_ready_for_tuesday_at_nine_and_go_afterwards(world):
    lines = ["tue 09:00-11:00 seats=40"]
    world.open_pool(maximum=60, spares=0, timetable=lines, time_zone="Europe/Oslo")
    world.run(after_minutes=19 * 60 + 40)
    assert world.spares() == []
    world.run(20, after_minutes=5)
    assert [server.stage for server in world.spares()] == ["ready"] * 40
    world.request(1)
    world.run()
    assert len(world.nova.servers) == 40
    world.change_pool(idle_minutes=0)
    world.run(after_minutes=135)
    assert list(world.nova.servers) == [world.lease(1).server.nova_id]


def test_a_new_image_replaces_spares_only(world):
    world.open_pool()
    world.request(1)
    world.run()
    world.change_pool(image="ubuntu")
    world.request(2)
    assert world.stage(2) == "queued"
    world.run()
    images = [world.nova.servers[world.lease(n).server.nova_id].image_id for n in (1, 2)]
    assert images == ["debian", "ubuntu"]


def test_an_idle_floating_desktop_sleeps_only_after_the_whole_warning(world):
    world.open_pool()
    world.request(1)
    world.run(after_minutes=600)
    assert expiry.notice(world.pool, world.lease(1))["action"] == "shelve"
    world.run(after_minutes=7)
    assert world.stage(1) == "ready"
    world.run(after_minutes=2)
    assert (world.stage(1), len(world.nova.servers)) == ("shelved", 2)


def test_coming_back_cancels_the_warning(world):
    world.open_pool()
    world.request(1)
    world.run(after_minutes=55)
    leases.start(world.db, student(1), world.lease(1))
    world.run(after_minutes=20)
    assert (world.stage(1), world.lease(1).warned_at) == ("ready", None)


def test_a_warning_starts_over_after_an_outage_of_the_broker(world):
    world.open_pool()
    world.request(1)
    world.run(after_minutes=55)
    world.db.clock.now += 3600
    world.run()
    assert (world.stage(1), len(world.reasons("warn"))) == ("ready", 2)


def test_a_place_in_the_queue_lapses_when_nobody_watches_it(world):
    world.open_pool(maximum=0)
    world.request(1)
    world.request(2)
    world.run(after_minutes=10)
    world.request(2)
    world.run(after_minutes=10)
    assert (world.stage(1), world.stage(2)) == ("left-queue", "queued")


def test_a_desktop_that_nova_will_not_shelve_sleeps_paused_and_stays_usable(world):
    world.open_pool()
    world.request(1)
    world.nova.refusals["shelve"] = "not supported for vTPM"
    world.sleep_idle()
    world.sleep_idle()
    assert "vTPM" in world.reasons("notice")[0] and world.desktop(1)["delete_at"]
    assert world.reasons("warn") == ["shelve: idle", "destroy: idle"]
    world.request(1)
    world.run()
    assert (
        world.stage(1) == "ready" and ("unpause", world.desktop(1)["server_id"]) in world.nova.calls
    )


def test_a_shelve_that_nova_refuses_for_the_moment_is_tried_after_the_next_warning(world):
    world.open_pool()
    world.request(1)
    world.nova.refusals["shelve"] = "Cannot 'shelve' instance while it is in task_state migrating"
    world.sleep_idle()
    assert world.stage(1) == "ready"
    world.nova.refusals.clear()
    world.sleep_idle()
    assert world.stage(1) == "shelved"


def test_a_boot_that_neutron_prevents_is_a_named_failure(world, monkeypatch):
    def fail(*_):
        raise CloudError("Neutron failed")

    monkeypatch.setattr(world.broker.neutron, "display_group", fail)
    world.open_pool()
    assert (world.pool.waiting_for, world.reasons("notice")[0]) == ("boot-failed", "Neutron failed")


def test_a_warning_goes_to_the_webhook(new_world, tmp_path):
    received = []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.handle_request, daemon=True).start()
        world = new_world(tmp_path, warning_webhook=f"http://127.0.0.1:{hook.server_port}/")
        world.open_pool()
        world.request(1)
        world.run(after_minutes=55)
    assert [(each["user_name"], each["reason"]) for each in received] == [("student1", "idle")]


def shelved_personal_desktop(world, **settings):
    world.open_pool(kind="personal", **settings)
    world.request(1)
    world.run(after_minutes=55)
    world.run(8, after_minutes=10)
    assert world.stage(1) == "shelved"
    return world.lease(1).server.nova_id


def test_a_personal_desktop_is_shelved_and_returns_on_the_next_click(world):
    server_id = shelved_personal_desktop(world)
    world.request(1)
    world.run()
    assert (world.stage(1), world.lease(1).server.nova_id) == ("ready", server_id)


@pytest.mark.parametrize("limit", ["maximum", "cloud"])
def test_a_spare_makes_way_for_a_personal_desktop(world, limit):
    world.nova.slots = 1 if limit == "cloud" else 100
    shelved_personal_desktop(world, maximum=1 if limit == "maximum" else 4)
    assert len(world.spares()) == 1
    world.request(1)
    world.run(10)
    assert (world.stage(1), world.spares()) == ("ready", [])


def test_a_failed_unshelve_is_noticed_and_retried(world):
    shelved_personal_desktop(world)
    world.nova.fault = "no image"
    world.request(1)
    world.run(4)
    assert world.reasons("notice") == ["Nova did not unshelve it; will retry"]
    world.nova.fault = None
    world.run(10)
    assert world.stage(1) == "ready"


@pytest.mark.parametrize(
    ("settings", "end"),
    [
        ({}, "idle"),
        ({"kind": "personal"}, "shelved"),
        ({"kind": "personal", "destroy_at_end": True}, "loan-ended"),
    ],
)
def test_a_loan_is_extended_once_and_then_ends(world, settings, end):
    world.open_pool(loan_minutes=120, idle_minutes=0, **settings)
    world.request(1)
    world.run(after_minutes=112)
    assert world.lease(1).warned_of.endswith("loan-ended")
    leases.extend(world.db, student(1), world.lease(1))
    with pytest.raises(ApiError, match="cannot be extended again"):
        leases.extend(world.db, student(1), world.lease(1))
    world.run(after_minutes=58)
    assert world.stage(1) == "ready"
    world.run(after_minutes=10)
    assert world.stage(1) == "shelved"
    world.run(after_minutes=7 * 24 * 60)
    assert world.stage(1) == end


def test_failed_boots_are_replaced_with_back_off(world):
    world.nova.fault = "the image is corrupt"
    world.open_pool(spares=3)
    world.run(60)
    assert world.pool.waiting_for == "boot-failed"
    assert 5 <= world.nova.calls.count(("create",)) <= 10
    world.nova.fault = None
    world.run(12, after_minutes=15)
    assert [server.status for server in world.nova.servers.values()] == ["ACTIVE"] * 3


def test_a_full_cloud_is_named_even_where_its_room_is_unknown(world):
    world.nova.slots, world.nova.is_surveyed = 0, False
    world.open_pool()
    assert world.pool.waiting_for == "no-gpu"


def test_a_display_that_never_answers_fails_the_boot_but_a_dead_guacd_does_not(world):
    world.silent_hop = "guacd"
    world.open_pool()
    (spare,) = world.spares()
    for _ in range(3):
        world.run(after_minutes=20)
    assert spare.nova_id in world.nova.servers
    world.silent_hop = "guest"
    world.run(after_minutes=31)
    assert spare.nova_id not in world.nova.servers


def test_over_quota_is_a_named_reason_for_waiting(world):
    world.open_pool()
    world.nova.max_instances = 1
    world.request(1)
    world.request(2)
    world.run()
    assert (world.stage(2), world.pool.waiting_for) == ("queued", "over-quota")


def test_servers_that_vanish_or_break_are_noticed(world):
    world.open_pool(spares=3)
    for number in (1, 2):
        world.request(number)
    world.nova.remove(world.lease(1).server.nova_id)
    world.nova.change(world.lease(2).server.nova_id, status="ERROR")
    world.nova.change(world.spares()[0].nova_id, status="SHUTOFF")
    world.run()
    assert (world.stage(1), world.stage(2)) == ("vanished", "broken")
    assert {server.stage for server in world.spares()} == {"ready"}
    world.request(2)
    world.run()
    assert world.stage(2) == "ready"
    assert ("reboot", world.lease(2).server.nova_id) in world.nova.calls


def test_a_server_missing_from_the_list_has_not_vanished(world, monkeypatch):
    world.open_pool()
    world.request(1)
    monkeypatch.setattr(world.nova, "ours", list)
    world.run()
    assert world.stage(1) == "ready"


def stray(world, server_id, **facts):
    description = marks.describe_spare(world.broker.vault, "forgotten")
    ours = {"row_id": "forgotten", "installation": world.db.installation}
    return NovaServer(server_id, "ACTIVE", **{**ours, "description": description, **facts})


def test_only_our_own_strays_are_deleted(world):
    world.nova.servers["ours"] = stray(world, "ours")
    world.nova.servers["theirs"] = NovaServer("theirs", "ACTIVE")
    world.nova.servers["another key's"] = stray(world, "another key's", row_id="other")
    world.nova.servers["unmarked"] = stray(world, "unmarked", description="")
    world.run()
    assert list(world.nova.servers) == ["theirs", "another key's", "unmarked"]
    assert len(world.reasons("notice")) == 2


def test_one_switch_pauses_every_automatic_action_but_no_users(world):
    world.open_pool(spares=3)
    world.pause()
    world.request(1)
    world.request(2)
    world.nova.change(world.spares()[0].nova_id, status="ERROR")
    world.nova.servers["stray"] = stray(world, "stray")
    released = world.lease(2).server.nova_id
    world.release(2)
    world.nova.calls.clear()
    world.run(after_minutes=600)
    world.run(after_minutes=600)
    assert set(world.nova.calls) == {("list",), ("find",), ("survey",), ("delete", released)}
    assert (world.stage(1), world.pool.waiting_for) == ("ready", "paused")


def test_closing_a_pool_warns_its_users_first(world):
    world.open_pool(kind="personal")
    world.request(1)
    with pytest.raises(ApiError, match="have a user"):
        catalog.close(world.broker, ADMIN, world.pool, force=False)
    catalog.close(world.broker, ADMIN, world.pool, force=True)
    world.run()
    assert (world.lease(1).warned_of, len(world.nova.servers)) == ("shelve: pool-closed", 1)
    world.run(after_minutes=10)
    assert world.stage(1) == "shelved"
    world.run(after_minutes=7 * 24 * 60)
    assert (world.nova.servers, world.rows(Pool), world.stage(1)) == ({}, [], "pool-closed")
    world.release(1)
    assert world.rows(Lease) == []


def test_only_the_leader_acts_until_it_falls_silent(world):
    world.open_pool()
    world.loop = world.new_loop()
    world.nova.calls.clear()
    world.run(3)
    assert world.nova.calls == []
    world.run(3)
    assert world.nova.calls


def test_a_nova_outage_loses_nothing(world):
    world.open_pool(spares=3)
    for number in (1, 2):
        world.request(number)
    world.nova.down = True
    world.request(3)
    world.release(1)
    with pytest.raises(CloudError):
        world.run(after_minutes=10)
    assert [world.desktop(number)["state"] for number in (2, 3)] == ["ready", "starting"]
    world.nova.down = False
    world.run()
    assert (world.stage(2), world.stage(3)) == ("ready", "ready")
    assert {server.nova_id for server in world.rows(Server)} == set(world.nova.servers)
