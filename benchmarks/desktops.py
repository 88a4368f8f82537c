"""Measure the way from a click to a desktop, through a real broker, guacd and Xtigervnc."""

import argparse
import asyncio
import base64
import contextlib
import json
import statistics
import tempfile
import time
from pathlib import Path

from nova_gpu.clients.broker import BrokerClient
from nova_gpu.demo import displays, viewer
from nova_gpu.display import guacd
from nova_gpu.display.metadata import Display
from nova_gpu.model.protocols import Protocol
from tests import desktop_cloud

ROUND_TRIPS = 120
SETTLE_S = 0.05
BACKSPACE = 0xFF08
STALL_S = 10
# It repaints the whole terminal with characters that compress badly.
BUSY_SCREEN = "base64 -w 0 /dev/urandom"


def memory_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024


def ticket(user, desktop):
    return user.call("POST", "desktops", desktop["id"], "connections")["connection"]["ticket"]


async def clicks(cloud, user, count):
    """The calls that the portal's page makes, from the click to the first picture."""
    seconds, desktops = [], []
    for _ in range(count):
        began = time.perf_counter()
        desktop = user.call("POST", "desktops", body={"pool": "bench"})["desktop"]
        desktops.append(user.call("GET", "desktops", desktop["id"])["desktop"])
        await viewer.first_picture(cloud.url, ticket(user, desktop))
        seconds.append(time.perf_counter() - began)
    return seconds, desktops


async def round_trips(cloud, user, one, another):
    """From a key to the frame that shows it, in turns: straight to guacd, and by the gateway."""
    guest = json.loads(cloud.site.guest_file(one["server_id"]).read_text())["desktop"]
    target = guacd.DisplayTarget(Display(Protocol.VNC), guest["address"], guest["password"])
    address = ("127.0.0.1", cloud.site.guacd_port)
    direct, _ = await guacd.connect(address, target, guacd.Screen(), 30)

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


async def keep_up(seen):
    """As a browser does, or guacd would drop the connection as dead."""

    async def keep_alive():
        while True:
            await seen.send("nop")
            await asyncio.sleep(5)

    await asyncio.gather(seen.next("never"), keep_alive())


async def many_connections(cloud, user, desktops, count, pid):
    async with contextlib.AsyncExitStack() as stack:
        readers = []
        for number in range(count):
            granted = await asyncio.to_thread(ticket, user, desktops[number % len(desktops)])
            seen = await stack.enter_async_context(viewer.connected(cloud.url, granted))
            await seen.picture()
            readers.append(asyncio.create_task(keep_up(seen)))
        await asyncio.sleep(2)
        found = sum(not reader.done() for reader in readers), memory_mb(pid)
        for reader in readers:
            reader.cancel()
        await asyncio.gather(*readers, return_exceptions=True)
    return found


async def slow_client(cloud, user, desktop, pid):
    """It reads nothing of a busy screen, and only tells guacd that it is alive."""
    async with viewer.connected(cloud.url, ticket(user, desktop)) as seen:
        await seen.picture()
        await seen.send("mouse", 200, 200, 0)
        for keysym in [*map(ord, BUSY_SCREEN), 0xFF0D]:
            await seen.send("key", keysym, 1)
            await seen.send("key", keysym, 0)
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
    seconds, desktops = await clicks(cloud, user, arguments.clicks)
    direct_ms, relayed_ms = await round_trips(cloud, user, *desktops[:2])
    live, live_mb = await many_connections(cloud, user, desktops, arguments.connections, pid)
    screen_rate, growth_mb = await slow_client(cloud, user, desktops[0], pid)
    return {
        "click_to_frame_median_s": statistics.median(seconds),
        "click_to_frame_p95_s": statistics.quantiles(seconds, n=20, method="inclusive")[-1],
        "direct_round_trip_ms": direct_ms,
        "gateway_adds_ms": relayed_ms - direct_ms,
        "live_connections": live,
        "broker_memory_mb": live_mb,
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
