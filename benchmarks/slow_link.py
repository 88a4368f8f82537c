"""A TCP relay on loopback, which stands in for a slow link with a deep queue."""

import asyncio
import contextlib
import threading
import time

_PACKET_BYTES = 4096


async def _carry(reader, writer, bits_per_s, delay_s):
    loop, free_at = asyncio.get_running_loop(), 0.0
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(_PACKET_BYTES):
            # The sleep may be a little late, and that must not slow the link further.
            free_at = max(free_at, time.monotonic() - 0.005) + 8 * len(data) / bits_per_s
            await asyncio.sleep(free_at - time.monotonic())
            loop.call_later(delay_s, lambda data=data: writer.is_closing() or writer.write(data))
    loop.call_later(delay_s, writer.close)


@contextlib.contextmanager
def before(port, bits_per_s, round_trip_s):
    """Yield the port that leads to this one."""

    async def relay(near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        ways = (near_reader, far_writer), (far_reader, near_writer)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(*(_carry(*way, bits_per_s, round_trip_s / 2) for way in ways))

    async def serve():
        async with server:
            await asyncio.to_thread(stop.wait)

    stop = threading.Event()
    with asyncio.Runner() as runner:
        server = runner.run(asyncio.start_server(relay, "127.0.0.1", 0))
        thread = threading.Thread(target=runner.run, args=[serve()])
        own_port = server.sockets[0].getsockname()[1]
        thread.start()
        try:
            yield own_port
        finally:
            stop.set()
            thread.join()
