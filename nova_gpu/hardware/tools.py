"""Run the programs that change a host, and write to its sysfs."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import Sequence

from nova_gpu.errors import LayoutError
from nova_gpu.model.files import text_or_empty

_TIMEOUT_S = 300


class ToolError(LayoutError):
    """A failed change. `status` is the program's exit status, if it ran to its end."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Tools:
    """The means of changing a host. Programs are run only if `root` is this machine's sysfs."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def run(self, command: Sequence[str]) -> str:
        words = " ".join(command)
        if not is_kernels(self.root):
            raise ToolError(f"`{words}` was not run, since {self.root} is not this machine's sysfs")
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                timeout=_TIMEOUT_S,
            )
        except OSError as error:
            raise ToolError(f"cannot run {command[0]}: {error.strerror}") from error
        except subprocess.TimeoutExpired:
            raise ToolError(f"`{words}` did not end within {_TIMEOUT_S} s") from None
        if done.returncode:
            said = " ".join(done.stdout.split())[-300:] or f"exit status {done.returncode}"
            raise ToolError(f"`{words}` failed: {said}", done.returncode)
        return done.stdout

    def write(self, name: str, value: str) -> None:
        """Write to an attribute, by its path under the root."""
        path = (self.root / name).resolve()
        if self.root.resolve() not in path.parents:
            raise ToolError(f"{self.root / name} leads out of {self.root}")
        try:
            with open(os.open(path, os.O_WRONLY | os.O_TRUNC), "wb", buffering=0) as attribute:
                attribute.write(f"{value}\n".encode())
        except OSError as error:
            hint = "; run this as root" if isinstance(error, PermissionError) else ""
            raise ToolError(f"cannot write {value!r} to {path}: {error.strerror}{hint}") from error


def is_kernels(root: Path) -> bool:
    """Return whether the running kernel's sysfs is mounted there."""
    mounts = text_or_empty(Path("/proc/self/mounts")).splitlines()
    return any(line.split()[1:3] == [str(root.resolve()), "sysfs"] for line in mounts)
