import dataclasses

import pytest
from prometheus_client import generate_latest

from nova_gpu.broker import metrics
from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Batch, Harvested
from nova_gpu.errors import CloudError
from nova_gpu.model.times import seconds_of, timestamp
from nova_gpu.planner.jobs import DONE_AT_KEY, PARK_AT_KEY
from tests.broker.fakes import ADMIN, POOL, student
from tests.broker.lending import Lending
from tests.broker.test_api import OUTSIDER, client_of

JOB = {"name": "job", "flavor": "batch", "image": "debian"}


@pytest.fixture
def world(new_world, tmp_path):
    return new_world(tmp_path, Lending)


def park_one(world):
    servers = world.fill()
    world.open_pool(rounds=0, spares=0)
    world.request(1)
    world.run(12)
    assert world.stage(1) == "ready"
    (victim,) = [each for each in servers if world.status(each) == "SHELVED_OFFLOADED"]
    return victim


def test_a_desktop_takes_a_slot_back_after_notice_and_returns_it(world):
    world.fill()
    world.open_pool(rounds=0, spares=0)
    world.request(1)
    world.run(1)
    (victim,) = world.calls("set_meta")
    park_at = seconds_of(world.nova.servers[victim].metadata[PARK_AT_KEY])
    assert world.nova.held.amounts == {"VGPU": 1, "VCPU": 4, "MEMORY_MB": 8192}
    while not world.calls("shelve"):
        asked_at = world.db.clock()
        world.run(1)
    assert asked_at == park_at
    world.run()
    assert (world.stage(1), world.phases(), world.nova.held) == (
        "ready",
        ["parked", "running"],
        None,
    )
    world.release(1)
    world.run()
    assert (world.status(victim), world.nova.servers[victim].metadata) == ("ACTIVE", {})
    assert world.calls("shelve") == world.calls("unshelve") == [victim]
    assert world.reasons("park") == ["a user is waiting for a desktop of lab"]


def test_metadata_does_not_make_a_server_harvestable(world):
    world.fill(flavor="vgpu", metadata={"gpu:priority": "harvest"})
    world.open_pool(rounds=0)
    world.request(1)
    world.run(12)
    assert (world.stage(1), world.calls("shelve"), world.phases()) == ("queued", [], [])


def test_a_notice_is_withdrawn_when_the_user_gives_up(world):
    world.fill()
    world.open_pool(rounds=0, spares=0)
    world.request(1)
    world.run(2)
    world.release(1)
    world.run(10)
    assert world.calls("delete_meta") == world.calls("set_meta") != world.calls("shelve") == []


def test_nearly_done_spares_a_server_once_and_up_to_the_cap(world):
    world.nova.slots = 1
    (server,) = world.fill()
    world.open_pool(rounds=0, spares=1)
    for _ in range(7):
        world.nova.change(server, metadata={DONE_AT_KEY: timestamp(world.db.clock() + 300)})
        world.run(1)
        assert world.phases() == ["running"]
        world.run(0, after_minutes=2)
    world.run(9)
    assert world.phases() == ["parked"]


def test_slots_are_free_before_a_class(world):
    world.nova.slots = 4
    world.fill()
    world.open_pool(rounds=0, spares=0, lead_minutes=0, timetable=["mon 12:30-13:30 seats=3"])
    world.run(1)
    assert world.phases() == ["running"] * 4
    while timestamp(world.db.clock())[11:16] < "12:30":
        world.run(1)
    for number in range(3):
        world.request(number)
    assert [world.stage(number) for number in range(3)] == ["ready"] * 3
    assert world.phases() == ["parked"] * 3 + ["running"]


def test_logins_raise_the_spares_only_where_slots_are_lent(world):
    world.nova.slots = 30
    world.open_pool(maximum=20)
    for number in range(6):
        world.request(number)
    world.run(8)
    assert len(world.spares()) == 1
    world.nova.add()
    world.run(10)
    assert len(world.spares()) > 3


def test_a_pool_that_cannot_boot_does_not_empty_the_cloud(world):
    world.nova.slots = 4
    world.fill(3)
    world.nova.broken = {"scheduling"}
    world.open_pool(spares=1)
    world.change_pool(spares=4)
    world.run(30)
    assert world.calls("shelve") == []


def test_what_its_owner_shelved_stays_shelved(world):
    first, _ = world.fill()
    world.nova.act(first, "shelve", user="owner")
    world.run(10)
    assert (world.phases(), world.calls("unshelve")) == (["running", "shelved"], [])


