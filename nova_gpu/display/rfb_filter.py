"""Follow RFB's messages as they stream past, and drop those that a pool's clipboard rule forbids.

The messages carry no lengths, so the filter must know each one's layout. It lets a viewer ask only
for the encodings that it knows, and it decodes no pixel. Both directions raise ValueError for
anything else.
"""

from __future__ import annotations

import enum
import struct
from typing import Any, Generator, Tuple

from nova_gpu.display.rfb import PIXEL_FORMAT
from nova_gpu.model.transfer_rules import lets_in, lets_out

MAX_CLIPBOARD_BYTES = 16 << 20
# About a millisecond's work.
_STEPS_PER_FEED = 1500

_RAW, _COPY_RECT, _TIGHT = 0, 1, 7
_DESKTOP_SIZE, _LAST_RECT, _CURSOR, _SCREENS = -223, -224, -239, -308
_ALPHA_CURSOR = 0x574D5664
_FENCE, _CONTINUOUS_UPDATES, _EXTENDED_CLIPBOARD = -312, -313, 0xC0A1E5CE - (1 << 32)
_QUALITIES, _COMPRESSIONS = range(-32, -22), range(-256, -246)
_ENCODINGS = {
    *(_RAW, _COPY_RECT, _TIGHT, _DESKTOP_SIZE, _LAST_RECT, _CURSOR, _SCREENS, _ALPHA_CURSOR),
    *(_FENCE, _CONTINUOUS_UPDATES, _EXTENDED_CLIPBOARD, *_QUALITIES, *_COMPRESSIONS),
}
# The actions of the extended clipboard.
_CAPABILITIES, _REQUEST, _PEEK, _NOTIFY, _PROVIDE = (1 << bit for bit in range(24, 29))
_MAX_CAPABILITIES_BYTES = 4 + 16 * 4
# An update request, a key, the pointer, and the switch of continuous updates.
_VIEWERS_FIXED_BYTES = {3: 10, 4: 8, 5: 6, 150: 10}
_TIGHT_FILL, _TIGHT_JPEG, _TIGHT_HAS_FILTER, _TIGHT_PALETTE = 8, 9, 4, 1
_TIGHT_LEAST_COMPRESSED_BYTES = 12


class _Do(enum.Enum):
    """What a parser asks for: to see the next bytes, to pass or drop them, or to add its own."""

    PEEK = enum.auto()
    PASS = enum.auto()
    DROP = enum.auto()
    ADD = enum.auto()


_PEEK_AT, _PASS, _DROP, _ADD = _Do
_Parser = Generator[Tuple[_Do, Any], bytes, None]


class Filter:
    """It holds back no more than a header, however large a message is.

    Only while it `is_behind` does it hold more. It must then be fed nothing until it has caught up.
    """

    def __init__(self, may_give: bool, may_ask: bool) -> None:
        self._may_give, self._may_ask = may_give, may_ask
        self._held = b""
        self.is_behind = False
        self._parser = self._messages()
        self._step = next(self._parser)

    def feed(self, data: bytes) -> bytes:
        """Return what may go on, of these bytes and those that were held back."""
        data, (action, amount) = self._held + data, self._step
        kept: list[bytes] = []
        start = position = 0
        self.is_behind = False
        for _ in range(_STEPS_PER_FEED):
            seen, end = b"", position
            if action is _ADD:
                kept += data[start:position], amount
                start = position
            elif action is _PEEK_AT:
                seen = data[position : position + amount]
                if len(seen) < amount:
                    break
            else:
                end = min(position + amount, len(data))
                if action is _DROP:
                    kept.append(data[start:position])
                    start = end
                amount -= end - position
                position = end
                if amount:
                    break
            action, amount = self._parser.send(seen)
        else:
            self.is_behind = True
        self._step, self._held = (action, amount), data[position:]
        return b"".join([*kept, data[start:position]])

    def _messages(self) -> _Parser:
        raise NotImplementedError

    def _clipboard(self) -> _Parser:
        (length,) = struct.unpack(">4xi", (yield _PEEK_AT, 8))
        if abs(length) > MAX_CLIPBOARD_BYTES or -4 < length < 0:
            yield _DROP, 8 + abs(length)
            return
        passes = self._may_give
        if length < 0:
            (flags,) = struct.unpack(">8xI", (yield _PEEK_AT, 12))
            action = flags & 0xFF000000
            if action & _CAPABILITIES:
                passes = -length <= _MAX_CAPABILITIES_BYTES
            elif action in (_REQUEST, _PEEK):
                passes = self._may_ask and length == -4
            elif action not in (_NOTIFY, _PROVIDE):
                passes = False
        yield _PASS if passes else _DROP, 8 + abs(length)

    def _fence(self) -> _Parser:
        yield _PASS, 9 + (yield _PEEK_AT, 9)[8]


