"""Which way a pool lets text and files pass between a browser and a desktop."""

from __future__ import annotations

from dataclasses import dataclass

# `in` is to the desktop, and `out` is from it.
DIRECTIONS = ("both", "in", "out", "off")
AS_CLIPBOARD = "as-clipboard"


@dataclass(frozen=True)
class TransferRules:
    """Each is one of DIRECTIONS."""

    clipboard: str = "both"
    files: str = "both"


UNRESTRICTED = TransferRules()


def lets_in(rule: str) -> bool:
    return rule in ("both", "in")


def lets_out(rule: str) -> bool:
    return rule in ("both", "out")
