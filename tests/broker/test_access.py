"""Who gets a desktop, who can take it away, and which spares are fit to give."""

import dataclasses

import pytest

from tests.broker.client import identity
from tests.broker.fakes import ADMIN, POOL, student

READER = dataclasses.replace(student(1), roles=("reader",))
TOKENS = [
    READER,
    dataclasses.replace(READER, project_id="elsewhere"),
    dataclasses.replace(student(1), project_id="elsewhere"),
    dataclasses.replace(student(1), project_id="", roles=()),
]


@pytest.mark.parametrize("token", TOKENS)
@pytest.mark.parametrize("kind", ["personal", "floating"])
def test_a_users_lesser_token_does_nothing_to_their_desktop(world, kind, token):
    world.open_pool(kind=kind)
    path = f"/desktops/{world.request(1)}"
    world.call(token, "DELETE", path, 403)
    for action in ("destroy", "restart", "connections"):
        world.call(token, "POST", f"{path}/{action}", 403)
    assert world.desktop(1)["state"] == "ready"


def test_a_reader_of_an_entitled_project_gets_no_desktop(world):
    world.open_pool()
    world.call(READER, "POST", "/desktops", 404, json={"pool": "lab"})


def test_the_policy_file_can_name_another_member_role(new_world, tmp_path):
    (tmp_path / "policy.yaml").write_text('"gpu:desktop:member": "role:reader"\n')
    world = new_world(tmp_path)
    world.open_pool()
    world.call(READER, "POST", "/desktops", json={"pool": "lab"})


@pytest.mark.parametrize("scope", [{}, {"system": {"all": True}}, {"domain": {"id": "default"}}])
def test_an_admin_token_without_a_project_is_refused(world, scope):
    world.open_pool()
    environment = identity(dataclasses.replace(ADMIN, project_id=""), **scope)
    answer = world.call.client.delete("/v1/pools/lab?force=true", environ_base=environment)
    assert answer.status_code == 403 and "scoped to a project" in answer.text


def test_a_project_with_users_cannot_have_a_pool(world):
    world.broker.keystone.users["demo"] = ["ann@Default"]
    refusal = world.call(ADMIN, "POST", "/pools", 400, json={**POOL, "project": "demo"})
    assert "ann@Default could read, open and delete" in refusal["error"]["message"]


def test_a_pool_gives_out_nothing_while_its_project_has_users(world):
    world.open_pool()
    world.request(1)
    world.broker.keystone.users["desktops"] = ["ann@Default"]
    world.run(8)
    world.request(2)
    world.run()
    assert (world.desktop(1)["state"], world.desktop(2)["state"]) == ("ready", "queued")
    assert world.desktop(2)["waiting_for"] == "project-has-users"
    world.broker.keystone.users.clear()
    world.run(12)
    assert world.desktop(2)["state"] == "ready"


def spoil(world, server_id, how):
    if how == "card":
        world.nova.sick[server_id] = "its card is sick"
    elif how == "cell":
        world.nova.change(server_id, status="UNKNOWN")
    else:
        world.nova.change(server_id, host_status=how)


@pytest.mark.parametrize("how", ["card", "cell", "MAINTENANCE", "DOWN"])
def test_a_spare_on_a_bad_card_or_host_is_passed_over(world, how):
    world.open_pool(spares=2)
    bad, good = (spare.nova_id for spare in world.spares())
    spoil(world, bad, how)
    world.request(1)
    assert world.desktop(1)["server_id"] == good


@pytest.mark.parametrize("how", ["card", "MAINTENANCE"])
def test_such_a_spare_is_replaced_unasked_and_a_desktop_in_use_stays(world, how):
    world.open_pool()
    world.request(1)
    world.run()
    (spare,), used = world.spares(), world.desktop(1)["server_id"]
    for server_id in (spare.nova_id, used):
        spoil(world, server_id, how)
    world.run(10)
    assert [server.id for server in world.nova.deleted] == [spare.nova_id]
    assert world.call(ADMIN, "GET", "/pools/lab")["pool"]["ready"] == 1


def test_a_spare_whose_host_is_silent_stays_only_while_its_display_answers(world):
    world.open_pool()
    (spare,) = world.spares()
    world.nova.change(spare.nova_id, host_status="UNKNOWN")
    world.run()
    assert world.nova.deleted == []
    world.silent_hop = "network"
    world.run(8)
    assert [server.id for server in world.nova.deleted] == [spare.nova_id]
