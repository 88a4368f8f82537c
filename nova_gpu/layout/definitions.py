"""Choose the inactive mdevs that must be undefined.

Nova defines each mdev for good. nova-compute starts every inactive one as it starts, and does not
start itself if one of them cannot.
"""

from __future__ import annotations

from collections import Counter
from typing import Collection, Mapping

from nova_gpu.model.card import Vgpu
from nova_gpu.model.change import CardState


def surplus(state: CardState, counts: Mapping[str, int], held: Collection[Vgpu]) -> list[Vgpu]:
    """Return the inactive mdevs beyond `counts`, which are by profile ID. 0 sets no limit.

    Live mdevs and those `held` by a server stay, and count first.
    """
    kept = Counter(vgpu.profile_id for vgpu in (*state.card.vgpus, *held))
    found = []
    for vgpu in state.inactive:
        most = counts.get(vgpu.profile_id)
        if vgpu in held:
            continue
        if most is None or 0 < most <= kept[vgpu.profile_id]:
            found.append(vgpu)
        else:
            kept[vgpu.profile_id] += 1
    return found
