"""The waiting line, and limits on time and idleness, over two hosts of four cards in memory."""

import pytest

from nova_gpu.model.times import seconds_of
from nova_gpu.placement.activity import Activity
from tests.broker.fakes import ADMIN
from tests.broker.research import HOUR, member
from tests.broker.test_reservations import world  # noqa: F401

pytestmark = pytest.mark.usefixtures("world")


@pytest.fixture
def cloud(request):
    return request.getfixturevalue("world")


def limit(cloud, **rule):
    cloud.call(ADMIN, "POST", "/limits", 201, json={"name": "rule", "warning_hours": 0.5, **rule})


def keep(cloud, server_id, status=204, project="bio"):
    cloud.call(member(project), "POST", f"/limited-servers/{server_id}/keep", status)


def test_a_freed_card_goes_to_the_project_with_the_least_use(cloud):
    held = cloud.boot("bio", 8)
    cloud.queue("bio", 2)
    cloud.queue("chem", 2)
    cloud.run()
    assert [[each["place"] for each in cloud.line(p)] for p in ("bio", "chem")] == [[3, 4], [1, 2]]
    assert cloud.call(member("bio"), "GET", "/harvest/jobs")["jobs"] == []
    cloud.delete(held[7])
    assert cloud.boot("impatient") == []
    cloud.run()
    assert len(cloud.running("chem")) == len(cloud.line("chem")) == 1 and cloud.told == ["turn"]
    turn = cloud.line("chem")[0]["id"]
    cloud.call(member("bio"), "DELETE", f"/queue/{turn}", 404)
    cloud.call(member("chem"), "DELETE", f"/queue/{turn}", 204)
    cloud.delete(held[0])
    cloud.run()
    assert len(cloud.running("bio")) == 7


def test_a_large_request_is_not_starved_and_small_ones_use_the_other_host(cloud):
    held = cloud.boot("old", 8)
    cloud.queue("bio", flavor="large")
    cloud.run(2)
    for number, server_id in enumerate(held[:3:-1] + held[:1]):
        cloud.queue(f"small{number}")
        cloud.delete(server_id)
        cloud.run(4)
    assert len(cloud.running("bio")) == 1
    assert [len(cloud.running(f"small{number}")) for number in range(5)] == [1, 0, 0, 0, 0]


def test_harvest_servers_yield_to_the_line_but_reserved_cards_do_not(cloud):
    cloud.fill(8)
    cloud.reserve("bio", 6, 24, 25)
    cloud.queue("chem", 3)
    cloud.wait(10, 1)
    assert (len(cloud.running("chem")), len(cloud.running("physics"))) == (2, 6)
    assert cloud.nova.deleted == []


def test_a_time_limit_warns_can_be_extended_and_then_shelves(cloud):
    (server,) = cloud.boot("bio")
    others = (
        cloud.boot("chem", 5) + cloud.boot("bio", flavor="batch") + cloud.boot("bio", 1, "scratch")
    )
    cloud.wait(600, 300)
    limit(cloud, project="bio", max_hours=1, extensions=1)
    cloud.wait(45)
    (row,) = cloud.call(member("bio"), "GET", "/limited-servers")["servers"]
    assert (row["id"], row["state"], row["cause"]) == (server, "noticed", "time")
    cloud.db.clock.now += 10
    rows = cloud.call(member("art"), "GET", "/capacity")["capacities"]
    assert next(each["next_at"] for each in rows if each["flavor"] == "vgpu") == row["ends_at"]
    keep(cloud, server, 404, "chem")
    keep(cloud, server)
    cloud.wait(55)
    keep(cloud, server, 409)
    assert cloud.status(server) == "ACTIVE"
    cloud.wait(20)
    assert cloud.status(server) == "SHELVED_OFFLOADED"
    assert {cloud.status(each) for each in others} == {"ACTIVE"}
    assert cloud.told == ["server-warning", "server-warning", "server-shelved"]


def test_only_a_server_that_is_known_to_be_idle_is_shelved(cloud):
    idle, _unread, woken, silent, needed = own = cloud.boot("bio", 5)
    cloud.wait(180, 180)
    cloud.nova.activities = {each: Activity(3 * HOUR, 0) for each in (idle, woken, silent, needed)}
    cloud.wait(10)
    assert cloud.told == []
    limit(cloud, idle_hours=2)
    cloud.wait(10)
    assert cloud.told == ["server-warning"] * 4
    cloud.nova.activities[woken] = Activity(0, 0.5)
    del cloud.nova.activities[silent]
    keep(cloud, needed)
    cloud.wait(40)
    assert cloud.running("bio") == own[1:]


@pytest.mark.parametrize("outage", ["down", "paused"])
def test_a_warning_that_nobody_could_answer_is_given_again(cloud, outage):
    (server,) = cloud.boot("bio")
    limit(cloud, max_hours=1)
    cloud.wait(40)
    cloud.pause(outage == "paused")
    if outage == "paused":
        cloud.wait(60)
    else:
        cloud.db.clock.now += HOUR
    cloud.pause(False)
    cloud.wait(25)
    assert cloud.status(server) == "ACTIVE" and cloud.told == ["server-warning"] * 2
    cloud.wait(20)
    assert cloud.status(server) == "SHELVED_OFFLOADED"


def test_a_likely_time_follows_the_known_ends(cloud):
    cloud.boot("bio", 8)
    limit(cloud, max_hours=5)
    ends_at = cloud.now + 5 * HOUR
    cloud.queue("chem")
    cloud.run()
    assert seconds_of(cloud.line("chem")[0]["likely_at"]) == ends_at


def test_a_shelve_that_nova_refuses_is_tried_again(cloud):
    (server,) = cloud.boot("bio")
    limit(cloud, max_hours=1)
    cloud.nova.refused["shelve"] = "refused"
    cloud.wait(90)
    assert cloud.status(server) == "ACTIVE" and len(cloud.reasons("notice")) == 1
    cloud.nova.refused.clear()
    cloud.wait(30)
    assert cloud.status(server) == "SHELVED_OFFLOADED" and cloud.told == [
        "server-warning",
        "server-shelved",
    ]


def test_a_rule_leaves_a_server_with_another_kind_of_device_alone(cloud):
    (server,) = cloud.boot("bio", flavor="disk")
    limit(cloud, max_hours=1)
    cloud.wait(90, 10)
    assert cloud.status(server) == "ACTIVE" and cloud.told == []


def test_a_project_over_its_quota_has_one_job_parked_at_a_time(cloud):
    cloud.fill(8)
    cloud.nova.refused["create"] = "over-quota"
    cloud.queue("bio", 6)
    cloud.wait(15, 1)
    for _ in range(30):
        cloud.wait(1, 1)
        assert len(cloud.running("physics")) >= 7
    cloud.nova.refused.clear()
    cloud.wait(40, 2)
    assert len(cloud.running("bio")) == 6