def test_even_if_the_owner_did_it_unseen_after_we_had_parked_it(world):
    victim = park_one(world)
    world.nova.shelvers[victim] = "owner"
    world.release(1)
    world.run(10)
    assert (world.phases(), world.calls("unshelve")) == (["running", "shelved"], [])


def test_a_silent_failure_to_unshelve_is_retried(world):
    victim = park_one(world)
    world.nova.broken = {"unshelve"}
    world.release(1)
    world.run(8)
    assert world.reasons("harvest-failed") == ["Nova did not unshelve it; will retry"]
    world.nova.broken = set()
    world.run(10)
    assert (world.status(victim), world.calls("unshelve")) == ("ACTIVE", [victim] * 2)


def test_a_failed_shelve_starts_the_guest_again(world):
    world.nova.slots = 1
    (server,) = world.fill()
    world.nova.broken = {"shelve"}
    world.open_pool(rounds=15, spares=1)
    assert world.reasons("harvest-failed") == ["Nova did not shelve it"]
    world.nova.check_power()
    world.run(2)
    assert (world.calls("start"), world.status(server)) == ([server], "ACTIVE")


def test_a_shelve_that_glance_fails_holds_nobody_up_and_is_undone(world):
    world.fill()
    world.nova.broken = {"glance"}
    world.open_pool(rounds=8, spares=1)
    (stuck,), world.nova.broken = world.nova.stuck, set()
    world.run(11)
    assert len(world.spares()) == 1
    world.run(1, after_minutes=5)
    assert (world.calls("reset_state"), world.nova.servers[stuck].task) == ([stuck], None)


def test_an_upload_that_sticks_is_undone_after_hours(world):
    world.fill()
    world.open_pool(rounds=0, spares=1)
    while not world.calls("shelve"):
        world.nova.settle()
        world.db.clock.now += 10
        world.go_round()
    (victim,) = world.calls("shelve")
    world.nova.stuck.add(victim)
    world.nova.change(victim, task="shelving_image_uploading")
    world.run(2, after_minutes=170)
    assert world.calls("reset_state") == []
    world.run(2, after_minutes=10)
    assert world.calls("reset_state") == [victim]


@pytest.mark.parametrize("status", ["VERIFY_RESIZE", "RESCUE"])
def test_neither_a_resize_nor_a_rescue_exempts_a_server(world, status):
    world.nova.slots = 1
    (server,) = world.fill()
    world.nova.change(server, status=status)
    world.open_pool(rounds=20, spares=1)
    assert world.status(server) == "SHELVED_OFFLOADED"


def test_a_resize_does_not_hold_two_slots_for_long(world):
    (server,) = world.fill(1)
    world.nova.change(server, status="VERIFY_RESIZE")
    world.run(2, after_minutes=9)
    assert world.status(server) == "VERIFY_RESIZE"
    world.run(2, after_minutes=1)
    assert world.status(server) == "ACTIVE"


@pytest.mark.parametrize(("flavor", "parked"), [("batch-with-disk", 0), ("batch-with-scratch", 1)])
def test_an_ephemeral_disk_is_parked_away_only_where_its_flavor_gives_it_up(world, flavor, parked):
    world.fill(flavor=flavor)
    world.open_pool(rounds=20, spares=1)
    assert len(world.calls("shelve")) == parked
    job = {"name": "job", "flavor": flavor, "image": "debian"}
    world.call(student(1), "POST", "/harvest/jobs", 201 if parked else 400, json=job)


def test_a_server_that_nova_fails_on_is_passed_over(world, monkeypatch):
    act, bad = world.nova.act, []

    def faulty(server_id, *arguments):
        bad[:] = bad or [server_id]
        if server_id in bad:
            raise CloudError("Nova answered HTTP 500")
        act(server_id, *arguments)

    monkeypatch.setattr(world.nova, "act", faulty)
    assert park_one(world) != bad[0]


def test_an_unshelve_that_ends_in_error_is_shown(world):
    victim = park_one(world)
    world.nova.change(victim, status="ERROR", fault="the image is gone")
    world.run(2)
    assert world.phases() == ["failed", "running"]
    assert "the image is gone" in world.reasons("harvest-failed")[0]


def test_what_its_owner_shelved_is_offloaded_for_a_desktop(world):
    world.nova.offloads = False
    first, _ = world.fill()
    world.nova.act(first, "shelve", user="owner")
    world.run(3)
    world.open_pool(spares=1)
    assert (world.calls("shelve_offload"), len(world.spares())) == ([first], 1)
    world.change_pool(spares=0)
    world.run()
    assert world.phases() == ["running", "shelved"]


