import shutil
from pathlib import Path

import pytest

from nova_gpu.clients.broker import BrokerClient
from nova_gpu.clients.cloud import connect
from tests.cloud import install, plugin, servers, stack
from tests.cloud.services import LOGS, cpu_seconds, until

_FIGURES = []


@pytest.fixture(scope="session")
def figures():
    """Lines to print at the end."""
    return _FIGURES


@pytest.fixture(scope="session", autouse=True)
def _cloud(figures):
    if not Path("/srv/guest.raw").exists():
        pytest.exit("These tests change the machine that they run on. Run them with tox -e cloud.")
    install.install(figures.append)


@pytest.fixture(scope="module", autouse=True)
def _empty_cloud():
    """Leave no pool and no server to the next module."""
    yield
    operator, nova = BrokerClient(connect("admin")), servers.nova()
    for pool in operator.call("GET", "pools")["pools"]:
        operator.call("DELETE", "pools", pool["name"], force="True")
    for desktop in operator.call("GET", "desktops", all="True")["desktops"]:
        if desktop["state"] != "ended":
            operator.call("POST", "desktops", desktop["id"], "destroy")
    until("the pools to go", lambda: not operator.call("GET", "pools")["pools"])
    for server in nova.servers.list(search_opts={"all_tenants": True}):
        server.delete()
    until("the servers to go", lambda: not nova.servers.list(search_opts={"all_tenants": True}))


@pytest.fixture(scope="session")
def create_pool():
    def create(name, flavor, *options):
        plugin.command(
            *("pool", "create", name, "--project", plugin.POOLS_PROJECT, "--flavor", flavor),
            *("--image", stack.IMAGE, "--protocol", "vnc", "--entitled-project", "demo", *options),
        )

    return create


def pytest_exception_interact():
    """Keep the guests' consoles, which go when their servers do."""
    for console in Path("/var/lib/nova/instances").glob("*/console.log"):
        shutil.copy(console, LOGS / f"guest-{console.parent.name}.log")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("measured")
    for line in _FIGURES:
        terminalreporter.line(line)
    terminalreporter.line(f"the machine has used {cpu_seconds():.0f} s of CPU")
