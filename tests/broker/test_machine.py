import dataclasses
import itertools

import pytest

from nova_gpu.broker.executor import machine
from nova_gpu.broker.executor.machine import Goal, Intent
from nova_gpu.broker.openstack.nova import NovaServer

DAY_S = 86400
STATUSES = ("ACTIVE", "BUILD", "ERROR", "PAUSED", "RESCUE", "SHELVED", "SHUTOFF", "SUSPENDED")
STATUSES += ("VERIFY_RESIZE",)
TASKS = (None, "shelving", "spawning", "unshelving", "powering-on", "one-of-a-later-release")
KINDS = [{"repeats": True, "boot_limit_s": 900}, {"must_yield": True}]


@pytest.mark.parametrize("kind", KINDS)
def test_no_state_of_a_server_makes_a_shelve_wait_for_ever(kind):
    for status, task in itertools.product(STATUSES, TASKS):
        server = NovaServer("id", status, task, node="host", updated_at=0)
        intent = Intent(Goal.SHELVE, since=0, asked_at=DAY_S, **kind)
        call = machine.next_call(intent, server, 2 * DAY_S)
        failure = machine.failure(intent, server, 2 * DAY_S)
        assert failure or (status, call.action) == ("SHELVED", "shelve_offload"), server


@pytest.mark.parametrize("goal", [Goal.BOOT, Goal.WAKE])
def test_no_task_makes_a_start_wait_for_ever(goal):
    for status, task in itertools.product(STATUSES, TASKS[1:]):
        server = NovaServer("id", status, task, updated_at=0)
        intent = Intent(goal, since=0, asked_at=0)
        assert machine.failure(intent, server, 60) is None
        assert machine.failure(intent, server, DAY_S).cause is machine.Cause.STUCK


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_goal_to_delete_deletes_and_no_call_wipes_an_ephemeral_disk(kind):
    for goal, status in itertools.product(set(Goal) - {Goal.DELETE}, STATUSES):
        server = NovaServer("id", status, flavor={"ephemeral": 20})
        call = machine.next_call(Intent(goal, 0, **kind), server, DAY_S)
        assert call is None or call.action not in ("delete", "shelve", "shelve_offload")


def test_a_server_is_created_once_unless_its_intent_repeats():
    asked = Intent(Goal.BOOT, since=0, asked_at=0)
    assert machine.next_call(asked, None, DAY_S) is None
    assert machine.failure(asked, None, DAY_S).text == "Nova never got the request"
    again = dataclasses.replace(asked, repeats=True)
    assert [machine.next_call(again, None, at) for at in (29, 30)] == [None, ("create", False)]


def test_a_server_that_must_yield_cannot_hide_in_rescue_and_is_never_rebooted():
    parking = Intent(Goal.SHELVE, since=0, must_yield=True)
    rescued = NovaServer("id", "RESCUE", node="host")
    assert machine.failure(parking, rescued, 60) is None
    assert machine.failure(parking, rescued, 120).cause is machine.Cause.NO_EFFECT
    waking = Intent(Goal.WAKE, since=0, must_yield=True)
    for status in ("ACTIVE", "ERROR"):
        assert machine.next_call(waking, NovaServer("id", status), 0) is None
