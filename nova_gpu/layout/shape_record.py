"""Keep cards' shapes in a section of nova-compute's generated file, which Nova passes over.

They are thus written in one step with the settings of the shape that a card has, and the agent
needs no access to the layout.
"""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from oslo_config import cfg

from nova_gpu.errors import ConfigError
from nova_gpu.layout.conf_files import Conf
from nova_gpu.model.card import Mode, Profile
from nova_gpu.model.cloud import Offer, Shape
from nova_gpu.model.layout import CardShapes, Slicing

GROUP = "gpu_shapes"
CARD = cfg.MultiStrOpt("card", default=[])


def encode(card: CardShapes) -> str:
    fields = dataclasses.asdict(card, dict_factory=_without_nones)
    return json.dumps(fields).replace("$", "\\u0024")  # oslo.config would expand it.


def read(conf: Conf) -> tuple[CardShapes, ...]:
    try:
        return tuple(_card(json.loads(line)) for line in conf.get(GROUP, CARD))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ConfigError(
            f"[{GROUP}] is not as it was generated ({error!r}); remove that section, and run "
            "`nova-gpu layout render --write`"
        ) from error


def _without_nones(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in pairs if value is not None}


def _card(fields: dict[str, Any]) -> CardShapes:
    shapes = tuple(
        Shape(each["name"], Mode(each["mode"]), tuple(Offer(**offer) for offer in each["offers"]))
        for each in fields["shapes"]
    )
    slicing = _slicing(fields["slicing"]) if "slicing" in fields else None
    return CardShapes(fields["address"], fields["ids"], fields["now"], shapes, slicing)


def _slicing(fields: dict[str, Any]) -> Slicing:
    unsized: dict[str, Any] = {"framebuffer_mb": None}
    profiles = tuple(Profile(**{**unsized, **each}) for each in fields["profiles"])
    return Slicing(Mode(fields["mode"]), profiles, fields["vfs"], fields["vf_product_id"])
