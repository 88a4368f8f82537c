"""The files in the home folder of an `h264` desktop, through Selkies."""

from __future__ import annotations

import contextlib
import re
from pathlib import PurePosixPath
from typing import Any, AsyncIterable, AsyncIterator, Sequence
from urllib.parse import quote, unquote

import aiohttp
from yarl import URL

from nova_gpu.display.selkies import Redirected
from nova_gpu.errors import ApiError, DisplayError, UsageError

UPLOAD_FOLDER = "Desktop"
MAX_LISTING_BYTES = 4 << 20
_MAX_NAME_BYTES = 240
_MAX_COPIES = 100
_MAX_ERROR_BYTES = 300
_ROW = re.compile(r'<td><a href="([^"<]+)">[^<]*</a></td>\s*<td>[^<]*</td>\s*<td>([^<]*)</td>')
_SIZE = re.compile(r"(\d{1,15}\.\d) KB")


def names_in(path: str) -> list[str]:
    """Return the parts of a path below the home folder."""
    names = [name for name in path.split("/") if name]
    if {".", ".."} & set(names) or re.search(r"[\x00-\x1f\ud800-\udfff]", path):
        raise UsageError("a path must not hold . or .. as a name, or a control character")
    return names


async def listing(http: aiohttp.ClientSession, folder: Sequence[str]) -> list[dict[str, Any]]:
    """Return what is in a folder, without the hidden files. A size is exact to 100 bytes."""
    page = bytearray()
    async with opened(http, [*folder, ""]) as answer:
        async for chunk in answer.content.iter_any():
            page += chunk
            if len(page) > MAX_LISTING_BYTES:
                raise ApiError(413, "too-large", "this folder holds too many files to list")
    entries = []
    for link, size in _ROW.findall(page.decode(errors="replace")):
        name, kilobytes = unquote(link), _SIZE.fullmatch(size)
        size_bytes = round(float(kilobytes[1]) * 1024) if kilobytes else None
        if not name.startswith("."):
            entries.append(
                {"name": name.rstrip("/"), "folder": name[-1] == "/", "bytes": size_bytes}
            )
    return entries


@contextlib.asynccontextmanager
async def opened(
    http: aiohttp.ClientSession, names: Sequence[str]
) -> AsyncIterator[aiohttp.ClientResponse]:
    async with http.get(_url(names)) as answer:
        if answer.status in (403, 404):
            raise ApiError(404, "no-such-file", "the desktop has no such file that it may give")
        answer.raise_for_status()
        yield answer


async def upload(
    http: aiohttp.ClientSession, name: str, size: int, chunks: AsyncIterable[bytes]
) -> str:
    """Store a file, and return its path. It appears only when whole, and never replaces another."""
    if names_in(name) != [name] or "\\" in name or len(name.encode()) > _MAX_NAME_BYTES:
        raise UsageError(f"a file's name must have no slash, and at most {_MAX_NAME_BYTES} bytes")
    path = f"{UPLOAD_FOLDER}/{await _free_name(http, name)}"
    headers = {"X-Upload-Path": quote(path), "Content-Length": str(size)}
    async with http.post("/api/upload", data=chunks, headers=headers) as answer:
        if answer.status != 200:
            cause = (await answer.content.read(_MAX_ERROR_BYTES)).decode(errors="replace")
            said = re.search(r'"message": "([^"]*)', cause)
            raise DisplayError("guest", f"it did not store the file: {said[1] if said else cause}")
    return path


async def _free_name(http: aiohttp.ClientSession, name: str) -> str:
    wanted = PurePosixPath(name)
    for number in range(1, _MAX_COPIES + 1):
        tried = name if number == 1 else f"{wanted.stem} ({number}){wanted.suffix}"
        with contextlib.suppress(Redirected):
            async with http.head(_url([UPLOAD_FOLDER, tried])) as answer:
                if answer.status == 404:
                    return tried
                answer.raise_for_status()
    raise ApiError(409, "name-taken", f"the desktop has {_MAX_COPIES} files of this name already")


def _url(names: Sequence[str]) -> URL:
    return URL("/api/files/" + "/".join(quote(name, safe="") for name in names), encoded=True)
