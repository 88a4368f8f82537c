"""Measure the way from a click to a desktop, through a real broker, guacd and Xtigervnc."""

import argparse
import asyncio
import base64
import contextlib
import json
import os
import statistics
import struct
import tempfile
import time
from pathlib import Path

import aiohttp

from nova_gpu.clients.broker import BrokerClient
from nova_gpu.demo import displays, viewer
from nova_gpu.display import guacd
from nova_gpu.display.metadata import Display
from nova_gpu.display.target import DisplayTarget, Screen
from nova_gpu.model.protocols import Protocol
from tests import desktop_cloud

ROUND_TRIPS = 120
SETTLE_S = 0.05
BACKSPACE, ENTER, CONTROL = 0xFF08, 0xFF0D, 0xFFE3
TIMEOUT_S = 60
STALL_S = 10
WATCH_S = 20
# It fills the terminal with text, and then scrolls it by a line each second.
CHANGING_SCREEN = "base64 /dev/urandom | head -70; while date; do sleep 1; done"
# It repaints the whole terminal with characters that compress badly.
BUSY_SCREEN = "base64 -w 0 /dev/urandom"


def memory_mb(pid):
    """Return a process's PSS, in which a page that several processes share is split among them."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(rollup.partition("\nPss:")[2].split()[0]) / 1024


def guacd_memory_mb(starter):
    """Return the PSS of guacd and of the process that it forks for each connection."""
    total = 0
    for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with contextlib.suppress(ProcessLookupError, FileNotFoundError, IndexError):
            if pid != starter and os.getsid(pid) == starter:
                total += memory_mb(pid)
    return total


def image_size(data):
    """Return the width and height in the header of a PNG, JPEG or lossy WebP image."""
    if data.startswith(b"\x89PNG"):
        return struct.unpack_from(">II", data, 16)
    if data[8:16] == b"WEBPVP8 ":
        return tuple(each & 0x3FFF for each in struct.unpack_from("<HH", data, 26))
    if data.startswith(b"\xff\xd8"):
        return struct.unpack_from(">HH", data, data.index(b"\xff\xc0") + 5)[::-1]
    raise ValueError(f"guacd sent an image of an unknown format: {data[:16]!r}")


class Tab:
    """A browser's tab, which notes what is drawn on the screen and decodes none of it."""

    def __init__(self, socket):
        self._socket = socket
        # For each row of the screen, a bit for each pixel that no image has covered yet.
        self._bare = None
        self._corners = {}
        self._has_changed = False
        self.frames = 0

    async def send(self, *elements):
        await self._socket.send_str(guacd.encode(*elements))

    async def whole_frame(self):
        """Wait for the next `sync` that ends a change, once images have covered the screen."""
        before = self.frames
        while self.frames == before:
            message = await self._socket.receive(TIMEOUT_S)
            if message.type is not aiohttp.WSMsgType.TEXT:
                raise ConnectionError("the gateway closed the connection")
            for opcode, *arguments in guacd.decode(message.data):
                self._note(opcode, arguments)
                if opcode == "sync":
                    await self.send("sync", arguments[0])

    def _note(self, opcode, arguments):
        # The screen itself is layer 0.
        if opcode == "size" and arguments[0] == "0":
            self._bare = [(1 << int(arguments[1])) - 1] * int(arguments[2])
        elif opcode == "img" and arguments[2] == "0":
            self._corners[arguments[0]] = int(arguments[4]), int(arguments[5])
        elif opcode == "blob" and arguments[0] in self._corners:
            left, top = self._corners.pop(arguments[0])
            width, height = image_size(base64.b64decode(arguments[1]))
            rows, kept = slice(top, top + height), ~((1 << width) - 1 << left)
            self._bare[rows] = [row & kept for row in self._bare[rows]]
            self._has_changed = True
        elif opcode == "sync" and self._has_changed and not any(self._bare):
            self._has_changed = False
            self.frames += 1
        elif opcode == "error":
            raise ConnectionError(arguments[0])


