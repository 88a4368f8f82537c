"""Whom a card's steps would disturb, and what they would take from Nova."""

from __future__ import annotations

from typing import Iterator, Sequence

from nova_gpu.errors import LayoutError
from nova_gpu.model.card import Card, Mode
from nova_gpu.model.change import (
    INTEL_DRIVERS,
    PF_STUB,
    RESTORING,
    Action,
    CardState,
    Offered,
    Step,
)
from nova_gpu.model.layout import Use
from nova_gpu.model.resource_names import MDEV_CLASS, VF_CLASS

_ON_ONE_MDEV = (Action.UNDEFINE_VGPU, Action.REMOVE_VGPU)
_ON_ONE_VGPU = (*_ON_ONE_MDEV, Action.CLEAR_PROFILE)


def check_harmless(state: CardState, steps: Sequence[Step], offered: Offered) -> None:
    """Raise LayoutError if a step would take the console, or anything that is in use."""
    card = state.card
    unbinds = card.driver not in INTEL_DRIVERS or any(s.action is Action.BIND for s in steps)
    if steps and card.host_console and unbinds:
        raise LayoutError(
            "it is the host's own console; give it `mode: off`, or make another adapter the "
            "primary one in the firmware"
        )
    enables_mig = any(step.action is Action.ENABLE_MIG for step in steps)
    for step in steps:
        if step.action is Action.DISABLE_VFS and enables_mig and not card.vgpus:
            continue  # These VFs are empty, and come back once the mode is set.
        for holder in holders(state, step):
            raise LayoutError(in_use(holder))
        takes_card = _takes_card(card, step, offered)
        if (takes_card or _takes_slices(card, step, offered)) and not state.guests_known:
            raise LayoutError(
                f"{'it' if takes_card else 'its vGPUs'} may be in use by a server, and only "
                "libvirt can tell; name it with --uri"
            )


def withdraws(state: CardState, steps: Sequence[Step], offered: Offered) -> bool:
    return offered.use is not None and any(
        step.action in (Action.CLEAR_MIG, Action.DISABLE_MIG)
        or _takes_slices(state.card, step, offered)
        or _takes_card(state.card, step, offered)
        for step in steps
    )


def _takes_slices(card: Card, step: Step, offered: Offered) -> bool:
    if step.action is Action.DISABLE_VFS:
        return card.mode is Mode.SRIOV and bool(card.profiles)
    return step.action in _ON_ONE_VGPU or (step.action is Action.BIND and offered.use is Use.VGPU)


def _takes_card(card: Card, step: Step, offered: Offered) -> bool:
    """Return whether the step takes a whole card that a guest may have unseen, as under Xen."""
    return step.action is Action.RELEASE and (
        card.driver == "pciback" or (offered.use is Use.PASSTHROUGH and card.driver != PF_STUB)
    )


def holders(state: CardState, step: Step) -> Iterator[str]:
    whole = {state.card.address, *(other.address for other in state.card.companions)}
    named = {claim.mdev for claim in state.claims if claim.mdev and claim.from_nova}
    for claim in state.claims:
        # An allocation names no mdev, and is that of a card's VF if the class is not the card's.
        has_whole = (
            claim.address in whole
            and not claim.mdev
            and not (claim.resource_class and state.card.mode is not Mode.PASSTHROUGH)
            and not (claim.resource_class or "").startswith(("VGPU", MDEV_CLASS, VF_CLASS))
        )
        if claim.on_host:
            # Unbinding would hang. NVIDIA and Intel refuse whatever else is unsafe.
            is_intels = state.card.driver in INTEL_DRIVERS and claim.address == state.card.address
            is_guarded = is_intels or state.card.vendor_id == "10de"
            disturbed = step.action is Action.BIND or not is_guarded
        elif step.action is Action.STOP_VGPU:
            disturbed = claim.open and claim.mdev == step.value
        elif step.action in _ON_ONE_MDEV:
            allocated = bool(claim.resource_class) and claim.address == step.device and not named
            disturbed = claim.mdev == step.value or (allocated and not has_whole)
        elif step.action is Action.CLEAR_PROFILE:
            disturbed = claim.address == step.device or bool(claim.resource_class)
        elif step.action is Action.BIND:
            disturbed = not has_whole or (claim.open and claim.address == step.device)
        elif step.action is Action.RELEASE:
            disturbed = has_whole or claim.open
        elif step.action in (*RESTORING, Action.DISABLE_MIXED_SIZES):
            rebinds = step.action in (Action.ENABLE_MIG, Action.ENABLE_VFS)
            disturbed = has_whole or (claim.open and rebinds)
        else:
            disturbed = True
        if disturbed:
            yield claim.holder


def in_use(holder: str) -> str:
    return f"it is in use by {holder}; stop that process, or shelve, migrate or delete that server"
