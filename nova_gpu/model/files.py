"""Read files that may be too large, damaged or absent."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from nova_gpu.errors import NovaGpuError

if TYPE_CHECKING:
    import yaml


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


def not_yaml(name: str, error: yaml.MarkedYAMLError) -> str:
    """Return where a file stops being YAML, and why. It quotes no line, which may be a secret."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    problem, hint = str(error.problem), ""
    if "'\\t'" in str(error.problem):
        hint = "; use spaces, not tabs"
    elif "<block" in str(error.problem) or "mapping values" in str(error.problem):
        hint = "; check the indentation, and that every line above is a `key: value` or a # comment"
    elif re.search("alias|tag", f"{error.context} {error.problem}"):
        problem, hint = "a value starts with * or !", "; put it in quotes"
    elif error.context_mark and error.context_mark.line + 1 < line:
        hint = f", {error.context} on line {error.context_mark.line + 1}"
    return f"{name} line {line}: not YAML: {problem}{hint}"
