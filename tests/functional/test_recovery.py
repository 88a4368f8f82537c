"""Restores, a lost key and false 404s in the embedded cloud, with its real Nova and Keystone."""

import asyncio
import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from novaclient import exceptions

from nova_gpu.clients import cards
from nova_gpu.clients.broker import BrokerClient
from nova_gpu.demo import displays, viewer
from nova_gpu.demo.cloud import IMAGE
from nova_gpu.errors import ApiError
from tests import desktop_cloud
from tests.support import missing

pytestmark = pytest.mark.xdist_group("recovery")

USERS = ("demo", "demo2")


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    if displays.missing():
        missing(", ".join(displays.missing()))
    dropins = {"nova-gpu": "[gpu_broker]\ninterval = 1\nleader_timeout = 5\n"}
    with desktop_cloud.running(tmp_path_factory.mktemp("cloud"), 2, dropins) as running:
        running.users = {name: BrokerClient(running.sign_in(name)) for name in USERS}
        yield running


@pytest.fixture
def pool(cloud, request):
    """A personal one with a spare, and nothing left of it afterwards."""
    name = request.node.name[5:45].replace("_", "-")
    cloud.open_pool(name, kind="personal", maximum=4)
    cloud.until(lambda: cloud.pool(name)["ready"] == 1)
    yield name
    for user in cloud.users.values():
        for desktop in user.call("GET", "desktops")["desktops"]:
            user.call("POST", "desktops", desktop["id"], "destroy")
    cloud.operator.call("DELETE", "pools", name, force="true")
    cloud.until(lambda: not cloud.operator.call("GET", "pools")["pools"])


def desktop_of(cloud, user, state):
    def found():
        desktops = cloud.users[user].call("GET", "desktops")["desktops"]
        return [desktop for desktop in desktops if desktop["state"] == state]

    (desktop,) = cloud.until(found, 120)
    return desktop


def take(cloud, user, pool):
    cloud.users[user].call("POST", "desktops", body={"pool": pool})
    return desktop_of(cloud, user, "ready")


def opens(cloud, user):
    """Return the server whose screen the user sees."""
    desktop = desktop_of(cloud, user, "ready")
    answer = cloud.users[user].call("POST", "desktops", desktop["id"], "connections")
    assert asyncio.run(viewer.first_picture(cloud.url, answer["connection"]["ticket"]))
    return desktop["server_id"]


def copy_database(source, target):
    read, write = sqlite3.connect(source), sqlite3.connect(target)
    with contextlib.closing(read), contextlib.closing(write):
        read.backup(write)


def database(cloud, name):
    (path,) = cloud.site.folder.rglob(f"{name}.sqlite")
    return path


@contextlib.contextmanager
def broker_stopped(cloud):
    cloud.embedded.processes.stop("broker")
    yield
    cloud.embedded.start_broker()


