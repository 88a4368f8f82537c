"""Private instances of RabbitMQ and MariaDB, on loopback, that end with their context."""

import contextlib
import getpass
import os
import secrets
import signal
import socket
import subprocess
import time
from pathlib import Path

from nova_gpu.demo.loopback import free_port
from nova_gpu.demo.site import Backends
from nova_gpu.errors import DemoError

PACKAGES = ("mariadb-server", "rabbitmq-server")

_RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"
_START_TIMEOUT_S = 180


@contextlib.contextmanager
def running(folder: Path):
    password = secrets.token_hex(12)
    with mariadb(folder / "mariadb", password) as sql, _rabbitmq(folder / "rabbit", password) as mq:
        yield Backends(
            f"rabbit://nova:{password}@127.0.0.1:{mq}/",
            f"mysql+pymysql://nova:{password}@127.0.0.1:{sql}",
        )


@contextlib.contextmanager
def process(command, log: Path, environment=None):
    """Runs in a process group of its own, so that its children end with it."""
    with log.open("ab") as output:
        child = subprocess.Popen(
            list(map(str, command)),
            cwd=log.parent,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield child
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def wait_until(ready, child, log: Path):
    deadline = time.monotonic() + _START_TIMEOUT_S
    while not ready():
        if child.poll() is not None or time.monotonic() > deadline:
            raise DemoError(f"{child.args[0]} did not start:\n{log.read_text()[-2000:]}")
        time.sleep(0.3)


@contextlib.contextmanager
def mariadb(folder, password):
    folder.mkdir()
    port, log = free_port(), folder / "log"
    common = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
    subprocess.run(
        ["mariadb-install-db", *common, "--skip-test-db", "--skip-name-resolve"],
        check=True,
        capture_output=True,
    )
    statements = [f"CREATE DATABASE {name} CHARACTER SET utf8;" for name in Backends.DATABASES]
    statements.append(f"GRANT ALL ON *.* TO nova@'127.0.0.1' IDENTIFIED BY '{password}';")
    (folder / "init.sql").write_text("\n".join(statements) + "\n")
    command = [
        "/usr/sbin/mariadbd",
        *common,
        "--bind-address=127.0.0.1",
        f"--port={port}",
        f"--socket={folder}/socket",
        f"--init-file={folder}/init.sql",
        "--skip-name-resolve",
        "--max-connections=1000",
        "--innodb-flush-log-at-trx-commit=0",
    ]
    with process(command, log) as child:
        wait_until(lambda: "ready for connections" in log.read_text(), child, log)
        yield port


@contextlib.contextmanager
def _rabbitmq(folder, password):
    folder.mkdir()
    port, epmd_port, log = free_port(), free_port(), folder / "log"
    (folder / "plugins").write_text("[].\n")
    (folder / "rabbitmq-env.conf").touch()
    (folder / "rabbitmq.conf").write_text(
        f"listeners.tcp.1 = 127.0.0.1:{port}\n"
        "distribution.listener.interface = 127.0.0.1\n"
        f"default_user = nova\ndefault_pass = {password}\n"
    )
    environment = {
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "HOME": str(folder),
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(epmd_port),
        "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_NODENAME": "bench@localhost",
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_CONF_ENV_FILE": f"{folder}/rabbitmq-env.conf",
        "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
        "RABBITMQ_ADVANCED_CONFIG_FILE": f"{folder}/advanced.config",
        "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
        "RABBITMQ_MNESIA_BASE": f"{folder}/data",
        "RABBITMQ_LOG_BASE": str(folder),
        "RABBITMQ_LOGS": "-",
    }
    with process(["epmd"], log, environment) as epmd:
        wait_until(lambda: _listens(epmd_port), epmd, log)
        with process([_RABBITMQ], log, environment) as child:
            wait_until(lambda: "Server startup complete" in log.read_text(), child, log)
            yield port


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