@contextlib.asynccontextmanager
async def opened(cloud, granted):
    url, query = f"{cloud.url}/tunnel", {"ticket": granted}
    async with aiohttp.ClientSession() as http:
        opening = http.ws_connect(url, params=query, protocols=["guacamole"])
        async with opening as socket:
            yield Tab(socket)


async def enter(seen, command):
    """Type a command in the desktop's terminal."""
    await seen.send("mouse", 200, 200, 0)
    for keysym in [*map(ord, command), ENTER]:
        await seen.send("key", keysym, 1)
        await seen.send("key", keysym, 0)


async def interrupt(seen):
    for keysym, pressed in ((CONTROL, 1), (ord("c"), 1), (ord("c"), 0), (CONTROL, 0)):
        await seen.send("key", keysym, pressed)


def ticket(user, desktop):
    return user.call("POST", "desktops", desktop["id"], "connections")["connection"]["ticket"]


async def clicks(cloud, user, count):
    """Make the portal's calls. Return the times to the hand-over and to the first whole frame."""
    handed_s, frame_s, desktops = [], [], []
    for _ in range(count):
        began = time.perf_counter()
        desktop = user.call("POST", "desktops", body={"pool": "bench"})["desktop"]
        handed_s.append(time.perf_counter() - began)
        desktops.append(user.call("GET", "desktops", desktop["id"])["desktop"])
        async with opened(cloud, ticket(user, desktop)) as tab:
            await tab.whole_frame()
            frame_s.append(time.perf_counter() - began)
    return handed_s, frame_s, desktops


async def round_trips(cloud, user, one, another):
    """From a key to the frame that shows it, in turns: straight to guacd, and by the gateway."""
    guest = json.loads(cloud.site.guest_file(one["server_id"]).read_text())["desktop"]
    target = DisplayTarget(Display(Protocol.VNC), guest["address"], guest["password"])
    address = ("127.0.0.1", cloud.site.guacd_port)
    direct, _ = await guacd.connect(address, target, Screen(), 30)

    async def send_directly(*elements):
        await direct.write(guacd.encode(*elements))

    async def await_directly(opcode):
        while opcode not in [found for found, *_ in guacd.decode(await direct.read())]:
            pass

    async with viewer.connected(cloud.url, ticket(user, another)) as relayed:
        await relayed.picture()
        ways = {(send_directly, await_directly): [], (relayed.send, relayed.next): []}
        for number in range(ROUND_TRIPS):
            keysym = BACKSPACE if number % 2 else ord("x")
            for (send, wait_for), taken in ways.items():
                await send("mouse", 200, 200, 0)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(wait_for("never"), SETTLE_S)
                began = time.perf_counter()
                await send("key", keysym, 1)
                await send("key", keysym, 0)
                await wait_for("sync")
                taken.append(time.perf_counter() - began)
    direct.close()
    return [statistics.median(taken) * 1000 for taken in ways.values()]


async def keep_up(tab):
    """Answer as a browser does, or guacd would drop the connection as dead."""

    async def keep_alive():
        while True:
            await tab.send("nop")
            await asyncio.sleep(5)

    async def watch():
        while True:
            await tab.whole_frame()

    await asyncio.gather(watch(), keep_alive())


