"""The scheduler weigher, which picks the host."""

from __future__ import annotations

from typing import Any, Sequence

from nova.scheduler import weights

from nova_gpu.scheduler import settings
from nova_gpu.scheduler.choice import NEUTRAL, Choice, Rank

_SOFT_POLICIES = ("soft-affinity", "soft-anti-affinity")
# Many more would outweigh a host's failed builds.
_MOST_STEPS = 1000


class GpuWeigher(weights.BaseHostWeigher):
    """Turns the order that GpuFilter found into whole steps, with 0 for the best.

    Costs scaled to 0..1 would differ too little to outweigh Nova's other weighers. With these
    bounds Nova leaves the steps as they are.
    """

    minval = 0
    maxval = 1

    def __init__(self) -> None:
        # Nova asks for it once for each host, and looking up an option is slow.
        self._multiplier = float(settings.current().weight_multiplier)

    def weight_multiplier(self, host_state: Any) -> float:
        return self._multiplier

    def _weigh_object(self, host_state: Any, spec_obj: Any) -> float:
        return 0.0  # A rank means something only beside the others.

    def weigh_objects(self, weighed_obj_list: Sequence[Any], weight_properties: Any) -> list[int]:
        # A soft server group is the user's own wish for the host, so only spare tries rank lower.
        depth = 1 if _in_soft_group(weight_properties) else None
        ranks = [_rank(weighed.obj)[:depth] for weighed in weighed_obj_list]
        steps = {rank: -min(step, _MOST_STEPS) for step, rank in enumerate(sorted(set(ranks)))}
        return [steps[rank] for rank in ranks]


def _rank(state: Any) -> Rank:
    return state.rank if isinstance(state, Choice) else NEUTRAL


def _in_soft_group(spec: Any) -> bool:
    group = spec.instance_group if "instance_group" in spec else None
    return group is not None and "policy" in group and group.policy in _SOFT_POLICIES
