"""The names of vendors and models, in the forms that people and Placement write them."""

from __future__ import annotations

import re
from typing import Sequence

from nova_gpu.model.product_names import PRODUCT_NAMES

VENDORS = {"10de": "nvidia", "1002": "amd", "8086": "intel"}

_BRANDS = ("NVIDIA", "GRID", "TESLA", "AMD", "INTEL")
# Words that tools print beside a model, and that tell no two models apart.
_FILLERS = {*_BRANDS, "CORPORATION", "ADVANCED", "MICRO", "DEVICES", "INC", "ATI", "R", "TM", "OAM"}
_BOTH_IDS = re.compile(r"\b[0-9a-f]{4}:[0-9a-f]{4}\b")
# xpu-smi and lspci print the product ID of a card whose name they lack.
_PRODUCT_ID = re.compile(r"\b(?:0x|device )([0-9a-f]{4})(?:10de)?\b")


def slug(name: str) -> str:
    """Return `NVIDIA A2-4Q` as `A2-4Q`: in upper case, without the brand, and safe in any name."""
    words = re.findall("[A-Z0-9]+", name.upper())
    while len(words) > 1 and words[0] in _BRANDS:
        del words[0]
    return "-".join(words)


def model_matches(wanted: str, model: str, ids: str = "", other_names: Sequence[str] = ()) -> bool:
    """Return whether a card has these whole words in one of its names, or has the ids in them.

    `A100 PCIe` has `A100`, and not `A10`. `ids` are the card's, as `vendor:product`.
    """
    if _has(slug(model), slug(wanted)):
        return True
    if both := _BOTH_IDS.search(wanted.lower()):
        return both[0] == ids
    if product := _PRODUCT_ID.search(wanted.lower()):
        return product[1] == ids[5:]
    words = model_words(wanted)
    return bool(words) and any(
        # A name such as `A2 / A16` is of several models, and this card is only one of them.
        words == model_words(name) if "/" in _product(name) else _has(model_words(name), words)
        for name in (slug(model), *PRODUCT_NAMES.get(ids, ()), *other_names)
    )


def model_words(name: str) -> str:
    """Return the words that name the model, as `ARC-A770` for `Intel(R) Arc(TM) A770 Graphics`."""
    words = (w for w in re.findall("[A-Z0-9]+", _product(name).upper()) if w not in _FILLERS)
    return re.sub(r"(\d\w?)-GRAPHICS$", r"\1", "-".join(words))


def _product(name: str) -> str:
    """Return the product in a line of lspci, which writes it in brackets after the chip."""
    name = name.replace("[AMD/ATI]", "")
    products = re.findall(r"\[([^][]+)\]", name)
    return products[-1] if products else re.sub(r"^.*: |\(rev \w+\)", "", name)


def _has(words: str, part: str) -> bool:
    return f"-{part}-" in f"-{words}-"


def vendor_name(vendor_id: str) -> str:
    return VENDORS.get(vendor_id, vendor_id)
