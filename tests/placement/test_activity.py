"""Servers' activity in the real Placement, and as the broker reads it."""

from types import SimpleNamespace

import pytest

from nova_gpu.broker.openstack.supply import Supply
from nova_gpu.errors import CloudError
from nova_gpu.placement import activity
from nova_gpu.placement.activity import Activity

NOW = 1_799_064_000.0
IDLE, BUSY = Activity(7200, 0), Activity(0, 1)


def read(placement, *server_ids, now=NOW):
    return Supply(SimpleNamespace(placement=placement.client)).activity(server_ids, now)


def test_what_hosts_publish_is_read_back_and_idle_time_is_rounded_down(placement):
    assert read(placement, "a") == {}
    activity.publish(placement.client, "one", {"a": Activity(119, 0.374), "b": BUSY}, NOW)
    activity.publish(placement.client, "two", {"c": Activity(0, 0), "d": Activity(1e12, 1)}, NOW)
    assert read(placement, "a", "c", "d", "unknown") == {
        "a": Activity(60, 0.37),
        "c": Activity(0, 0),
        "d": Activity(120_000_000, 1),
    }


@pytest.mark.parametrize(("age_s", "is_read"), [(720, 1), (721, 0), (-300, 1), (-301, 0)])
def test_a_silent_agent_or_a_wrong_clock_gives_nothing(placement, age_s, is_read):
    activity.publish(placement.client, "one", {"a": IDLE}, NOW)
    assert read(placement, "a", now=NOW + age_s) == ({"a": IDLE} if is_read else {})


def test_servers_that_come_and_go_add_no_classes_and_leave_nothing(placement):
    counts = set()
    for server_id in "abc":
        activity.publish(placement.client, "one", {server_id: IDLE}, NOW)
        counts.add(len(placement.client.get("/resource_classes")["resource_classes"]))
    assert len(counts) == 1 and read(placement, *"abc") == {"c": IDLE}
    activity.publish(placement.client, "one", {}, NOW)
    assert placement.client.providers() == []


def test_a_server_that_has_moved_is_as_busy_as_either_host_says(placement):
    activity.publish(placement.client, "one", {"a": IDLE}, NOW)
    activity.publish(placement.client, "two", {"a": BUSY}, NOW)
    assert read(placement, "a") == {"a": BUSY}


def test_every_host_is_read_although_placement_limits_its_candidates(placement):
    settings = placement.service.conf_fixture
    # The older releases have no such limit.
    if "max_allocation_candidates" in settings.conf.placement:
        settings.config(max_allocation_candidates=1, group="placement")
    for name in "abc":
        activity.publish(placement.client, name, {name: IDLE}, NOW)
    assert read(placement, *"abc") == dict.fromkeys("abc", IDLE)


def test_the_broker_keeps_a_reading_for_a_minute_and_then_needs_placement(placement):
    def fail(*arguments, **query):
        raise CloudError("cannot reach Placement")

    activity.publish(placement.client, "one", {"a": IDLE, "b": BUSY}, NOW)
    cloud = SimpleNamespace(placement=placement.client)
    supply = Supply(cloud)
    assert supply.activity(["a"], NOW) == {"a": IDLE}
    cloud.placement = SimpleNamespace(get=fail)
    assert supply.activity(["b"], NOW + 59) == {"b": BUSY}
    with pytest.raises(CloudError):
        supply.activity(["a"], NOW + 60)
