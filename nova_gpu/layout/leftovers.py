"""Tell which of Nova's mdev providers its settings have left behind.

Nova updates the provider of each parent that its settings name, and never deletes the others. A
server that is allocated one of those boots without a GPU, or not at all.
"""

from __future__ import annotations

import dataclasses

from nova_gpu.layout.novaconf import ComputeSettings, MdevType
from nova_gpu.model.card import Host
from nova_gpu.model.release import Target


def as_nova_reads(settings: ComputeSettings, target: Target) -> ComputeSettings:
    """The settings without the mdev sections that this release ignores."""
    types = settings.mdev_types
    if target.reads_mdev_sections and (len(types) > 1 or target.reads_a_lone_mdev_type):
        return settings
    return dataclasses.replace(settings, mdev_types=tuple(MdevType(t.id) for t in types[:1]))


def is_left_over(parent: str, host: Host, settings: ComputeSettings) -> bool:
    """Whether the settings offer no mdev on the function at this address."""
    types = settings.mdev_types
    if any(address.lower() == parent for kind in types for address in kind.addresses):
        return False
    default = next((kind.id for kind in types if not kind.addresses), None)
    if default is None:
        return True
    for card in host.cards:
        if parent == card.address or any(vf.address == parent for vf in card.vfs):
            return card.profile(default) is None
    # The function is gone, cannot be read, or is no GPU and so has none of NVIDIA's types.
    return default.startswith("nvidia-") and not host.problems