def test_jobs_that_are_over_quota_do_not_keep_displacing_others(world):
    world.nova.slots, world.nova.refused = 4, {"create": "over-quota"}
    world.fill()
    world.submit(30)
    for _ in range(3):
        world.run(14, after_minutes=11)
    assert len(world.calls("shelve")) == 2 and world.phases().count("running") == 4


def test_one_user_who_asks_again_and_again_is_one_login(world):
    world.nova.slots = 8
    world.fill()
    world.open_pool(rounds=0, maximum=8)
    world.broker.conf.set_override("abandoned_per_user", 30, "gpu_broker")
    for _ in range(30):
        world.request(1)
        world.release(1)
    world.run(10)
    assert len(world.calls("shelve")) == 1


def test_a_refusal_to_shelve_moves_on_to_another_server(world):
    world.fill()
    world.nova.refused = {"shelve": "refused"}
    world.open_pool(rounds=8, spares=1)
    world.nova.refused = {}
    world.run(10)
    assert len(set(world.calls("shelve"))) == 2 and len(world.spares()) == 1


def test_full_metadata_and_late_offloading_do_not_stop_a_park(world):
    world.nova.refused, world.nova.offloads = {"set_meta": "over-quota"}, False
    assert [park_one(world)] == world.calls("shelve_offload")


def test_a_server_that_has_powered_off_makes_way_and_is_not_resumed(world):
    finished, _ = world.fill()
    world.nova.change(finished, status="SHUTOFF")
    world.run()
    assert world.calls("shelve") == []
    world.submit()
    world.run(8)
    assert (world.calls("shelve"), world.calls("set_meta")) == ([finished], [])
    assert world.phases() == ["running", "running", "shelved"]


@pytest.mark.parametrize("how", ["dry-run", "paused"])
def test_nothing_is_touched_in_a_dry_run_or_a_pause(world, how):
    world.fill()
    world.set(dry_run=True) if how == "dry-run" else world.pause()
    world.open_pool(rounds=12, spares=1)
    assert [call for call in world.nova.calls if len(call) > 1] == []
    assert client_of(world)(ADMIN, "GET", "/harvest")["harvest"]["mode"] == how
    if how == "dry-run":
        assert world.nova.held is None
        assert world.reasons("would-park") == ["lab needs the slot for a spare"]


def test_a_dry_run_leaves_the_holds_of_a_live_broker(world):
    world.fill()
    world.open_pool(rounds=2, spares=1)
    held = world.nova.held
    assert held is not None
    world.set(dry_run=True)
    world.run()
    assert world.nova.held == held


def test_the_queue_boots_in_order_as_its_user_and_then_ends_the_trust(world):
    world.submit(3)
    world.run(4)
    booted = {(s.name, s.user_id, s.project_id, s.status) for s in world.nova.servers.values()}
    assert booted == {(name, "u1", "class", "ACTIVE") for name in ("job-1", "job-2")}
    assert world.broker.keystone.trusts
    world.nova.act(next(iter(world.nova.servers)), "delete")
    world.run(5)
    assert (world.phases(), world.broker.keystone.trusts) == (["running"] * 2, {})
    assert world.rows(Batch) == []


@pytest.mark.parametrize(("code", "phase"), [("over-quota", "queued"), ("no-trust", "failed")])
def test_a_refused_boot_says_why(world, code, phase):
    world.nova.refused = {"create": code}
    world.submit()
    world.run(2)
    assert [(r.phase, r.reason) for r in world.rows(Harvested)] == [
        (phase, "cannot boot it: Nova said: no")
    ]


def test_a_boot_that_finds_no_host_is_tried_three_times_and_leaves_no_server(world):
    world.nova.broken = {"scheduling"}
    world.submit()
    for _ in range(5):
        world.run(4, after_minutes=6)
    assert (world.phases(), world.nova.servers, len(world.calls("delete"))) == (["failed"], {}, 3)
    assert world.reasons("harvest-failed") == ["Nova found no host for it"] * 3


def test_a_job_that_waits_too_long_fails(world):
    world.fill(flavor="vgpu")
    world.submit()
    world.run(2, after_minutes=7 * 24 * 60)
    assert (world.phases(), world.broker.keystone.trusts) == (["failed"], {})


