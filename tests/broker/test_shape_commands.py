"""What `card shapes`, `card change`, `capacity` and `explain` print of cards with shapes."""

from types import SimpleNamespace

import pytest

from nova_gpu.cli import shape
from nova_gpu.clients import cloud_state
from tests.broker.shaped import FIRST, SECOND, Shaped
from tests.broker.test_drain_commands import run  # noqa: F401


@pytest.fixture
def world(new_world, tmp_path, monkeypatch):
    made = new_world(tmp_path, Shaped)
    monkeypatch.setattr(cloud_state, "read", lambda _: made.nova.survey())
    monkeypatch.setattr(shape, "time", SimpleNamespace(time=made.db.clock))
    made.boot("bio")
    return made


def test_capacity_and_explain_name_the_cards_that_could_change(run):  # noqa: F811
    changes = {row["flavor"]: row["changes"] for row in run("capacity")[1]}
    assert changes["vgpu"] == []
    assert [(c["address"], c["shape"], c["could_become"], c["when"]) for c in changes["whole"]] == [
        (FIRST, "4Q", "16Q", "once it has none but harvest servers; one slot is in use"),
        (SECOND, "4Q", "16Q", "in a few minutes, since it is empty"),
    ]
    told = run("explain", "whole")[1]
    assert (told["can_start"], told["changes"]) == (0, changes["whole"])


def test_a_card_is_pinned_listed_and_let_go(run, world):  # noqa: F811
    assert run("card", "change", "a", SECOND, "--shape", "16Q")[1]["next_shape"] == "16Q"
    world.minutes(4)
    rows = run("card", "shapes")[1]
    assert [(row["shape"], row["pinned"]) for row in rows] == [("4Q", False), ("16Q", True)]
    assert run("card", "change", "a", SECOND, "--follow-demand")[1]["pinned"] is False
