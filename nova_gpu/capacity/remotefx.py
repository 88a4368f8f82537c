"""Whether a Hyper-V card can give a server the RemoteFX adapter that its flavor asks for."""

from __future__ import annotations

from nova_gpu.model.card import RemoteFx
from nova_gpu.model.request import RemoteFxRequest


def why_unfit(card: RemoteFx, wanted: RemoteFxRequest, free_mb: int) -> str | None:
    """Nova itself finds these out only as it starts the server, and the memory not even then."""
    most_monitors = dict(card.max_monitors).get(wanted.resolution)
    if most_monitors is None:
        return "os:resolution"
    if wanted.monitors > most_monitors:
        return "os:monitors"
    return "os:vram" if wanted.vram_mb > free_mb else None
