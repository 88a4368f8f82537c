"""Start and stop the machine's daemons, in the place of systemd.

A daemon outlives the process that started it, and ends with the machine at the latest.
"""

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

LOGS = Path("/var/log")
_RUN = Path("/run/services")
LIMIT_S = 600


def run(*command, text_in=None):
    done = subprocess.run(command, input=text_in or "", capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr[-4000:]}")
    return done.stdout


def start(name, *command, user=None, **environment):
    if is_running(name):
        return
    _RUN.mkdir(exist_ok=True)
    become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"] if user else []
    with log_file(name).open("ab") as log:
        # The shell ends at once, so that process 1 is the one to reap the daemon.
        subprocess.run(
            ["sh", "-c", 'setsid "$@" & echo $! >"$0"', _RUN / name, *become, *command],
            cwd="/",
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            check=True,
        )


def stop(name):
    if not (_RUN / name).exists():
        return
    pid = _pid(name)
    (_RUN / name).unlink()
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
    until(f"{name} to end", lambda: not _exists(pid))


def is_running(name):
    return (_RUN / name).exists() and _exists(_pid(name))


def log_file(name):
    return LOGS / f"{name}.log"


def until(what, probe, limit_s=LIMIT_S, every_s=2):
    """Return the first true result of `probe`. Give up at once if any daemon has died."""
    deadline = time.monotonic() + limit_s
    while not (found := probe()):
        for name in (file.name for file in _RUN.iterdir()):
            if not is_running(name):
                end = log_file(name).read_text(errors="replace")[-3000:]
                raise RuntimeError(f"{name} died during the wait for {what}:\n{end}")
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what} after {limit_s} s")
        time.sleep(every_s)
    return found


def wait_for_port(port):
    def is_open():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(f"port {port}", is_open)


def wait_for_file(path):
    until(path, Path(path).exists, every_s=0.2)


def cpu_seconds():
    """Of all the machine's processes, past and present. Other load hardly changes this."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            ticks += sum(map(int, stat.read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def _pid(name):
    return int((_RUN / name).read_text())


def _exists(pid):
    return Path(f"/proc/{pid}").exists()