class ToGuest(Filter):
    """What a viewer sends, after its handshake."""

    def __init__(self, clipboard: str) -> None:
        super().__init__(may_give=lets_in(clipboard), may_ask=lets_out(clipboard))

    def _messages(self) -> _Parser:
        while True:
            kind = (yield _PEEK_AT, 1)[0]
            if kind in _VIEWERS_FIXED_BYTES:
                yield _PASS, _VIEWERS_FIXED_BYTES[kind]
            elif kind == 0:
                if (yield _PEEK_AT, 20)[4:17] != PIXEL_FORMAT[:13]:
                    raise ValueError("a pixel format other than the one that was offered")
                yield _DROP, 20
            elif kind == 2:
                yield from self._encodings()
            elif kind == 6:
                yield from self._clipboard()
            elif kind == 248:
                yield from self._fence()
            elif kind == 251:
                yield _PASS, 8 + 16 * (yield _PEEK_AT, 8)[6]
            else:
                raise ValueError(f"a message of the unknown type {kind}")

    def _encodings(self) -> _Parser:
        (count,) = struct.unpack(">2xH", (yield _PEEK_AT, 4))
        if count > 256:
            raise ValueError("too many encodings")
        asked = struct.unpack(f">4x{count}i", (yield _PEEK_AT, 4 + 4 * count))
        known = [each for each in asked if each in _ENCODINGS]
        yield _DROP, 4 + 4 * count
        yield _ADD, struct.pack(f">BxH{len(known)}i", 2, len(known), *known)


class ToViewer(Filter):
    """What a guest sends, after its handshake. `frames` counts the updates that drew something."""

    def __init__(self, clipboard: str) -> None:
        self.frames = 0
        super().__init__(may_give=lets_out(clipboard), may_ask=lets_in(clipboard))

    def _messages(self) -> _Parser:
        while True:
            kind = (yield _PEEK_AT, 1)[0]
            if kind == 0:
                yield from self._update()
            elif kind in (2, 150):  # The bell, and the end of continuous updates.
                yield _PASS, 1
            elif kind == 3:
                yield from self._clipboard()
            elif kind == 248:
                yield from self._fence()
            else:
                raise ValueError(f"a message of the unknown type {kind}")

    def _update(self) -> _Parser:
        (count,) = struct.unpack(">2xH", (yield _PEEK_AT, 4))
        yield _PASS, 4
        has_drawn = False
        for _ in range(count):
            width, height, encoding = struct.unpack(">4xHHi", (yield _PEEK_AT, 12))
            has_drawn = has_drawn or encoding in (_RAW, _COPY_RECT, _TIGHT)
            if encoding == _TIGHT:
                yield from self._tight(width, height)
            elif encoding == _SCREENS:
                yield _PASS, 16 + 16 * (yield _PEEK_AT, 13)[12]
            elif encoding == _ALPHA_CURSOR:
                has_alpha = (yield _PEEK_AT, 13)[12]
                yield _PASS, 14 + width * height * (4 if has_alpha else 8)
            else:
                yield _PASS, 12 + _fixed_bytes(encoding, width, height)
            if encoding == _LAST_RECT:
                break
        self.frames += has_drawn

    def _tight(self, width: int, height: int) -> _Parser:
        method = (yield _PEEK_AT, 13)[12] >> 4
        if method == _TIGHT_FILL:
            yield _PASS, 16
            return
        if method > _TIGHT_JPEG:
            raise ValueError(f"a Tight rectangle of the unknown kind {method}")
        header, plain_bytes = 13, 3 * width * height
        if method != _TIGHT_JPEG and method & _TIGHT_HAS_FILTER:
            header = 14
            if (yield _PEEK_AT, 14)[13] == _TIGHT_PALETTE:
                colours = (yield _PEEK_AT, 15)[14] + 1
                header = 15 + 3 * colours
                plain_bytes = height * ((width + 7) // 8 if colours <= 2 else width)
        if method != _TIGHT_JPEG and plain_bytes < _TIGHT_LEAST_COMPRESSED_BYTES:
            yield _PASS, header + plain_bytes
            return
        length = 0
        for shift in (0, 7, 14):
            header += 1
            byte = (yield _PEEK_AT, header)[-1]
            length |= (byte if shift == 14 else byte & 0x7F) << shift
            if byte < 0x80:
                break
        yield _PASS, header + length


def _fixed_bytes(encoding: int, width: int, height: int) -> int:
    if encoding == _RAW:
        return 4 * width * height
    if encoding == _COPY_RECT:
        return 4
    if encoding == _CURSOR:
        return height * (4 * width + (width + 7) // 8)
    if encoding in (_DESKTOP_SIZE, _LAST_RECT):
        return 0
    raise ValueError(f"a rectangle in the encoding {encoding}, which was not asked for")
