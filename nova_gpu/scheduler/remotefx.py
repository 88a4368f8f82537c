"""Judge a Hyper-V host for RemoteFX, whose video memory Nova does not track."""

from __future__ import annotations

import time
from typing import Iterable, Tuple

from nova_gpu.capacity import card_match, remotefx
from nova_gpu.model.cloud import GpuHost
from nova_gpu.model.request import RemoteFxRequest
from nova_gpu.model.resource_names import REMOTEFX_CLASS
from nova_gpu.packing.sizes import CardCapacity
from nova_gpu.scheduler.request import GpuRequest
from nova_gpu.scheduler.verdict import Verdict

# Long enough for a server to start, and for the agent to report the memory that it took.
PROMISE_S = 180

# A host, its card, and MiB.
Promise = Tuple[str, str, int]


class VideoMemory:
    """The video memory promised to servers that the agent does not see running yet.

    A promise is kept as a ceiling on the free memory, so that no server counts twice.
    """

    def __init__(self) -> None:
        self._ceilings: dict[tuple[str, str], tuple[float, int]] = {}

    def judge(self, host: GpuHost, request: GpuRequest, wanted: RemoteFxRequest) -> Verdict:
        loads, refusals = self._loads(host, request, wanted)
        if not loads:
            return Verdict(refusals=refusals or {host.name: "no RemoteFX"})
        return Verdict(loads, [(loads[_roomiest(loads)], wanted.vram_mb)])

    def judge_as_last_known(
        self, host: GpuHost, request: GpuRequest, wanted: RemoteFxRequest
    ) -> Verdict:
        """Return the verdict of `judge`, but refuse nothing for an old figure of free memory."""
        verdict = self.judge(host, request, wanted)
        return Verdict() if "os:vram" in verdict.refusals.values() else verdict

    def promise(self, host: GpuHost, request: GpuRequest, wanted: RemoteFxRequest) -> list[Promise]:
        loads, _ = self._loads(host, request, wanted)
        if not loads:
            return []
        card = _roomiest(loads)
        self._ceilings[host.uuid, card] = time.monotonic(), loads[card].free - wanted.vram_mb
        return [(host.uuid, card, wanted.vram_mb)]

    def withdraw(self, promises: Iterable[Promise]) -> None:
        for host, card, vram_mb in promises:
            made_at, ceiling_mb = self._ceilings[host, card]
            self._ceilings[host, card] = made_at, ceiling_mb + vram_mb

    def _loads(
        self, host: GpuHost, request: GpuRequest, wanted: RemoteFxRequest
    ) -> tuple[dict[str, CardCapacity], dict[str, str]]:
        """Return the cards that fit, in MiB, and why the others do not."""
        loads, refusals = {}, {}
        for card in host.cards.values():
            offer = card.offer(REMOTEFX_CLASS)
            if offer is None or card.remotefx is None:
                continue
            unfit = card_match.why_unfit(card, offer, request.constraints)
            if unfit is not None:
                return {}, {card.address: unfit}  # Hyper-V could pick this very card.
            free_mb = card.remotefx.available_mb
            made_at, ceiling_mb = self._ceilings.get((host.uuid, card.address), (None, 0))
            if made_at is not None and time.monotonic() - made_at < PROMISE_S:
                free_mb = min(free_mb, ceiling_mb)
            unfit = remotefx.why_unfit(card.remotefx, wanted, free_mb)
            if unfit is None:
                loads[card.address] = CardCapacity(card.remotefx.total_mb, free_mb)
            else:
                refusals[card.address] = unfit
        return loads, refusals


def _roomiest(loads: dict[str, CardCapacity]) -> str:
    return max(loads, key=lambda address: loads[address].free)