async def many_connections(cloud, user, desktops, count):
    """Return the figures of so many connections, which share desktops whose screens change."""
    pid = cloud.embedded.processes.pid
    async with contextlib.AsyncExitStack() as stack:
        tabs, readers = [], []
        for number in range(count):
            granted = await asyncio.to_thread(ticket, user, desktops[number % len(desktops)])
            tabs.append(await stack.enter_async_context(opened(cloud, granted)))
            await tabs[-1].whole_frame()
            readers.append(asyncio.create_task(keep_up(tabs[-1])))
        for tab in tabs[: len(desktops)]:
            await enter(tab, CHANGING_SCREEN)
        await asyncio.sleep(WATCH_S)
        before = [tab.frames for tab in tabs]
        await asyncio.sleep(WATCH_S)
        frames = [tab.frames - earlier for tab, earlier in zip(tabs, before)]
        broker_mb, guacd_mb = memory_mb(pid("broker")), guacd_memory_mb(pid("guacd"))
        found = {
            "live_connections": sum(not reader.done() for reader in readers),
            "changing_screens": sum(map(bool, frames)),
            "frames_per_s_median": statistics.median(frames) / WATCH_S,
            "broker_memory_mb": broker_mb,
            "guacd_memory_mb": guacd_mb,
            "total_memory_mb": broker_mb + guacd_mb,
        }
        for tab in tabs[: len(desktops)]:
            await interrupt(tab)
        for reader in readers:
            reader.cancel()
        await asyncio.gather(*readers, return_exceptions=True)
    return found


async def slow_client(cloud, user, desktop, pid):
    """It reads nothing of a busy screen, and only tells guacd that it is alive."""
    async with viewer.connected(cloud.url, ticket(user, desktop)) as seen:
        await seen.picture()
        await enter(seen, BUSY_SCREEN)
        received, until = 0, time.monotonic() + 3
        while time.monotonic() < until:
            received += len(base64.b64decode((await seen.next("blob"))[1]))
        before, until = memory_mb(pid), time.monotonic() + STALL_S
        while time.monotonic() < until:
            await seen.send("nop")
            await asyncio.sleep(0.05)
        return received / 3 / 2**20, memory_mb(pid) - before


async def measure(cloud, arguments):
    user, pid = BrokerClient(cloud.sign_in("demo")), cloud.embedded.processes.pid("broker")
    user.call("GET", "pools")
    handed_s, frame_s, desktops = await clicks(cloud, user, arguments.clicks)
    direct_ms, relayed_ms = await round_trips(cloud, user, *desktops[:2])
    many = await many_connections(cloud, user, desktops, arguments.connections)
    screen_rate, growth_mb = await slow_client(cloud, user, desktops[0], pid)
    return {
        "click_to_frame_median_s": statistics.median(frame_s),
        "click_to_frame_p95_s": statistics.quantiles(frame_s, n=20, method="inclusive")[-1],
        "click_to_hand_over_median_s": statistics.median(handed_s),
        "direct_round_trip_ms": direct_ms,
        "gateway_adds_ms": relayed_ms - direct_ms,
        **many,
        "busy_screen_mb_per_s": screen_rate,
        "slow_client_growth_mb": growth_mb,
    }


# One user stands in for all.
_ONE_USER = "[gpu_broker]\nconnections_per_user = 1000\n"


def main():
    parser = argparse.ArgumentParser(prog="tools/bench desktops", description=__doc__)
    parser.add_argument("--clicks", type=int, choices=range(2, 65), default=24, metavar="N")
    parser.add_argument("--connections", type=int, choices=range(1, 401), default=200, metavar="N")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if displays.missing():
        parser.exit(1, f"{', '.join(displays.missing())} missing; run tools/install-desktops\n")
    count = arguments.clicks
    cards = -(-count // desktop_cloud.SLOTS_A_CARD)
    with tempfile.TemporaryDirectory() as folder, desktop_cloud.running(
        Path(folder), cards, {"nova-gpu": _ONE_USER}
    ) as cloud:
        cloud.open_pool("bench", maximum=count, spares=count, per_user=count)
        cloud.until(lambda: cloud.pool("bench")["ready"] == count, 900)
        results = {k: round(v, 3) for k, v in asyncio.run(measure(cloud, arguments)).items()}
    lines = (f"{name:28} {value}" for name, value in results.items())
    print(json.dumps(results) if arguments.json else "\n".join(lines))


if __name__ == "__main__":
    main()
