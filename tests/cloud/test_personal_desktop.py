"""A file on a personal desktop outlives a sleep and a restore. The tests are one story."""

import secrets

import pytest

from tests.cloud import plugin, servers, services
from tests.cloud.desktops import Desktop
from tests.cloud.services import run, until

TEXT = secrets.token_hex(8)


@pytest.fixture(scope="module")
def backup(create_pool):
    """The broker's database, from before anyone had a desktop."""
    create_pool("own", "vgpu.t4-4q", "--kind", "personal", "--maximum", "1", "--spares", "0")
    options = ("--single-transaction", "--hex-blob", "--add-drop-database", "--databases")
    return run("mariadb-dump", *options, plugin.BROKER_DATABASE)


@pytest.fixture(scope="module")
def desktop(backup):
    desktop = Desktop.request("alice", "own").wait_until("ready")
    desktop.type(f"echo {TEXT} >/root/thesis")
    return desktop


def desktops_of(user):
    return [row for row in plugin.rows("desktop", "list", user=user) if row["state"] != "ended"]


def put_to_sleep(desktop):
    desktop.command("release")
    until("the GPU to be free", lambda: servers.status(desktop.server_id) == "SHELVED_OFFLOADED")
    assert run("virsh", "list", "--all", "--name").split() == []


def test_the_file_survives_a_sleep(desktop):
    put_to_sleep(desktop)

    desktop.command("start")

    assert desktop.wait_until("ready").type("cat /root/thesis") == TEXT


def test_the_file_survives_a_restore_of_a_database_that_never_knew_the_desktop(desktop, backup):
    server_id = desktop.server_id
    put_to_sleep(desktop)

    services.stop("nova-gpu-broker")
    run("mariadb", text_in=backup)
    assert server_id not in run("mariadb-dump", plugin.BROKER_DATABASE)
    plugin.start_broker()

    (listed,) = until("the desktop", lambda: desktops_of("alice"), 300, 5)
    assert listed["server_id"] == server_id
    assert desktops_of("bob") == []
    found = Desktop("alice", listed["id"])
    found.command("start")
    assert found.wait_until("ready").type("cat /root/thesis") == TEXT
