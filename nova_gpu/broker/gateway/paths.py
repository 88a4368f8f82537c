"""What the paths have in common.

A path connects to the desktop, and yields its pumps. A pump reads nothing while its send waits, so
a slow browser slows its own desktop's picture and costs no memory.
"""

from __future__ import annotations

from typing import Any, Callable, Coroutine, Mapping, Sequence

from nova_gpu.display.target import Screen

CONNECT_TIMEOUT_S = 12

Pumps = Sequence[Callable[[], Coroutine[Any, Any, None]]]


def screen_in(query: Mapping[str, str]) -> Screen:
    def number(name: str, default: int, least: int, most: int) -> int:
        text = query.get(name, "")[:6]
        return min(max(int(text), least), most) if text.isascii() and text.isdigit() else default

    return Screen(number("width", 1024, 320, 8192), number("height", 768, 200, 8192))
