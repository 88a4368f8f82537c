"""Read files that may be too large, or absent."""

from __future__ import annotations

from pathlib import Path

from nova_gpu.errors import NovaGpuError


def text_or_empty(path: Path) -> str:
    """Return the text of a file that the system may lack or hide, or else nothing."""
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def read_limited(path: Path, limit_bytes: int, error: type[NovaGpuError]) -> bytes:
    """Return the file's bytes. Raise `error` if it cannot be read, or is over the limit."""
    try:
        with path.open("rb") as stream:
            data = stream.read(limit_bytes + 1)
    except OSError as cause:
        raise error(f"cannot read {path}: {cause.strerror}") from cause
    if len(data) > limit_bytes:
        size = f"{limit_bytes >> 20} MiB" if limit_bytes >> 20 else f"{limit_bytes >> 10} KiB"
        raise error(f"{path} is over the limit of {size}")
    return data
