"""The processes of one stand-in desktop."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_START_S = 30


def find(program: str) -> str | None:
    return shutil.which(program, path=_search_path())


def _search_path() -> str:
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath), "/usr/sbin"]
    return os.pathsep.join(folders)


def has_made(child: subprocess.Popen[bytes], path: Path) -> bool:
    """Wait for the file, and return False if the child ends or hangs without making it."""
    deadline = time.monotonic() + _START_S
    while child.poll() is None and time.monotonic() < deadline:
        if os.path.exists(path):
            return True
        time.sleep(0.01)
    return False


class Session:
    """Programs run in `home`, with `environment`. `runtime` holds their sockets and secrets."""

    def __init__(self, home: Path) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self.home = home
        # A socket's path must be short.
        self.runtime = Path(tempfile.mkdtemp(prefix="nova-gpu-"))
        self.environment = {
            "HOME": str(home),
            "PATH": _search_path(),
            "XDG_RUNTIME_DIR": str(self.runtime),
            "LANG": "C.UTF-8",
            "PS1": "desktop$ ",
            "XAUTHORITY": str(home / ".Xauthority"),
        }
        self._children: list[subprocess.Popen[bytes]] = []
        self._sweepers: list[subprocess.Popen[bytes]] = []
        self.remove_if_killed(self.runtime)

    def start(
        self, *command: str, stdout: int = subprocess.DEVNULL, **variables: str
    ) -> subprocess.Popen[bytes]:
        child = subprocess.Popen(
            command,
            cwd=self.home,
            env={**self.environment, **variables},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.DEVNULL,
        )
        self._children.append(child)
        return child

    def start_sound(self, sink: str) -> None:
        """Return once PulseAudio, if it can run here, takes clients for the sink."""
        modules = (f"module-null-sink sink_name={sink}", "module-native-protocol-unix")
        loads = (f"--load={module}" for module in modules)
        server = self.start("pulseaudio", "-n", "--exit-idle-time=-1", *loads)
        has_made(server, self.runtime / "pulse" / "native")

    def make_certificate(self) -> Path:
        """Return a file with a certificate and its key."""
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=guest -keyout tls.pem -out tls.pem"
        command = ["openssl", *request.split()]
        subprocess.run(command, cwd=self.runtime, check=True, capture_output=True)
        return self.runtime / "tls.pem"

    def remove_if_killed(self, path: Path) -> None:
        """The demo ends by killing our process group, so a process outside it waits for that."""
        self._sweepers.append(
            subprocess.Popen(
                ["sh", "-c", 'read -r _; exec rm -rf "$0"', str(path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        )

    def stop(self) -> None:
        for child in self._children:
            child.terminate()
        for child in self._children:
            try:
                child.wait(5)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()
        while self._sweepers:
            with self._sweepers.pop() as sweeper:
                sweeper.kill()
        shutil.rmtree(self.runtime, ignore_errors=True)
