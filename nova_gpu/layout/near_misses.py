"""Tell when a rule's host or model misses its mark by a slip of spelling."""

from __future__ import annotations

import fnmatch
import re

from nova_gpu.model.card import Card
from nova_gpu.model.model_names import model_words
from nova_gpu.model.product_names import PRODUCT_NAMES

_FORM = re.compile("PCIE|SXM|NVL")
_VARIANT = re.compile(r"\b(TI|SUPER|XTX?|ADA|MOBILE|LAPTOP)\b")
_DASH_OR_ZERO = "they differ in a dash or a leading zero"
_PRODUCTS = {model_words(name) for names in PRODUCT_NAMES.values() for name in names}


def host_slip(pattern: str, node_name: str) -> str | None:
    """Return how a pattern that does not match the node comes near to it."""
    wanted, _, wanted_domain = pattern.lower().partition(".")
    short, _, domain = node_name.lower().partition(".")
    if fnmatch.fnmatchcase(short, pattern.lower().replace(".*", "*")):
        return "write * for any text, not .*"
    if wanted_domain and fnmatch.fnmatchcase(short, wanted):
        if not domain:
            return "that name has no domain"
        return None if wanted == "*" else "the domains differ"
    if fnmatch.fnmatchcase(short, wanted.replace("_", "-")):
        return _DASH_OR_ZERO
    if "[" not in wanted and fnmatch.fnmatchcase(_bare(short), _bare(wanted)):
        return _DASH_OR_ZERO
    span = re.fullmatch(r"(.*?)-(\d+)-(?:\1-)?(\d+)(\D*)", _bare(wanted))
    number = span and re.fullmatch(rf"{re.escape(span[1])}-(\d+){re.escape(span[4])}", _bare(short))
    if span and number and int(span[2]) <= int(number[1]) <= int(span[3]):
        return "a range of numbers is not understood, and brackets stand for one character"
    return None


def is_surely_meant(pattern: str, node_name: str) -> bool:
    """Return whether a pattern that comes near to the node can hardly be meant for others.

    `gpu-1*` comes near to gpu-01, and may be for gpu-10 to gpu-19.
    """
    slip = host_slip(pattern, node_name)
    is_open = slip == _DASH_OR_ZERO and re.search(r"\d[*?]", pattern)
    return slip is not None and not is_open and not _is_other_domain(pattern, node_name)


def _is_other_domain(pattern: str, node_name: str) -> bool:
    """Return whether both name a domain and these differ, as those of two sites may."""
    wanted, own = (name.lower().partition(".")[2] for name in (pattern, node_name))
    return bool(wanted and own) and not fnmatch.fnmatchcase(own, wanted)


def _bare(name: str) -> str:
    """Return the name's words and numbers, with one dash between them and no leading zero."""
    words = re.findall(r"\d{1,9}|[a-z]+|[*?]", name)
    joined = "-".join(str(int(word)) if word.isdigit() else word for word in words)
    return re.sub(r"-?\*-?", "*", joined)


def resembles(model: str, card: Card) -> bool:
    """Return whether a model that is not the card's has its number, and names no other product.

    `A100 80G` and `A100PCIe` resemble an `A100 PCIe 80GB`. `A100 40GB` and `A100 SXM4` do not.
    """
    wanted = model_words(model)
    names = [model_words(name) for name in (card.model, *card.other_names) if "/" not in name]
    if {wanted, f"{wanted}-GENERATION"} & _PRODUCTS:
        return False
    size = re.search(r"\b(\d+)-?GI?B?\b", wanted)
    if size and card.memory_mb and int(size[1]) * 1024 != card.memory_mb:
        return False
    if set(_VARIANT.findall(wanted)) - set(_VARIANT.findall(" ".join(names))):
        return False
    forms = set(_FORM.findall(" ".join(names)))
    if forms and set(_FORM.findall(wanted)) - forms:
        return False
    numbers = {number[0] for name in names if (number := re.search(r"\w*\d\w*", name))}
    return bool(numbers & {*wanted.split("-")}) or any(_runs(wanted, name) for name in names)


def _runs(wanted: str, name: str) -> bool:
    """Return whether the name has the wanted letters in a row, split into other words."""
    letters = "-?".join(wanted.replace("-", ""))
    return bool(letters and re.search(rf"(?<!\w){letters}(?!\w)", name))
