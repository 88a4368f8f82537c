"""A desktop's OpenGL renderer, as its guest reports it on its console before the display opens.

The guest's user can write there too, so this is a hint for people and never grounds for trust.
"""

from __future__ import annotations

import re

CONSOLE_LINES = 1000
_MAX_LENGTH = 255
_REPORT = re.compile(r"nova-gpu(?:\[\d+\])?: renderer: ([ -~]+)")


def last_reported(console_log: str) -> str | None:
    """Return the renderer's name, "software" if it is not the GPU, or None if it is not known."""
    reports = _REPORT.findall(console_log)
    return reports[-1][:_MAX_LENGTH] if reports and reports[-1] != "unknown" else None
