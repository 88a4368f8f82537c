"""What the broker costs while nothing happens, and how far one sick pool holds up another.

The loop, harvesting and the API are the real ones, on SQLite. Nova is the tests' one in memory.
"""

import argparse
import dataclasses
import json
import logging
import statistics
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import sqlalchemy as sa

from benchmarks import broker_pages
from benchmarks.broker_pages import costs
from nova_gpu.broker import webhook
from nova_gpu.broker.db.tables import Event, Lease, Server, Stage, new_id
from nova_gpu.broker.openstack.supply import Supply
from nova_gpu.broker.pools import catalog, checks, probes
from nova_gpu.broker.vault import PASSWORD
from nova_gpu.clients.cloud import Cloud
from nova_gpu.errors import CloudError, DisplayError
from nova_gpu.placement import client
from tests.broker.client import identity
from tests.broker.conftest import World
from tests.broker.fakes import NETWORK, make_broker, student
from tests.broker.lending import Lending, Nova

SIZES = {"campus": 1, "tenfold": 10}
POOLS, DESKTOPS_A_POOL, JOBS, EVENTS = 20, 15, 200, 50_000
TIMETABLE = [
    f"{day} 0{hour}:00-0{hour}:30 spares=2"
    for day in ("tue", "wed", "thu", "fri", "sat")
    for hour in range(1, 5)
]
PASSES, POLLS_A_SECOND = 7, 17
# How many of the sick pool's desktops are affected, and how long each call for one hangs.
STALLS = {"probe": (400, probes.TIMEOUT_S), "webhook": (40, 64), "cell": (150, 2)}
BOOT_S, HOSTS = 5, 1000


def fill(world, name, desktops, first_user=0, **settings):
    """Open a pool whose desktops are in use already, since booting thousands would take long."""
    world.open_pool(rounds=0, name=name, maximum=desktops + 2, **settings)
    numbers, now = range(first_user, first_user + desktops), world.db.clock()
    password = world.broker.vault.seal(PASSWORD, "password")
    where = {"pool_id": world.pool_id, "project_id": "class", "created_at": now}
    made = {"network_id": NETWORK, "protocol": "vnc", "sealed_password": password, "used": True}
    spec, installation, rows = world.pool.spec, world.db.installation, []
    for user in map(student, numbers):
        server = Server(id=new_id(), user_id=user.user_id, **where, **made)
        server.nova_id = world.nova.create(spec, installation, server.id, {}, b"", (), "")
        server.move_to(Stage.READY, now)
        world.nova.change(server.nova_id, status="ACTIVE", task=None, node="host")
        whose = {"user_id": user.user_id, "user_name": user.user_name}
        rows.append(Lease(server=server, title=name, last_seen_at=now, **whose, **where))
    with world.db.transaction() as session:
        session.add_all(rows)
    return [(name, number) for number in numbers]


def idle(folder, scale):
    world, users = Lending(make_broker(folder)), []
    world.nova.slots = world.nova.max_instances = scale * 600
    # Checking the quota reads every pool.
    with mock.patch.object(catalog, "check_quota", lambda *_: None):
        for number in range(POOLS * scale):
            users += fill(world, f"pool{number}", DESKTOPS_A_POOL, len(users), timetable=TIMETABLE)
    for _ in range(JOBS * scale):
        world.nova.add(status="ACTIVE", task=None, node="host")
    # Counting its servers at every boot would make the Nova in memory the slowest part.
    with mock.patch.object(Nova, "holding", lambda _: 0):
        world.run(6)
    with world.db.transaction() as session:
        now, count = world.db.clock(), EVENTS * scale
        facts = {"action": "request", "subject": "", "reason": ""}
        rows = [
            {
                "at": now - 86400 * (2 + 88 * (1 - n / count)),
                "pool": pool,
                "actor": str(user),
                **facts,
            }
            for n, (pool, user) in ((n, users[n % len(users)]) for n in range(count))
        ]
        session.execute(sa.insert(Event), rows)
    states = {each["state"] for number in (0, len(users) - 1) for each in world.desktops(number)}
    if states != {"ready"} or set(world.phases()) != {"running"}:
        raise RuntimeError("the cloud has not come to rest")

    passes, polls = [], []
    for _ in range(PASSES):
        world.db.clock.now += 10
        with costs(world) as cost:
            world.go_round()
        passes.append(cost)
        for number in range(POLLS_A_SECOND):
            with costs(world) as cost:
                for path in ("/v1/desktops", "/v1/pools"):
                    world.call.client.get(path, environ_base=identity(student(number)))
            polls.append(cost)
    return {
        "idle_pass_sql": statistics.median(each["sql"] for each in passes),
        "idle_pass_s": round(statistics.median(each["s"] for each in passes), 3),
        "home_poll_sql": max(each["sql"] for each in polls),
        "home_poll_ms": round(1000 * statistics.mean(each["s"] for each in polls), 1),
        "pages": broker_pages.of_database(world, scale),
    }


