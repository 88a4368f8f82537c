"""Whether a card may serve a request."""

from __future__ import annotations

import functools

from nova_gpu.model.cloud import CardFacts, Offer, State
from nova_gpu.model.model_names import model_matches, slug, vendor_name
from nova_gpu.model.request import Constraints


def why_unfit(card: CardFacts, offer: Offer | None, wanted: Constraints) -> str | None:
    """The card's state if it is out of service, or else the first extra spec that it fails."""
    if card.state is not State.OK:
        return str(card.state.value)
    if wanted.invalid:
        return wanted.invalid[0]
    if wanted.vendors and {card.vendor_id, vendor_name(card.vendor_id)}.isdisjoint(wanted.vendors):
        return "gpu:vendor"
    if wanted.models and not _is_any_model(
        wanted.models, card.model, card.vendor_id, card.product_id
    ):
        return "gpu:model"
    profile = offer.profile if offer else None
    if wanted.profiles and not _is_any_profile(wanted.profiles, profile):
        return "gpu:profile"
    # An unknown size does not pass: the flavor promised its user at least this much.
    if wanted.min_memory_mb > ((offer.memory_mb if offer else None) or 0):
        return "gpu:min_memory_mb"
    return None


@functools.lru_cache(maxsize=1024)
def _is_any_model(wanted: tuple[str, ...], model: str, vendor_id: str, product_id: str) -> bool:
    return any(model_matches(name, model, f"{vendor_id}:{product_id}") for name in wanted)


@functools.lru_cache(maxsize=1024)
def _is_any_profile(wanted: tuple[str, ...], profile: str | None) -> bool:
    """`4Q` is any card's 4Q."""
    return profile is not None and any(f"-{profile}".endswith(f"-{slug(name)}") for name in wanted)
