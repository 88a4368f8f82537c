"""Find room on a card for a set of MIG instances."""

from __future__ import annotations

from typing import Sequence

from nova_gpu.model.change import MigInstance


def place(
    wanted: Sequence[int], allowed: Sequence[MigInstance], kept: Sequence[MigInstance] = ()
) -> list[MigInstance] | None:
    """Return where each wanted profile goes beside those `kept`, or None if not all can fit.

    The driver's own choice for one instance can leave no place for the next.
    """
    if not wanted:
        return []
    for option in allowed:
        if option.profile == wanted[0] and not any(_overlap(option, other) for other in kept):
            # Instances of one profile are alike, so trying them in one order is enough.
            later = [p for p in allowed if p.profile != option.profile or p.start > option.start]
            rest = place(wanted[1:], later, [*kept, option])
            if rest is not None:
                return [option, *rest]
    return None


def _overlap(one: MigInstance, other: MigInstance) -> bool:
    return one.start < other.start + other.size and other.start < one.start + one.size