def wait_beside(folder, stall):
    """Return the seconds from a request to a ready desktop, with a pool of no spares."""
    count, hang_s = STALLS.get(stall, (0, 0))
    world = World(make_broker(folder, warning_webhook="http://127.0.0.1:1/"))
    world.nova.slots = world.nova.max_instances = 1000
    fill(world, "sick", count, 10, spares=0)
    world.run(2)
    world.open_pool(spares=0)
    sick, find, over = set(world.nova.servers), world.nova.find, threading.Event()

    def probe(broker, server):
        if stall == "probe" and server.nova_id in sick and not over.wait(hang_s):
            return DisplayError("network", "no answer")
        return None

    def find_slowly(server_id):
        if server_id in sick and not over.wait(hang_s):
            raise CloudError("the cell does not answer")
        return find(server_id)

    changes = {
        "probe": "UPDATE servers SET stage = 'starting'",
        "webhook": "UPDATE leases SET last_seen_at = last_seen_at - 3300",
    }
    if stall in changes:
        with world.db.transaction() as session:
            session.execute(sa.text(changes[stall]))
    if stall == "cell":
        world.nova.hidden, world.nova.find = sick, find_slowly
    # From here on the clock runs, and the loop goes round by itself.
    offset = world.db.clock() - time.monotonic()
    world.db.clock = lambda: offset + time.monotonic()
    no_answer = mock.patch.object(webhook, "send", lambda *_: over.wait(hang_s))
    with mock.patch.object(probes, "display_failure", probe), no_answer:
        loop = threading.Thread(target=world.loop.run, args=[over])
        loop.start()
        time.sleep(2)
        began = time.monotonic()
        world.request(1)
        booted_at = {}
        while world.desktop(1)["state"] != "ready":
            for server in [each for each in list(world.nova.servers.values()) if each.task]:
                if time.monotonic() >= booted_at.setdefault(server.id, time.monotonic() + BOOT_S):
                    world.nova.change(server.id, status="ACTIVE", task=None)
            time.sleep(0.2)
        waited = time.monotonic() - began
        over.set()
        world.broker.nudge.set()
        loop.join()
    return waited


def placement_calls(folder):
    """Count the most of a steady pass in which a pool is short of GPUs, against real Placement."""
    # Late, since Nova's heap would slow the garbage collector in the other measurements.
    from benchmarks import scheduler_hosts, scheduler_placement

    hosts = [filled(host) for host in scheduler_hosts.gpu_hosts("vgpu", HOSTS)]
    facts = {"name": "vgpu", "vcpus": 4, "ram": 8192, "disk": 0}
    facts["extra_specs"] = {f"resources:{scheduler_hosts.KINDS['vgpu'].offer.resource_class}": "1"}
    flavor = SimpleNamespace(id="vgpu", name="vgpu", to_dict=lambda: facts)
    nova = broker_pages.nova_with(hosts, [flavor])
    with scheduler_placement.serving(folder, hosts):
        placement = client.from_conf(scheduler_hosts.CONF, timeout_s=600)
        supply, counts = Supply(Cloud(nova, placement)), []
        if len(supply.survey().nodes) != HOSTS:
            raise RuntimeError("Placement does not show every host")
        world = World(dataclasses.replace(make_broker(folder), supply=supply))
        world.open_pool(rounds=0)
        for _ in range(3):
            with mock.patch.object(placement, "_call", wraps=placement._call) as calls:
                world.run(1)
            counts.append(calls.call_count)
    if world.pool.waiting_for != "no-gpu" or world.nova.servers:
        raise RuntimeError("the pool is not short of GPUs")
    return max(counts)


def filled(host):
    providers = {key: dataclasses.replace(p, used=p.capacity) for key, p in host.providers.items()}
    return dataclasses.replace(host, providers=providers)


def main():
    parser = argparse.ArgumentParser(prog="tools/bench broker", description=__doc__)
    parser.add_argument("--size", choices=SIZES, action="append", help="Default: both.")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    results = {}
    probes.display_failure = checks.try_guacd = lambda *_: None
    with tempfile.TemporaryDirectory() as root:

        def folder():
            return Path(tempfile.mkdtemp(dir=root))

        for name in arguments.size or SIZES:
            results[name] = idle(folder(), SIZES[name])
            results[name]["pages"].update(broker_pages.of_cloud(folder(), SIZES[name]))
        waits = {stall: wait_beside(folder(), stall) for stall in ("alone", *STALLS)}
        calls = placement_calls(folder())
    for figures in results.values():
        figures["placement_calls_per_pass"] = calls
    results["wait_s"] = {stall: round(seconds, 1) for stall, seconds in waits.items()}
    results["stalled_wait_ratio"] = round(max(waits[stall] for stall in STALLS) / waits["alone"], 2)
    lines = (f"{name:20} {value}" for name, value in results.items())
    print(json.dumps(results) if arguments.json else "\n".join(lines))


if __name__ == "__main__":
    main()
