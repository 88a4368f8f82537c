"""Which of Selkies' messages may pass between a viewer and a guest.

Selkies can also run commands, print, and carry a microphone or a camera, and the desktop's user
can turn those on. So only what is listed here passes.
"""

from __future__ import annotations

import json
import re

from nova_gpu.model.transfer_rules import lets_in, lets_out

_AUDIO, _VIDEO = b"\x01", b"\x04"
_INPUT = re.compile(
    r"k[du],\d{1,9}|kh(,\d{1,9}){1,32}|kr|m(,\d{1,5}){4}|r,\d{3,4}x\d{3,4}"
    r"|CLIENT_FRAME_ACK \d{1,5}( \d{1,10})?|REQUEST_KEYFRAME",
    re.ASCII,
)
_CLIPBOARD_IN = re.compile(r"cws,\d{1,9},\d{1,8}|cwd,\d{1,9},[\w+/=]*|cwe,\d{1,9}", re.ASCII)
_PICTURE = ("cursor,", "PIPELINE_RESETTING ")
_CLIPBOARD_OUT = (
    *("clipboard,", "clipboard_start,", "clipboard_data,", "clipboard_finish"),
    # Text that is also offered as HTML.
    "clipboard_binary,application/x-selkies-clipboard-flavours,",
)
# By a part of the name that Selkies gives. They are the labels of a metric, so they are few.
_ENCODERS = {"nvenc": "nvenc", "vaapi": "va-api", "va-api": "va-api", "x264": "x264"}
_MAX_INFO_LENGTH = 8192


def may_reach_guest(message: str, clipboard: str) -> bool:
    is_input = _INPUT.fullmatch(message) is not None
    return is_input or (lets_in(clipboard) and _CLIPBOARD_IN.fullmatch(message) is not None)


def may_reach_viewer(message: str | bytes, clipboard: str) -> bool:
    if isinstance(message, bytes):
        return message.startswith((_AUDIO, _VIDEO))
    is_clipboard = message.startswith(_CLIPBOARD_OUT)
    return message.startswith(_PICTURE) or (is_clipboard and lets_out(clipboard))


def is_frame(message: str | bytes) -> bool:
    return isinstance(message, bytes) and message.startswith(_VIDEO)


def is_taken_over(message: str | bytes) -> bool:
    """Return whether Selkies says that another viewer has taken this one's place."""
    return isinstance(message, str) and message.startswith("KILL ")


def encoder_in(message: str | bytes) -> str | None:
    """Return the encoder's name, if this is Selkies' description of its stream."""
    if not isinstance(message, str) or len(message) > _MAX_INFO_LENGTH:
        return None
    try:
        name = json.loads(message)["info"]["encoder"].lower()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return next((known for part, known in _ENCODERS.items() if part in name), "other")
