"""The filter follows RFB however it is cut up, and lets no forbidden text through."""

import struct
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nova_gpu.display import rfb
from nova_gpu.display.rfb_filter import ToGuest, ToViewer
from nova_gpu.model.transfer_rules import DIRECTIONS

CAPABILITIES, REQUEST, PEEK, NOTIFY, PROVIDE = (1 << bit for bit in range(24, 29))
SECRET = b"secret"
KEY = struct.pack(">B?2xI", 4, True, 0x61)


def plain_text(kind, text=SECRET):
    return struct.pack(">B3xi", kind, len(text)) + text


def extended(kind, flags, data=b""):
    return struct.pack(">B3xiI", kind, -4 - len(data), flags | 1) + data


def rectangle(width, height, encoding, data):
    return struct.pack(">HHHHi", 0, 0, width, height, encoding) + data


def compact(length):
    if length < 0x80:
        return bytes([length])
    if length < 0x4000:
        return bytes([length & 0x7F | 0x80, length >> 7])
    return bytes([length & 0x7F | 0x80, length >> 7 & 0x7F | 0x80, length >> 14])


def pixels(length):
    """They look like a clipboard's message, which a filter that has lost its place would drop."""
    return (plain_text(3, b"") * length)[:length]


def packed(length):
    return compact(length) + pixels(length)


RECTANGLES = [
    rectangle(3, 2, 0, pixels(24)),
    rectangle(9, 9, 1, pixels(4)),
    rectangle(9, 9, 7, b"\x80" + pixels(3)),
    *(rectangle(99, 99, 7, b"\x90" + packed(size)) for size in (127, 128, 16383, 16384)),
    rectangle(3, 1, 7, b"\x00" + pixels(9)),
    rectangle(4, 1, 7, b"\x10" + packed(20)),
    rectangle(9, 5, 7, b"\x40\1\1" + pixels(6) + pixels(10)),
    rectangle(9, 6, 7, b"\x40\1\1" + pixels(6) + packed(7)),
    rectangle(11, 1, 7, b"\x50\1\2" + pixels(9) + pixels(11)),
    rectangle(9, 9, 7, b"\x40\2" + packed(200)),
    rectangle(9, 2, -239, pixels(9 * 2 * 4 + 2 * 2)),
    rectangle(2, 2, 0x574D5664, b"\1\0" + pixels(16)),
    rectangle(800, 600, -308, b"\2\0\0\0" + pixels(32)),
]
UPDATES = st.lists(st.sampled_from(RECTANGLES), max_size=4).flatmap(
    lambda parts: st.sampled_from(
        [
            struct.pack(">BxH", 0, len(parts)) + b"".join(parts),
            struct.pack(">BxH", 0, 0xFFFF) + b"".join(parts) + rectangle(0, 0, -224, b""),
        ]
    )
)
FENCE = struct.pack(">B3xIB", 248, 0, 8) + pixels(8)
SIDES = {
    ToViewer: (3, UPDATES | st.sampled_from([b"\2", FENCE]), ("both", "out")),
    ToGuest: (6, st.sampled_from([KEY, b"\5" + pixels(5), FENCE]), ("both", "in")),
}


@pytest.mark.parametrize("side", SIDES)
@given(data=st.data(), rule=st.sampled_from(DIRECTIONS))
def test_only_forbidden_text_is_dropped_wherever_the_stream_is_cut(side, data, rule):
    kind, others, permitting = SIDES[side]
    texts = [plain_text(kind), extended(kind, PROVIDE, SECRET), extended(kind, NOTIFY)]
    messages = data.draw(st.lists(others | st.sampled_from(texts), max_size=8))
    stream = b"".join(messages)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=12)))
    follower = side(rule)
    got = b"".join(follower.feed(stream[a:b]) for a, b in zip([0, *cuts], [*cuts, len(stream)]))
    assert got == b"".join(each for each in messages if rule in permitting or each not in texts)


@pytest.mark.parametrize(
    "flags", [REQUEST, PEEK, REQUEST | PROVIDE, NOTIFY | PROVIDE, CAPABILITIES | PROVIDE, 0]
)
def test_text_does_not_pass_as_another_action(flags):
    assert ToViewer("in").feed(extended(3, flags, SECRET * 20) + b"\2") == b"\2"


@pytest.mark.parametrize(("rule", "passes"), [("out", True), ("in", False), ("off", False)])
def test_a_viewer_asks_for_the_guests_text_only_where_it_may_have_it(rule, passes):
    assert bool(ToGuest(rule).feed(extended(6, REQUEST))) is passes


def test_a_viewer_gets_only_encodings_that_the_filter_can_follow():
    zrle, tight, hextile = 16, 7, 5
    asked = struct.pack(">BxH3i", 2, 3, zrle, tight, hextile)
    assert ToGuest("both").feed(asked + KEY) == struct.pack(">BxHi", 2, 1, tight) + KEY
    assert ToGuest("both").feed(bytes(4) + rfb.PIXEL_FORMAT + KEY) == KEY


@pytest.mark.parametrize(
    ("side", "message"),
    [
        (ToGuest, b"\7 a file transfer"),
        (ToGuest, bytes(4) + b"\x08" + rfb.PIXEL_FORMAT[1:]),
        (ToGuest, struct.pack(">BxH", 2, 60000)),
        (ToViewer, b"\7 a file transfer"),
        (ToViewer, b"\0\0\0\1" + rectangle(1, 1, 16, b"")),
        (ToViewer, b"\0\0\0\1" + rectangle(1, 1, 7, b"\xa0")),
    ],
)
def test_what_cannot_be_followed_is_refused(side, message):
    with pytest.raises(ValueError):
        side("both").feed(message)


def test_a_huge_clipboard_is_dropped_without_being_held():
    follower, megabyte = ToViewer("both"), bytes(1 << 20)
    tracemalloc.start()
    passed = [follower.feed(struct.pack(">B3xi", 3, 100 << 20))]
    passed += [follower.feed(megabyte) for _ in range(100)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert not any(passed) and peak < 5 << 20
    assert follower.feed(b"\2") == b"\2"


def test_only_an_update_that_draws_is_a_frame():
    follower = ToViewer("both")
    follower.feed(b"".join(b"\0\0\0\1" + each for each in (RECTANGLES[0], RECTANGLES[-1])))
    assert follower.frames == 1


def test_a_flood_of_tiny_messages_is_followed_a_little_at_a_time():
    follower, bells = ToViewer("both"), b"\2" * 10_000
    parts = [follower.feed(bells)]
    while follower.is_behind:
        parts.append(follower.feed(b""))
    assert b"".join(parts) == bells and max(map(len, parts)) < 1000
