"""How a card's change of shape is written as traits of its provider.

They lack our prefix, since an agent removes the traits with it that it does not know.
"""

from __future__ import annotations

import re
from typing import Iterable, Iterator

from nova_gpu.model.cloud import ChangeStage, ShapeChange

CHANGE = "CUSTOM_GPU_CHANGE_"
# The card's CORDONED is only for the change, and is no operator's.
CORDONS = CHANGE + "CORDONS"

_REASON = CHANGE + "REASON_"
_STAGE = re.compile(CHANGE + r"(ASKED|STARTED|FAILED)_(\d+)_[0-9A-F]+_TO_((?:[0-9A-F]{2})+)")
_DIGITS_A_TRAIT = 200


def encode_text(prefix: str, text: str) -> Iterator[str]:
    """Yield the numbered traits that hold a text, as UTF-8 in hex."""
    digits = text.encode().hex().upper()
    for index, at in enumerate(range(0, len(digits), _DIGITS_A_TRAIT)):
        yield f"{prefix}{index}_{digits[at : at + _DIGITS_A_TRAIT]}"


def decode_text(prefix: str, traits: Iterable[str]) -> str | None:
    digits = "".join(t.rpartition("_")[2] for t in sorted(traits) if t.startswith(prefix))
    readable = re.fullmatch("(?:[0-9A-F]{2})+", digits)
    return bytes.fromhex(digits).decode(errors="replace") if readable else None


def encode_change(change: ShapeChange, provider_uuid: str) -> set[str]:
    """The provider's UUID makes the stage's trait one card's own, which is then safe to delete."""
    stage = f"{CHANGE}{change.stage.name}_{int(change.since)}_{provider_uuid[:8]}"
    return {
        f"{stage}_TO_{change.shape.encode().hex()}".upper(),
        *encode_text(_REASON, change.reason),
    }


def decode_change(traits: Iterable[str]) -> ShapeChange | None:
    marks = sorted(trait for trait in traits if trait.startswith(CHANGE))
    for found in filter(None, map(_STAGE.fullmatch, marks)):
        shape = bytes.fromhex(found[3]).decode(errors="replace")
        reason = decode_text(_REASON, marks) or ""
        return ShapeChange(shape, ChangeStage[found[1]], float(found[2]), reason)
    return None


def is_under_way(change: ShapeChange | None) -> bool:
    return change is not None and change.stage is not ChangeStage.FAILED
