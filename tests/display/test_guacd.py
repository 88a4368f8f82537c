"""When a display counts as answering, against what each release of guacd sends.

Debian has only guacd 1.3, so a stand-in plays the later releases.
"""

import asyncio

import pytest

from nova_gpu.display import guacd
from nova_gpu.display.metadata import Display
from nova_gpu.display.target import DisplayTarget, Screen
from nova_gpu.errors import DisplayError
from nova_gpu.model.protocols import Protocol

TARGET = DisplayTarget(Display(Protocol.RDP), "127.0.0.1", "password")
SYNC = guacd.encode("sync", 1)


def image(layer, blobs=1):
    blob = guacd.encode("blob", 1, "A" * 8000)
    return guacd.encode("img", 1, 14, layer, "image/png", 0, 0) + blob * blobs + "3.end,1.1;"


BEFORE_THE_GUEST_ANSWERS = {
    "1.3": guacd.encode("size", 0, 1024, 768) + image(-1),
    "1.5.5": image(-1) + guacd.encode("size", 0, 1024, 768) + image(0),
    "1.6": guacd.encode("cursor", 0, 0, -2, 0, 0, 64, 64) + SYNC,
}
releases = pytest.mark.parametrize("release", BEFORE_THE_GUEST_ANSWERS)


def connect(sent, timeout_s=30):
    async def answer(reader, writer):
        writer.write(guacd.encode("args", "hostname").encode())
        await reader.readuntil(b"connect")
        writer.write((guacd.encode("ready", "id") + sent).encode())
        await reader.read()

    async def try_it():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as listener:
            address = listener.sockets[0].getsockname()
            connection, received = await guacd.connect(address, TARGET, Screen(), timeout_s)
            connection.close()
            return received

    return asyncio.run(try_it())


@releases
def test_a_guest_that_refuses_late_is_not_ready(release):
    with pytest.raises(DisplayError, match="is not running"):
        connect(BEFORE_THE_GUEST_ANSWERS[release] + guacd.encode("error", "refused", 0x0207))


@releases
def test_a_silent_guest_is_not_ready(release):
    with pytest.raises(DisplayError, match="no answer from port 3389"):
        connect(BEFORE_THE_GUEST_ANSWERS[release], timeout_s=0.5)


@releases
def test_a_whole_frame_is_an_answer_and_is_passed_on(release):
    sent = BEFORE_THE_GUEST_ANSWERS[release] + image(0) + SYNC
    assert connect(sent).endswith(sent)


def test_a_first_frame_too_large_to_hold_is_an_answer():
    assert len(connect(image(0, blobs=400) + SYNC)) < 2 * guacd.MAX_INSTRUCTION


def test_much_data_without_a_picture_is_none():
    with pytest.raises(DisplayError, match="no picture"):
        connect(image(-1, blobs=400))
