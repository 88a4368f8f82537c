"""Turn bytes into text, and pasted text into plain lines."""

from __future__ import annotations

import json

# What a word processor or a web page does to pasted text, and DOS's end-of-file mark.
_PASTED = str.maketrans("\xa0\u201c\u201d\u2018\u2019", " \"\"''", "\x1a\u200b\ufeff")


def decode(data: bytes, strict: bool = False) -> str:
    """The text of UTF-8 or UTF-16 bytes. Other bytes give U+FFFD, or if strict a UnicodeError."""
    return data.decode(json.detect_encoding(data), "strict" if strict else "replace")


def plain_lines(text: str) -> list[str]:
    """With straight quotes and ordinary spaces, and none at the end of a line."""
    return [line.rstrip() for line in text.translate(_PASTED).splitlines()]
