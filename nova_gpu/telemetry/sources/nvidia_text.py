"""nvidia-smi's values, which are numbers with units, words, or excuses."""

from __future__ import annotations

import re

_NUMBER = re.compile(r"(-?\d{1,20}(?:\.\d{1,20})?) *([A-Za-z%]*)")
_EXCUSE = re.compile(
    r"\[?(N/A|Unknown Error|Not Supported|GPU is lost|GPU requires reset|Insufficient Perm)"
)
_UNITS = {
    **dict.fromkeys(["", "b", "w", "c", "hz", "s"], 1.0),
    "kib": 2.0**10,
    "mib": 2.0**20,
    "gib": 2.0**30,
    # Older drivers write MB for MiB.
    "kb": 2.0**10,
    "mb": 2.0**20,
    "gb": 2.0**30,
    "khz": 1e3,
    "mhz": 1e6,
    "ghz": 1e9,
}
_FRACTIONS = {"%": 100, "%%": 100, "mw": 1000}
_WORDS = {
    **dict.fromkeys(["yes", "active", "enabled", "true"], 1.0),
    **dict.fromkeys(["no", "not active", "disabled", "false"], 0.0),
}


def number(text: str | None) -> float | None:
    """Return a value in base units, with 1 and 0 for yes and no, or None for such as N/A."""
    text = (text or "").strip().lower()
    match = _NUMBER.fullmatch(text)
    if match is None:
        return _WORDS.get(text)
    if match[2] in _FRACTIONS:
        return float(match[1]) / _FRACTIONS[match[2]]
    return float(match[1]) * _UNITS[match[2]] if match[2] in _UNITS else None


def seconds(microseconds: float | None) -> float | None:
    return None if microseconds is None else microseconds / 1e6


def word(text: str | None) -> str | None:
    text = " ".join((text or "").split())
    return None if _EXCUSE.match(text) or not text else text


def licensed(status: str | None) -> float | None:
    """Return 1 if licensed and 0 if not, or None if the guest needs none or has no driver up."""
    match = re.match(r"\s*(un|not )?licen[sc]ed", status or "", re.IGNORECASE)
    return None if match is None else float(not match[1])