def test_jobs_through_the_api(world):
    call = client_of(world)
    jobs = call(student(1), "POST", "/harvest/jobs", 201, json={**JOB, "count": 3})["jobs"]
    world.run(3)
    listed = call(student(2), "GET", "/harvest/jobs")["jobs"]
    assert sorted(job["state"] for job in listed) == ["queued", "running", "running"]
    assert call(OUTSIDER, "GET", "/harvest/jobs") == {"jobs": []}
    call(OUTSIDER, "GET", "/harvest/jobs?all=true", 403)
    call(OUTSIDER, "DELETE", f"/harvest/jobs/{jobs[2]['id']}", 404)
    call(student(1), "DELETE", f"/harvest/jobs/{jobs[0]['id']}", 409)
    call(student(1), "DELETE", f"/harvest/jobs/{jobs[2]['id']}", 204)
    call(student(1), "GET", "/harvest", 403)
    call(dataclasses.replace(student(1), roles=("reader",)), "POST", "/harvest/jobs", 403, json=JOB)
    call(ADMIN, "POST", "/pools", 400, json={**POOL, "flavor": "batch"})


@pytest.mark.parametrize(
    ("more", "status", "message"),
    [
        ({"flavor": "vgpu"}, 400, "gpu:priority=harvest"),
        ({"image": "absent"}, 400, "no image"),
        ({"user_data": "#!/bin/sh"}, 400, "base64"),
        ({"name": "two\nlines"}, 400, "name"),
        ({"count": 4}, 409, "may have 3"),
    ],
)
def test_a_bad_job_is_refused_and_leaves_no_trust(world, more, status, message):
    world.set(max_queued=3)
    answer = client_of(world)(student(1), "POST", "/harvest/jobs", status, json={**JOB, **more})
    assert message in answer["error"]["message"]
    assert (world.phases(), world.broker.keystone.trusts) == ([], {})


def test_the_status_the_metrics_and_the_hours(world):
    world.nova.slots = 4
    world.fill(1, flavor="vgpu", project="chemistry")
    world.fill(3)
    world.open_pool(rounds=0)
    world.request(1)
    world.run(14)
    call = client_of(world)

    def hours():
        rows = call(ADMIN, "GET", "/usage")["usages"]
        return {(row["project_id"], row["priority"]): row["gpu_hours"] for row in rows}

    world.run(1, after_minutes=1)
    before, status = hours(), call(ADMIN, "GET", "/harvest")["harvest"]
    terms = {"ordinary": 1, "desktops": 1, "spares": 1, "harvest": 1, "reserve": 0, "free": 0}
    assert status["rule"] == [{"kind": "T4-4Q", "slots": 4, **terms}]
    for _ in range(4):
        world.run(1, after_minutes=9 - 1 / 6)
    # Each has held a quarter of the card for 36 minutes.
    assert {key: round(total - before[key], 2) for key, total in hours().items()} == {
        ("chemistry", "ordinary"): 0.15,
        ("class", "desktop"): 0.15,
        ("desktops", "spare"): 0.15,
        ("physics", "harvest"): 0.15,
    }
    recovered = call(ADMIN, "GET", "/harvest")["harvest"]["recovered_gpu_hours"]
    assert round(recovered - status["recovered_gpu_hours"], 2) == 0.15
    (own,) = call(student(1), "GET", "/usage?since=2027-01-04")["usages"]
    assert (own["priority"], own["project"]) == ("desktop", "=cmd()")
    assert call(ADMIN, "GET", "/usage?until=2027-01-03") == {"usages": []}
    call(ADMIN, "GET", "/usage?since=yesterday", 400)
    text = generate_latest(metrics.registry(world.broker)).decode()
    for line in (
        'nova_gpu_harvest_slots{kind="T4-4Q",term="spares"} 1.0',
        'nova_gpu_harvest_servers{state="parked"} 2.0',
        'nova_gpu_harvest_actions_total{action="park",reason="waiting-user"} 1.0',
        'nova_gpu_pool_desktops{pool="lab",state="in_use"} 1.0',
        'nova_gpu_login_wait_seconds_bucket{le="60",pool="lab"} 0.0',
        'nova_gpu_login_wait_seconds_bucket{le="120",pool="lab"} 1.0',
    ):
        assert line in text.splitlines()


def test_each_servers_own_time_to_park_decides_which_is_parked_next(world):
    victim = park_one(world)
    times = {row.nova_id: row.park_s for row in world.rows(Harvested)}
    assert 0 < times.pop(victim) <= 30 and list(times.values()) == [None]
    world.release(1)
    world.run(6)
    # Parks in general have become slower, and the other server has run for longer.
    with world.db.transaction() as session:
        figures.put(session, figures.PARK_S, 600)
    world.run(1, after_minutes=11)
    world.request(2)
    world.run(12)
    assert world.calls("shelve") == [victim, victim]
