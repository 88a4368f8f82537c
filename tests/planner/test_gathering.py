import itertools
import random

import pytest

from nova_gpu.planner import gathering
from nova_gpu.planner.drains import Kind, Resident, Way
from nova_gpu.planner.inventory import Footprint, Inventory

SLOTS = 4


def cloud(used, **facts):
    """`used` has, by host, the servers on each card. The flavor wants a whole card."""
    cards = {host: [f"card {n}" for n in range(len(own))] for host, own in used.items()}
    free = {h: {c: SLOTS - n for c, n in zip(cards[h], used[h])} for h in used}
    small = Footprint("T4", {}, 1, cards)

    def residents(host):
        return [
            Resident(f"{host} {card} {n}", Kind.SERVER, small, host, {card: 1}, **facts)
            for card, count in zip(cards[host], used[host])
            for n in range(count)
        ]

    return Footprint("T4", {}, SLOTS, cards, together=SLOTS), Inventory(free), residents


def test_a_server_changes_its_card_only_if_no_other_host_has_room():
    found = gathering.fewest_moves(*cloud({"a": [1, 3], "b": [4, 4]}))
    assert {key: step[:2] for key, step in found.steps.items()} == {
        "a card 0 0": (Way.RESEAT, True)
    }
    found = gathering.fewest_moves(*cloud({"a": [1, 3], "b": [4, 3]}))
    assert [(step.way, step.disturbs, step.target) for step in found.steps.values()] == [
        (Way.LIVE, False, "b")
    ]


@pytest.mark.parametrize(
    "facts",
    [
        {"obstacles": {Way.SHELVE: "a disk"}},
        {"obstacles": {Way.RESEAT: "spread"}},
        {"is_off": True},
    ],
)
def test_no_card_is_changed_at_a_loss(facts):
    assert gathering.fewest_moves(*cloud({"a": [1, 3]}, **facts)) is None


def test_the_moves_are_the_fewest():
    """A card can be emptied whenever a card's worth is free, so the emptiest is the best."""
    chance = random.Random(1)
    for _ in range(200):
        used = {host: [chance.randint(1, SLOTS) for _ in range(2)] for host in "abc"}
        counts = list(itertools.chain(*used.values()))
        found = gathering.fewest_moves(*cloud(used), largest=1)
        is_enough = sum(SLOTS - count for count in counts) >= SLOTS
        assert (found and len(found.steps)) == (min(counts) if is_enough else None), used
