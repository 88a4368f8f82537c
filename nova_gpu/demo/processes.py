"""Start the embedded cloud's processes, watch them, and end them."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Sequence

from nova_gpu.errors import DemoError

_LOG_LINES = 15


class Processes:
    """The cloud's child processes. Each ends when its input closes, so none outlives us."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        (folder / "logs").mkdir(exist_ok=True)

    def log_file(self, name: str) -> Path:
        return self._folder / "logs" / f"{name}.log"

    def start(self, name: str, service: str, argument: str, fds: Sequence[int] = ()) -> None:
        # The user's own cloud, or a proxy on the way to it, must play no part.
        environment = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith("OS_") and not key.lower().endswith("_proxy")
        }
        with self.log_file(name).open("ab") as log:
            self._children[name] = subprocess.Popen(
                [sys.executable, "-m", "nova_gpu.demo.services", service, argument],
                cwd=self._folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                pass_fds=fds,
                start_new_session=True,
            )

    def pid(self, name: str) -> int:
        return self._children[name].pid

    def check(self) -> None:
        for name, child in self._children.items():
            if child.poll() is not None:
                raise DemoError(
                    f"{name} ended with status {child.returncode}; its last words:\n"
                    + self.tail(name)
                )

    def tail(self, name: str) -> str:
        lines = self.log_file(name).read_text(errors="replace").splitlines()
        return "\n".join(lines[-_LOG_LINES:])

    def stop(self, name: str) -> None:
        """Kill a child with its process group. No state is worth a clean shutdown."""
        with self._children.pop(name) as child, contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)

    def stop_all(self) -> None:
        for name in list(self._children):
            self.stop(name)
