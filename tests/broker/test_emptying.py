"""The last desktops leave a card that harvest work wants. There are two hosts, in memory."""

import pytest

from nova_gpu.broker.db.research_tables import Notice
from nova_gpu.broker.db.shape_tables import DesktopMove
from nova_gpu.broker.db.tables import Setting
from nova_gpu.broker.shapes import moves
from nova_gpu.model.times import timestamp
from tests.broker.fakes import ADMIN, student
from tests.broker.shaped import FIRST, SECOND, Shaped
from tests.broker.test_shapes import harvest

MOVES = ("live_migrate", "migrate", "shelve", "delete", "reboot", "stop")


@pytest.fixture
def world(new_world, tmp_path):
    """Users 0 and 1 are on the first host, and 4 and 5 on the second. The others have gone."""
    world = new_world(tmp_path, Shaped)
    world.nova.host_of[SECOND] = "b"
    world.open_pool(1, spares=0, maximum=8, idle_minutes=0)
    for number in range(6):
        world.request(number)
        world.run(5)
    for number in (2, 3):
        world.release(number)
    world.run(2)
    world.run(1, after_minutes=70)
    assert hosts(world) == ["a", "a", "b", "b"]
    world.nova.calls.clear()
    return world


def hosts(world):
    return [world.nova.servers[world.lease(n).server.nova_id].node for n in (0, 1, 4, 5)]


def calls(world):
    return [call[0] for call in world.nova.calls if call[0] in MOVES]


def first_move(world):
    """Return it while Nova is making it."""
    harvest(world, 1)
    for _ in range(10):
        if not calls(world):
            world.nova.settle()
            world.db.clock.now += 30
            world.go_round()
    (move,) = world.rows(DesktopMove)
    return move


def test_a_card_is_emptied_for_a_job_and_its_desktops_stay_ready(world):
    world.minutes(3)
    assert calls(world) == []
    harvest(world, 2)
    for _ in range(12):
        world.minutes(1)
        assert {world.desktop(n)["state"] for n in (0, 1, 4, 5)} == {"ready"}
    assert hosts(world) == ["b"] * 4 and calls(world) == ["live_migrate"] * 2
    assert world.nova.shapes == {FIRST: "16Q", SECOND: "4Q"} and len(world.running("physics")) == 1
    assert world.reasons("moved") == ["live, to b"] * 2 and world.rows(Notice) == []
    first, second = sorted(move.began_at for move in world.rows(DesktopMove))
    assert first < second, "the first shows whether Nova can move them at all"


def test_a_new_broker_carries_the_moves_through_from_any_step(world):
    harvest(world, 1)
    for _ in range(8):
        world.loop = world.new_loop()
        world.run(3, after_minutes=1)
        world.run(1, after_minutes=1)
    assert calls(world) == ["live_migrate"] * 2 and len(world.running("physics")) == 1


@pytest.mark.parametrize("obstacle", ["option", "dry run", "paused", "locked", "off", "class"])
def test_what_keeps_them_where_they_are(world, obstacle):
    world.set(move_desktops=obstacle != "option", dry_run=obstacle == "dry run")
    world.pause(obstacle == "paused")
    for number in (0, 4):
        facts = {"locked": {"is_locked": True}, "off": {"status": "SHUTOFF"}}.get(obstacle, {})
        world.nova.change(world.lease(number).server.nova_id, **facts)
    if obstacle == "class":
        start, end = (timestamp(world.now + 60 * n) for n in (-5, 30))
        world.change_pool(timetable=[f"{start[:10]} {start[11:16]}-{end[11:16]} seats=4"])
    harvest(world, 1)
    world.minutes(8)
    assert calls(world) == []


@pytest.mark.parametrize("how", ["refused", "broken"])
def test_where_nova_cannot_move_them_it_is_asked_rarely_and_in_no_other_way(world, how):
    setattr(world.nova, how, {"live_migrate": "refused"})
    harvest(world, 1)
    world.minutes(6)
    assert calls(world) == ["live_migrate"]
    world.wait(50, 25)
    assert calls(world) == ["live_migrate"]
    world.wait(400, 20)
    assert calls(world) == ["live_migrate"] * 2 and hosts(world) == ["a", "a", "b", "b"]
    assert {move.target for move in world.rows(DesktopMove)} == {"a", "b"}, "once each way"
    assert sum("not moved for a while" in each for each in world.reasons("notice")) == 2


