"""Turn a file into text, however a person's editor or shell saved it."""

from __future__ import annotations

import codecs

_SNIFFED_BYTES = 64
# What a word processor or a web page does to pasted text, and DOS's end-of-file mark.
_PASTED = str.maketrans("\xa0\u201c\u201d\u2018\u2019", " \"\"''", "\x1a\u200b\ufeff")


def decode(data: bytes, strict: bool = False) -> str:
    """UTF-8 or UTF-16, marked or not. Anything else is Windows' code page, or a UnicodeError."""
    head = data[:_SNIFFED_BYTES].rstrip(b"\0")
    errors = "strict" if strict else "replace"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors)
    if head.count(0) * 4 > len(head):
        little_endian = head[1::2].count(0) > head[::2].count(0)
        return data.decode("utf-16-le" if little_endian else "utf-16-be", errors)
    try:
        return data.decode("utf-8-sig")
    except UnicodeError:
        if strict:
            raise
        unmarked = data[len(codecs.BOM_UTF8) :] if data.startswith(codecs.BOM_UTF8) else data
        return unmarked.decode("cp1252", errors)


def plain_lines(text: str) -> list[str]:
    """With straight quotes and ordinary spaces, and none at the end of a line."""
    return [line.rstrip() for line in text.translate(_PASTED).splitlines()]
