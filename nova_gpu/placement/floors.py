"""A host's floors, as one more provider under its node. Each number is an inventory's total."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Mapping, Sequence

from nova_gpu.model.floors import Floor
from nova_gpu.model.resource_names import PREFIX
from nova_gpu.placement.client import PlacementClient
from nova_gpu.placement.holds import write_child

_FLOOR = PREFIX + "FLOOR_"
_FIRST = f"{_FLOOR}0_KEY"
_OF = "OF_"
_NAME_SUFFIX = "_nova-gpu-floors"
# A total must fit in 31 bits, so times are counted from 2020. None can be 0, which is left out.
_EPOCH = 1_577_836_800


def floors_in(tree: Mapping[str, Any]) -> tuple[Floor, ...]:
    """`tree` has the summaries of one node's providers."""
    own = (each["resources"] for each in tree.values() if _FIRST in each["resources"])
    stock: Mapping[str, Any] = next(own, {})
    totals: dict[int, dict[str, int]] = defaultdict(dict)
    for name, usage in stock.items():
        number, _, part = name[len(_FLOOR) :].partition("_")
        if name.startswith(_FLOOR) and number.isdigit():
            totals[int(number)][part] = usage["capacity"]
    return tuple(
        Floor(
            own.get("KEY", 0),
            _EPOCH + own["START"] if "START" in own else 0,
            _EPOCH + own.get("END", 0),
            {part[len(_OF) :]: total for part, total in own.items() if part.startswith(_OF)},
            own.get("MOST", 0),
        )
        for _, own in sorted(totals.items())
    )


def publish(
    client: PlacementClient, node_uuid: str, node_name: str, floors: Sequence[Floor]
) -> None:
    totals = {}
    for number, floor in enumerate(floors):
        parts = {"KEY": floor.key, "START": floor.start - _EPOCH, "END": floor.end - _EPOCH}
        parts.update({_OF + name: n for name, n in floor.amounts.items()}, MOST=floor.most)
        totals.update({f"{_FLOOR}{number}_{part}": n for part, n in parts.items() if n > 0})
    write_child(client, node_uuid, node_name + _NAME_SUFFIX, totals)