def test_after_a_move_that_broke_a_desktop_none_is_tried_for_a_week(world):
    move = first_move(world)
    world.nova.change(move.server_id, status="ERROR", task=None, fault="QEMU died")
    world.minutes(2)
    world.wait(6 * 24 * 60, 24 * 60)
    assert calls(world).count("live_migrate") == 1


def test_no_card_of_either_host_is_changed_while_a_desktop_moves(world):
    third = "0000:41:00.0"
    world.nova.shapes[third], world.nova.host_of[third] = "16Q", "b"
    world.boot("bio", flavor="whole")
    world.minutes(2)
    first_leader, world.loop = world.loop, world.new_loop()
    move = first_move(world)
    world.call(ADMIN, "PUT", f"/hosts/b/cards/{third}/shape", json={"shape": "4Q"})
    with world.db.transaction() as session:
        session.merge(Setting(name="leader", value="", expires_at=0))
    world.loop = first_leader
    for _ in range(3):
        world.db.clock.now += 20
        world.go_round()
    assert (move.target, world.nova.changes) == ("b", {})
    world.run(3)
    assert list(world.nova.changes) == [third]


def test_only_its_own_user_is_told_and_only_during_the_move(world):
    move = first_move(world)
    told = {d["server_id"]: d["notice"] for n in (0, 1, 4, 5) if (d := world.desktop(n))["notice"]}
    assert [(key, notice["action"]) for key, notice in told.items()] == [(move.server_id, "pause")]
    world.minutes(6)
    assert [world.desktop(n)["notice"] for n in (0, 1)] == [None, None]


def test_a_move_of_which_nova_knows_nothing_is_given_up(world):
    world.nova.change(first_move(world).server_id, status="UNKNOWN", task=None)
    world.wait(130, 65)
    assert [move.result for move in world.rows(DesktopMove)] == ["broken"]


def test_a_move_whose_slot_a_boot_took_first_is_no_failure(world):
    move = first_move(world)
    world.nova.change(move.server_id, task=None)
    for _ in range(2):
        world.nova.cards[world.nova.add("vgpu", status="ACTIVE", task=None, node="b")] = SECOND
    world.minutes(2)
    assert [move.result for move in world.rows(DesktopMove)] == ["dropped"]


def test_the_pause_runs_from_a_failure_and_counts_moves_that_began_together_once():
    def batch(began_h, *results):
        times = {"began_at": began_h * 3600, "ended_at": (began_h + 1) * 3600}
        return [DesktopMove(result=result, **times) for result in results]

    mixed = batch(0, "failed", "failed", "failed", "done")
    assert (moves.paused_until(mixed) / 3600, moves.is_proven(mixed)) == (2, False)
    assert moves.paused_until(mixed + batch(2, "failed")) / 3600 == 5
    assert moves.paused_until(mixed + batch(2, "done") + batch(4, "failed")) / 3600 == 6


def test_a_user_can_leave_during_the_move(world):
    move = first_move(world)
    number = next(n for n in (0, 1) if world.lease(n).server.nova_id == move.server_id)
    world.call(student(number), "DELETE", f"/desktops/{world.lease(number).id}", 204)
    world.go_round()
    world.minutes(10)
    assert len(world.running("physics")) == 1 and world.reasons("notice") == []


@pytest.mark.parametrize("spares", [1, 2])
def test_a_spare_is_replaced_elsewhere_unless_it_is_the_last(world, spares):
    for number in (0, 1, 5):
        world.release(number)
    world.change_pool(spares=spares)
    world.minutes(2)
    for spare, card in zip(world.spares(), (FIRST, SECOND)):
        world.nova.cards[spare.nova_id] = card
        world.nova.change(spare.nova_id, node=world.nova.host_of[card])
    # The user's desktop is not to move to the spare's card instead.
    world.nova.change(world.lease(4).server.nova_id, is_locked=True)
    harvest(world, 1)
    world.minutes(8)
    where = [world.nova.servers[row.nova_id].node for row in world.spares()]
    assert (where, len(world.running("physics"))) == ((["a"], 0), (["b", "b"], 1))[spares - 1]
    assert "live_migrate" not in calls(world)


def test_a_users_warning_stands_through_a_move(world):
    server_id = world.lease(0).server.nova_id
    world.change_pool(idle_minutes=75)
    world.run(2)
    warned_at = world.lease(0).warned_at
    world.nova.change(server_id, status="MIGRATING", task="migrating")
    world.go_round()
    assert warned_at is not None and world.lease(0).warned_at == warned_at
