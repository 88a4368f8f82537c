"""Sentences in a table."""

from __future__ import annotations

import textwrap

from nova_gpu.cli.base import Lines


def wrapped(text: str, width: int = 48) -> Lines:
    """On several lines in a table, and whole in JSON. Paths and addresses are never cut."""
    return Lines(text, textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False))
