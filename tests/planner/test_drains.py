import pytest

from nova_gpu.planner import drains
from nova_gpu.planner.claims import Claim, Rank
from nova_gpu.planner.drains import Kind, Resident, Way
from nova_gpu.planner.inventory import ChangeableCard, Footprint, Inventory

SHAPES = {"whole": {"whole": 1}, "halves": {"half": 2}}
HALF = Footprint("half", {}, 1, {"a": ["half"], "b": ["half"]})
JOB = Claim(
    "job",
    "",
    Footprint("whole", {}, 1, {"b": ["whole"]}),
    Rank.HARVEST,
    host="b",
    takes={"whole": 1},
)


@pytest.mark.parametrize(
    ("free", "lent", "facts", "moved"),
    [
        (1, [], {}, 2),
        (0, [JOB], {}, 2),
        (0, [], {"asked": "halves", "is_started": True}, 2),
        (0, [], {}, 0),
        (1, [], {"pinned": "whole"}, 0),
    ],
    ids=["empty", "lent", "changing", "in use", "pinned"],
)
def test_a_card_that_could_change_its_shape_is_room(free, lent, facts, moved):
    card = ChangeableCard("b", "card", "whole", {"whole": 1}, SHAPES, **facts)
    inventory = Inventory({"a": {"half": 0}, "b": {"whole": free}}, changeable=[card])
    residents = [Resident(str(number), Kind.SERVER, HALF, "a") for number in range(3)]
    ways = [step.way for step in drains.steps(residents, inventory, ["a"], lent).values()]
    assert ways == [Way.LIVE] * moved + [Way.SHELVE] * (3 - moved)
