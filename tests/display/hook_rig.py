"""A guest that the real set-up has given a hook, with the real service on a loopback address."""

import contextlib
import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

from nova_gpu.demo.loopback import free_port
from nova_gpu.display import hook
from tests.display import guest_rig
from tests.support import missing

PYTHON = "/usr/bin/python3"
SYSTEMCTL = """case "$*" in
"start nova-gpu-vnc.service") : >"$RIG/open" ;;
"stop nova-gpu-vnc.service user-"*.slice) rm -f "$RIG/open" ;;
esac"""
# It notes each run's user, waits while the pipe `slow` is there, and fails while `down` is.
HOOK = """#!/bin/sh
printf '%s\\n' "$NOVA_GPU_USER_NAME" >>"$RIG/runs"
[ ! -e "$RIG/open" ] || exit 9
[ ! -p "$RIG/slow" ] || cat "$RIG/slow"
[ ! -e "$RIG/down" ] || { printf 'the file server\\nis <b>down' >&2; exit 32; }
"""


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def use_a_free_port(monkeypatch):
    monkeypatch.setattr(hook, "PORT", free_port())


class HookedGuest:
    """`wrapper` is a command that runs the service, as root. Without it, that runs as nobody."""

    def __init__(self, stack, script, address="127.0.0.1", wrapper=()):
        if not Path(PYTHON).exists():
            missing(PYTHON)
        self.rig = stack.enter_context(guest_rig.guest("debian"))
        self.folder, self.address, self.wrapper = self.rig.root.parent, address, wrapper
        self.rig.command("systemctl", SYSTEMCTL)
        self._service = None
        stack.callback(self.power_off)
        self.set_up(script)

    def set_up(self, script, hears_itself=True):
        """Here the broker is on the guest's own machine."""
        done = self.rig.run(script)
        assert done.returncode == 0, done.stdout
        path = "etc/nova-gpu/hook/settings.json"
        settings = {**json.loads(self.rig.read(path)), "address": self.address}
        settings["hears_itself"] = hears_itself
        if not self.wrapper:
            settings["account"] = "nobody" if os.geteuid() == 0 else getpass.getuser()
        self.rig.write(path, json.dumps(settings))

    def boot(self):
        """Start the service as its unit does, with nothing left in /run."""
        self.power_off()
        unit = self.rig.read("etc/systemd/system/nova-gpu-hook.service")
        fields = dict(line.split("=", 1) for line in unit.splitlines() if "=" in line)
        variable, _, value = fields["Environment"].partition("=")
        self._service = subprocess.Popen(
            [*self.wrapper, PYTHON, "-I", f"{self.rig.root}{fields['ExecStart'].split()[-1]}"],
            env={
                "PATH": str(self.folder / "bin"),
                "NOVA_GPU_ROOT": str(self.rig.root),
                "RIG": str(self.folder),
                variable: value,
            },
            cwd=self.folder,
            start_new_session=True,
            preexec_fn=None if self.wrapper else guest_rig._drop_root,
        )
        until(self._listens)
        self.pid = self._service.pid
        return self

    def _listens(self):
        assert self._service.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex((self.address, hook.PORT)) == 0

    def power_off(self):
        if self._service is not None:
            os.killpg(self._service.pid, signal.SIGKILL)
            self._service.wait()
            self._service = None
        with contextlib.suppress(OSError):  # A hook that still waits then ends.
            os.close(os.open(self.folder / "slow", os.O_WRONLY | os.O_NONBLOCK))
        shutil.rmtree(self.rig.root / "run/nova-gpu", ignore_errors=True)
        (self.folder / "open").unlink(missing_ok=True)

    @property
    def is_open(self):
        return (self.folder / "open").exists()

    @property
    def runs(self):
        path = self.folder / "runs"
        return path.read_text().splitlines() if path.exists() else []

    def fail_hook(self, fails=True):
        (self.folder / "down").touch() if fails else (self.folder / "down").unlink()

    def hold_hook(self):
        os.mkfifo(self.folder / "slow")

    def let_hook_end(self):
        (self.folder / "slow").write_text("")
        (self.folder / "slow").unlink()
