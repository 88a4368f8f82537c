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
    """A stop that was cut short is waited for by the next."""
    stopping = _RUN.with_name(f"stopping-{name}")
    if (_RUN / name).exists():
        (_RUN / name).replace(stopping)
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(stopping.read_text()), signal.SIGTERM)
    with contextlib.suppress(FileNotFoundError):
        pid = int(stopping.read_text())
        until(f"{name} to end", lambda: not _exists(pid))
        stopping.unlink()


def kill(name):
    pid = _pid(name)
    (_RUN / name).unlink()
    os.kill(pid, signal.SIGKILL)
    until(f"{name} to end", lambda: not _exists(pid), every_s=0.05)


def is_running(name):
    return (pid := _pid(name)) is not None and _exists(pid)


def log_file(name):
    return LOGS / f"{name}.log"


def until(what, probe, limit_s=LIMIT_S, every_s=2):
    """Return the first true result of `probe`. Give up at once if any daemon has died."""
    deadline = time.monotonic() + limit_s
    while not (found := probe()):
        for name in (file.name for file in _RUN.iterdir()):
            # The changer stops and starts nova-compute meanwhile.
            if (pid := _pid(name)) and not _exists(pid) and pid == _pid(name):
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
    with contextlib.suppress(FileNotFoundError, ValueError):
        return int((_RUN / name).read_text())
    return None


def _exists(pid):
    return Path(f"/proc/{pid}").exists()
