"""The names of vendors and models, in the forms that people and Placement write them."""

from __future__ import annotations

import re

VENDORS = {"10de": "nvidia", "1002": "amd", "8086": "intel"}

_BRANDS = ("NVIDIA", "GRID", "TESLA", "AMD", "INTEL")


def slug(name: str) -> str:
    """Return `NVIDIA A2-4Q` as `A2-4Q`: in upper case, without the brand, and safe in any name."""
    words = re.findall("[A-Z0-9]+", name.upper())
    while len(words) > 1 and words[0] in _BRANDS:
        del words[0]
    return "-".join(words)


def model_matches(wanted: str, model: str) -> bool:
    """Return whether the model has these whole words: `A100 PCIe` has `A100`, and not `A10`."""
    return f"-{slug(wanted)}-" in f"-{slug(model)}-"


def vendor_name(vendor_id: str) -> str:
    return VENDORS.get(vendor_id, vendor_id)
