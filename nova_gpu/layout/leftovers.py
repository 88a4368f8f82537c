"""Tell which of Nova's mdev providers its settings have left behind.

Nova updates the provider of each parent that its settings name, and never deletes the others. A
server that is allocated one of those boots without a GPU, or not at all.
"""

from __future__ import annotations

from nova_gpu.layout.novaconf import ComputeSettings
from nova_gpu.model.card import Host


def is_left_over(parent: str, host: Host, settings: ComputeSettings) -> bool:
    """Return whether the settings offer no mdev on the function at this address."""
    kind = settings.type_of(parent)
    if kind is None or kind.addresses:
        return kind is None
    for card in host.cards:
        if parent == card.address or any(vf.address == parent for vf in card.vfs):
            return card.profile(kind.id) is None
    # The function is gone, cannot be read, or is no GPU and so has none of NVIDIA's types.
    return kind.id.startswith("nvidia-") and not host.problems