def command(cloud, *arguments):
    environment = {**os.environ, "OS_CLIENT_CONFIG_FILE": str(cloud.site.clouds_file)}
    return subprocess.run(
        [Path(sys.executable).with_name("nova-gpu"), *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_a_restored_database_neither_leaks_nor_deletes(cloud, pool, tmp_path):
    copy_database(database(cloud, "broker"), tmp_path / "backup")
    first = take(cloud, "demo", pool)["server_id"]
    (cloud.site.guest_home(first) / "thesis").touch()
    # This one is made after the backup, and shelved.
    later = take(cloud, "demo2", pool)["server_id"]
    cloud.admin.nova.servers.shelve(later)
    desktop_of(cloud, "demo2", "shelved")
    with broker_stopped(cloud):
        copy_database(tmp_path / "backup", database(cloud, "broker"))
    assert take(cloud, "demo2", pool)["server_id"] == later
    assert (opens(cloud, "demo"), opens(cloud, "demo2")) == (first, later)
    assert (cloud.site.guest_home(first) / "thesis").exists()


def test_an_empty_database_and_the_key_give_desktops_back(cloud, pool):
    server_id = take(cloud, "demo", pool)["server_id"]
    with broker_stopped(cloud):
        path = database(cloud, "broker")
        for each in path.parent.glob(f"{path.name}*"):
            each.unlink()
    assert opens(cloud, "demo") == server_id
    assert cloud.pool(pool)["recovered"]
    cloud.until(lambda: [server.id for server in cloud.servers()] == [server_id])
    cloud.open_pool(pool, kind="personal")
    assert take(cloud, "demo2", pool)["server_id"] != opens(cloud, "demo") == server_id


def test_a_wrong_cell_mapping_costs_no_desktop(cloud, pool):
    owned = {user: take(cloud, user, pool)["server_id"] for user in USERS}

    def map_cell(url):
        with contextlib.closing(sqlite3.connect(database(cloud, "nova_api"))) as api, api:
            api.execute(
                "UPDATE cell_mappings SET database_connection = ? WHERE id = ?", (url, cell)
            )
        cloud.embedded.restart("nova")

    with contextlib.closing(sqlite3.connect(database(cloud, "nova_api"))) as api:
        query = "SELECT id, database_connection FROM cell_mappings ORDER BY uuid"
        (_, wrong), (cell, right) = api.execute(query).fetchall()
    map_cell(wrong)
    try:
        with pytest.raises(exceptions.NotFound):
            cloud.admin.nova.servers.get(owned["demo"])
        cloud.until(lambda: cloud.pool(pool)["waiting_for"] == "cloud-outage", 60)
    finally:
        map_cell(right)
    cloud.until(lambda: cloud.pool(pool)["waiting_for"] is None)
    assert {user: opens(cloud, user) for user in USERS} == owned

    # What Nova has really deleted ends at once.
    cloud.admin.nova.servers.delete(owned["demo2"])
    assert desktop_of(cloud, "demo2", "ended")["ended"] == "vanished"


def test_a_lost_key_is_replaced_from_novas_user_data(cloud, pool, tmp_path):
    server_id = take(cloud, "demo", pool)["server_id"]
    folder = cloud.site.etc / "nova-gpu"
    files = [folder / "broker.conf", *folder.glob("nova-gpu.conf.d/*.conf")]
    init = ["broker", "init", *(f"--config-file={path}" for path in files)]
    with broker_stopped(cloud):
        shutil.move(next(cloud.site.folder.rglob("broker.key")), tmp_path)
        refused, replaced = command(cloud, *init), command(cloud, *init, "--replace-lost-key")
    assert "is missing" in refused.stderr and replaced.returncode == 0, replaced.stderr
    assert opens(cloud, "demo") == server_id


def test_release_keeps_the_disk_and_destroy_asks(cloud, pool):
    desktop = take(cloud, "demo", pool)
    as_admin = ("--os-cloud", "nova-gpu-admin", "desktop")
    assert command(cloud, *as_admin, "release", desktop["id"]).returncode == 0
    assert desktop_of(cloud, "demo", "shelved")["server_id"] == desktop["server_id"]
    assert "add --yes" in command(cloud, *as_admin, "destroy", desktop["id"]).stderr
    assert desktop["server_id"] in [server.id for server in cloud.servers()]
    assert command(cloud, *as_admin, "destroy", desktop["id"], "--yes").returncode == 0
    cloud.until(lambda: desktop["server_id"] not in [server.id for server in cloud.servers()])


def test_a_spare_on_a_cordoned_card_is_not_handed_out(cloud, pool):
    (spare,) = cloud.servers()
    (card,) = cards.cards_of(cloud.admin, spare.id)
    cards.set_cordon(cloud.admin, "vdi-1", card.address, "a loose fan")
    try:
        assert cards.cards_of(cloud.admin, take(cloud, "demo", pool)["server_id"]) != [card]
        cloud.until(lambda: spare.id not in [server.id for server in cloud.servers()])
    finally:
        cards.set_cordon(cloud.admin, "vdi-1", card.address, None)


def test_a_spare_on_a_disabled_host_is_not_ready(cloud, pool):
    (service,) = cloud.admin.nova.services.list(binary="nova-compute")
    cloud.admin.nova.services.disable(service.id)
    try:
        cloud.until(lambda: cloud.pool(pool)["ready"] == 0, 60)
    finally:
        cloud.admin.nova.services.enable(service.id)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"project": "demo", "entitled_projects": []}, "demo2@Default, demo@Default could"),
        ({"project": ".."}, "names no project"),
        ({"image": 'in:"'}, "there is no image"),
        ({"maximum": 30, "timetable": ["tue seats=25"]}, "the whole cloud has room for 16"),
    ],
)
def test_a_pool_that_would_leak_or_mislead_is_refused(cloud, settings, message):
    with pytest.raises(ApiError, match=message):
        cloud.open_pool("refused", **settings)


def test_a_job_on_a_network_that_does_not_exist_is_refused_at_once(cloud):
    flavor, network = f"{desktop_cloud.FLAVOR}.harvest", "00000000-0000-4000-8000-000000000000"
    job = {"name": "job", "flavor": flavor, "image": IMAGE, "networks": [network]}
    with pytest.raises(ApiError, match="has no network"):
        cloud.users["demo"].call("POST", "harvest", "jobs", body=job)
