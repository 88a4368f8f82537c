"""The connection to Selkies in a guest, which serves the protocol `h264`.

Its wire format is no published contract, so the guest's set-up pins the version.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
from typing import Any, AsyncIterator, Iterator

import aiohttp
from yarl import URL

from nova_gpu.display.target import DisplayTarget, Screen, hung_up, not_running, wrong_password
from nova_gpu.errors import DisplayError
from nova_gpu.model.protocols import Protocol

# A key frame of a 4K screen takes about 2 MiB.
MAX_MESSAGE_BYTES = 8 << 20
_SOCKET_PATH = "/api/websockets"
# Selkies turns away an address that connected less than half a second ago.
_RETRY_S = 0.6
_HEARTBEAT_S = 30


class Redirected(DisplayError):
    """Selkies answers so for a folder that is asked for as a file."""


class SelkiesConnection:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse[Any]) -> None:
        self._socket = socket

    async def read(self) -> str | bytes:
        message = await self._socket.receive()
        if isinstance(message.data, (str, bytes)):
            return message.data
        raise hung_up()

    async def write(self, text: str) -> None:
        try:
            await self._socket.send_str(text)
        except OSError as error:
            raise hung_up() from error


def session(target: DisplayTarget, timeout_s: float) -> aiohttp.ClientSession:
    """Return an HTTP client of this one guest. It waits so long for a connection."""
    login = aiohttp.encode_basic_auth(target.display.user, target.password)
    return aiohttp.ClientSession(
        URL.build(scheme="https", host=target.address, port=target.port(Protocol.H264)),
        # Each guest makes up its own certificate, which nothing could vouch for.
        connector=aiohttp.TCPConnector(ssl=False),
        headers={"Authorization": login, "Accept-Encoding": "identity"},
        timeout=aiohttp.ClientTimeout(connect=timeout_s),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        middlewares=[_refuse_redirects],
    )


async def _refuse_redirects(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A guest must not have the gateway call any other address."""
    answer = await send(request)
    if 300 <= answer.status < 400:
        answer.close()
        raise Redirected("guest", "its H264 server answered with a redirect")
    return answer


@contextlib.contextmanager
def explained(target: DisplayTarget) -> Iterator[None]:
    """Turn the failure of a request to the guest into a DisplayError."""
    try:
        yield
    except aiohttp.ClientConnectorError as error:
        if _is_refused(error):
            raise not_running(Protocol.H264) from None
        raise target.silence("the gateway", Protocol.H264) from None
    except asyncio.TimeoutError:
        raise target.silence("the gateway", Protocol.H264) from None
    except aiohttp.ClientError as error:
        is_refusal = isinstance(error, aiohttp.ClientResponseError) and error.status == 401
        raise (wrong_password(Protocol.H264) if is_refusal else hung_up()) from None


async def check(target: DisplayTarget, timeout_s: float) -> None:
    """Raise DisplayError unless Selkies takes the password. This disturbs no viewer."""
    with explained(target):
        async with asyncio.timeout(timeout_s), session(target, timeout_s) as http:
            answer = await http.get(_SOCKET_PATH, raise_for_status=True)
    if answer.status != 204:
        raise not_running(Protocol.H264)


@contextlib.asynccontextmanager
async def connected(
    target: DisplayTarget, screen: Screen, full_colour: bool, timeout_s: float
) -> AsyncIterator[SelkiesConnection]:
    """Yield once the guest has been asked for its picture, which ends any other viewer's.

    A guest that refuses is tried until the time is up, since Selkies starts anew with each session.
    """
    async with session(target, timeout_s) as http:
        failure = target.silence("the gateway", Protocol.H264)
        try:
            async with asyncio.timeout(timeout_s):
                while (socket := await _try_socket(http, target)) is None:
                    failure = not_running(Protocol.H264)
                    await asyncio.sleep(_RETRY_S)
        except asyncio.TimeoutError:
            raise failure from None
        connection = SelkiesConnection(socket)
        settings = {
            "initialClientWidth": screen.width,
            "initialClientHeight": screen.height,
            "video_fullcolor": full_colour,
        }
        await connection.write(f"SETTINGS,{json.dumps(settings)}")
        yield connection


async def _try_socket(
    http: aiohttp.ClientSession, target: DisplayTarget
) -> aiohttp.ClientWebSocketResponse[Any] | None:
    with explained(target):
        try:
            socket = await http.ws_connect(
                _SOCKET_PATH, max_msg_size=MAX_MESSAGE_BYTES, heartbeat=_HEARTBEAT_S
            )
        except aiohttp.ClientConnectorError as error:
            if _is_refused(error):
                return None
            raise
    if (await socket.receive()).type is aiohttp.WSMsgType.TEXT:
        return socket
    await socket.close()
    return None


def _is_refused(error: aiohttp.ClientConnectorError) -> bool:
    return isinstance(error, aiohttp.ClientSSLError) or isinstance(error.os_error, ConnectionError)
