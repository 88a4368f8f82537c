"""Put nova-gpu into the cloud, by the steps of doc/install/first-desktop.md."""

import configparser
import json
import shlex
import shutil
import sys
from pathlib import Path

import yaml

from tests.cloud import backends, cards, servers, services, stack
from tests.cloud.services import run
from tests.support import ROOT

POOLS_PROJECT = "desktops"
BROKER_URL = "http://127.0.0.1:8790"
BROKER_DATABASE = "nova_gpu"
NOTICE_S = 20
# Twice the time between its snapshots.
SCHEDULER_LAG_S = 20
# The second card has one slot, for which a desktop and a job must compete.
PROFILES = dict(zip(cards.ADDRESSES, ("4Q", "16Q")))


def command(*arguments, user="admin"):
    """Run `nova-gpu` as a user of the cloud, and return what it printed."""
    return run("nova-gpu", "--os-cloud", user, *arguments)


def rows(*arguments, user="admin"):
    return json.loads(command(*arguments, "-f", "json", user=user))


def write_layout(profiles):
    """A card that is given a list has those shapes."""
    rules = [
        {"address": address, "shapes" if isinstance(each, list) else "profile": each}
        for address, each in profiles.items()
    ]
    Path("/etc/nova-gpu").mkdir(exist_ok=True)
    Path("/etc/nova-gpu/layout.yaml").write_text(yaml.safe_dump({"cards": rules}))


def change_profile(address, profile):
    write_layout({**PROFILES, address: profile})
    (row,) = json.loads(run("nova-gpu", "layout", "change", address, "-f", "json"))
    return row["result"]


def pool_servers():
    project = stack.connect().identity.find_project(POOLS_PROJECT)
    return servers.nova().servers.list(search_opts={"all_tenants": True, "tenant_id": project.id})


def prepare_host():
    write_layout(PROFILES)
    unit = f"env PYTHONPATH={ROOT} {sys.executable} -m tests.cloud.compute_unit"
    commands = "".join(f"{verb}_command = {unit} {verb}\n" for verb in ("stop", "start", "status"))
    Path("/etc/nova-gpu/changer.conf").write_text(f"[gpu_changer]\n{commands}")
    run("nova-gpu", "layout", "apply")
    run("nova-gpu", "layout", "render", "--role", "compute", "--write")
    run("nova-gpu", "layout", "apply")
    one_at_a_time = "[DEFAULT]\nmax_concurrent_builds = 1\nmax_concurrent_snapshots = 1\n"
    Path("/etc/nova/nova.conf.d/20-builds.conf").write_text(one_at_a_time)
    stack.restart("nova-compute")
    run("nova-gpu", "doctor")


def start_agent():
    start_unit("nova-gpu-agent")
    services.until("the cards", lambda: len(rows("card", "list")) == len(cards.ADDRESSES))


def enable_scheduler_plugin():
    render = ("nova-gpu", "layout", "render", "--write", "--role")
    run(*render, "controller", "--nova-conf", "/etc/nova/nova.conf")
    run(*render, "placement")
    stack.restart("placement", "nova", "nova-scheduler")


def install_broker():
    admin = stack.connect()
    stack.add_service(admin, "nova-gpu", "gpu-desktop", BROKER_URL)
    admin.identity.create_project(name=POOLS_PROJECT)
    backends.create_database(BROKER_DATABASE, "nova_gpu")
    _add_account("nova-gpu")
    run("install", "-d", "-o", "nova-gpu", "-m", "700", "/etc/nova-gpu", "/var/lib/nova-gpu")
    sample = Path(__file__).with_name("broker.conf").read_text()
    settings = sample.format(
        network_id=admin.network.find_network(stack.NETWORK).id,
        gateway_address=backends.GATEWAY_ADDRESS,
        notice_s=NOTICE_S,
    )
    Path("/etc/nova-gpu/broker.conf").write_text(settings)
    services.start("guacd", "guacd", "-f", "-b", "127.0.0.1")
    start_broker()


def start_broker():
    run("sudo", "-u", "nova-gpu", shutil.which("nova-gpu"), "broker", "init")
    start_unit("nova-gpu-broker")
    services.wait_for_port(8790)
    command("broker", "status")


def sync_flavors(*options):
    command("flavor", "sync", "--public", "--disk-gb", "3", *options)


def start_unit(name):
    """Start one of our systemd units: its command, as its user, with its folders."""
    parser = configparser.ConfigParser(strict=False, interpolation=None)
    parser.read(ROOT / "etc/systemd" / f"{name}.service")
    unit = parser["Service"]
    user = unit.get("User", "root")
    _add_account(user)
    for key, parent in (("StateDirectory", "/var/lib"), ("RuntimeDirectory", "/run")):
        if key in unit:
            run("install", "-d", "-o", user, f"{parent}/{unit[key]}")
    services.start(name, *shlex.split(unit["ExecStart"]), user=user, HOME="/nonexistent")


def _add_account(name):
    run("sh", "-c", 'id "$0" || useradd --system "$0"', name)
