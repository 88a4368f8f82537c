"""Stop and start this host's nova-compute."""

from __future__ import annotations

import shlex
import subprocess
from typing import Sequence

from nova_gpu.errors import ChangeError, ConfigError

# Its names in Debian and Ubuntu, RDO and DevStack.
UNITS = ("nova-compute", "openstack-nova-compute", "devstack@n-cpu")


class ComputeService:
    """nova-compute, through the operator's three commands, or else through its systemd unit."""

    def __init__(
        self, stop: str | None, start: str | None, status: str | None, timeout_s: float
    ) -> None:
        given = {"stop": stop, "start": start, "is-active": status}
        try:
            self._commands = {verb: shlex.split(text or "") for verb, text in given.items()}
        except ValueError as error:
            raise ConfigError(f"a command in [gpu_changer] cannot be read: {error}") from error
        if any(self._commands.values()) and not all(self._commands.values()):
            raise ConfigError("set all of stop_command, start_command and status_command, or none")
        self._timeout_s = timeout_s

    def is_running(self) -> bool:
        return self._run(self._command("is-active")).returncode == 0

    def stop(self) -> None:
        self._demand("stop")
        if self.is_running():
            raise ChangeError("nova-compute still runs after the command that stops it")

    def start(self) -> None:
        self._demand("start")

    def _demand(self, verb: str) -> None:
        done = self._run(self._command(verb))
        if done.returncode:
            said = " ".join(done.stdout.split())[-200:] or f"exit status {done.returncode}"
            raise ChangeError(f"`{shlex.join(done.args)}` failed: {said}")

    def _command(self, verb: str) -> Sequence[str]:
        if not self._commands[verb]:
            unit = self._unit()
            self._commands = {each: ["systemctl", each, unit] for each in self._commands}
        return self._commands[verb]

    def _unit(self) -> str:
        show = ("systemctl", "show", "--property=LoadState", "--value")
        for unit in UNITS:
            if self._run([*show, f"{unit}.service"]).stdout.strip() == "loaded":
                return f"{unit}.service"
        raise ChangeError(
            f"systemd has none of the units {', '.join(UNITS)}; set stop_command, start_command "
            "and status_command in changer.conf"
        )

    def _run(self, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                timeout=self._timeout_s,
                start_new_session=True,  # Out of the reach of a Ctrl-C.
            )
        except OSError as error:
            raise ChangeError(f"cannot run {command[0]}: {error.strerror}") from error
        except subprocess.TimeoutExpired:
            words = shlex.join(command)
            raise ChangeError(f"`{words}` did not end within {self._timeout_s:g} s") from None
