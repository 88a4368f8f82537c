"""What the requests of the operator's pages cost the broker."""

import contextlib
import dataclasses
import logging
import multiprocessing
import statistics
import time
from concurrent import futures
from types import SimpleNamespace
from unittest import mock

import sqlalchemy as sa

from nova_gpu.broker.db.history_tables import HALF_HOUR_S, PEAKS, SUMS, HalfHour
from nova_gpu.broker.db.research_tables import Reservation
from nova_gpu.broker.db.tables import Harvested
from nova_gpu.broker.db.usage_tables import DAY, ServerUsage
from nova_gpu.broker.history import sampling
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.openstack.supply import Supply
from nova_gpu.clients.cloud import Cloud
from nova_gpu.model.times import timestamp
from nova_gpu.placement import client
from tests.broker.client import identity
from tests.broker.conftest import World
from tests.broker.fakes import ADMIN, make_broker

# For each unit of scale. A host has 32 slots.
HOSTS, RESERVATIONS, IN_LINE, SERVERS_A_DAY = 19, 30, 30, 500
ROUNDS = 3


@contextlib.contextmanager
def costs(world):
    """Yield a dict that gets the CPU time, and the statements other than BEGIN and the ping."""
    found, seen = {}, []

    def note(connection, cursor, statement, *rest):
        if not statement.startswith(("BEGIN", "SELECT 1")):
            seen.append(statement)

    sa.event.listen(world.db.engine, "after_cursor_execute", note)
    began = time.process_time()
    yield found
    found.update(s=time.process_time() - began, sql=len(seen))
    sa.event.remove(world.db.engine, "after_cursor_execute", note)


def ask(world, path):
    answer = world.call.client.get(f"/v1/{path}", environ_base=identity(ADMIN))
    if answer.status_code != 200:
        raise RuntimeError(f"{path}: {answer.text}")
    return answer


def measure(world, path, rounds=ROUNDS):
    found = []
    for _ in range(rounds):
        with costs(world) as cost:
            answer = ask(world, path)
        found.append(cost)
    return {
        "sql": max(each["sql"] for each in found),
        "ms": round(1000 * statistics.median(each["s"] for each in found)),
        "kb": round(len(answer.data) / 1000),
    }


def of_database(world, scale):
    """Measure the requests that need no more of the cloud than the projects' names."""
    week_ago = timestamp(world.db.clock() - 6 * 86400)[:10]
    _fill(world, scale)
    paths = {
        "pools": "pool-counts",
        "reservations": "reservations?all=true",
        "waiting_line": "queue?all=true",
        "events": "events?limit=51",
        "events_search": "events?limit=51&search=absent",
        "charts_term": "history?period=term",
        "harvest": "harvest?limit=0",
        "usage_week": f"usage?by=project&since={week_ago}",
    }
    found = {name: measure(world, path) for name, path in paths.items()}
    with costs(world) as cost:
        sampling.sample(world.broker)
    return {**found, "history_sample": {"sql": cost["sql"], "ms": round(1000 * cost["s"])}}


def _fill(world, scale):
    now = world.db.clock()
    last = int(now - now % HALF_HOUR_S)
    whose = {"project_id": "physics", "user_id": "owner"}
    seconds = dict.fromkeys(("held_s", "measured_s", "busy_s"), 900)
    rows = {
        HalfHour: [
            {"start": last - back * HALF_HOUR_S, **dict.fromkeys((*SUMS, *PEAKS), 6)}
            for back in range(1, sampling.ROWS_KEPT)
        ],
        ServerUsage: [
            {
                "span": DAY,
                "day": timestamp(now - back * 86400)[:10],
                "model": "T4",
                "server_id": f"{back}-{n}",
                "server_name": "job",
                "user_name": "",
                **whose,
                **seconds,
            }
            for back in range(7)
            for n in range(SERVERS_A_DAY * scale)
        ],
        Harvested: [
            {
                "name": f"job-{n}",
                "flavor": "vgpu",
                "phase": "queued",
                "in_line": True,
                "since": now,
                "changed_at": now,
                **whose,
            }
            for n in range(IN_LINE * scale)
        ],
        Reservation: [
            {
                "name": f"run-{n}",
                "flavor": "vgpu",
                "flavor_id": "vgpu",
                "count": 1,
                "created_at": now,
                "starts_at": now + 3600,
                "ends_at": now + 7200,
                "gpus": 0.25,
                "places": {},
                **whose,
            }
            for n in range(RESERVATIONS * scale)
        ],
    }
    with world.db.transaction() as session:
        for table, values in rows.items():
            session.execute(sa.insert(table), values)


def of_cloud(folder, scale):
    """Measure the page of hosts against real Placement, which a process can start only once."""
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_hosts, folder, scale).result()


def _hosts(folder, scale):
    from benchmarks import scheduler_hosts, scheduler_placement

    logging.disable(logging.WARNING)
    hosts = scheduler_hosts.gpu_hosts("vgpu", HOSTS * scale)
    servers = [SimpleNamespace(id=str(n), name=f"server-{n}") for n in range(20 * len(hosts))]
    nova = nova_with(hosts, servers=SimpleNamespace(list=lambda **_: servers))
    with scheduler_placement.serving(folder, hosts):
        placement = client.from_conf(scheduler_hosts.CONF, timeout_s=600)
        world = World(
            dataclasses.replace(make_broker(folder), supply=Supply(Cloud(nova, placement)))
        )

        for number, each in enumerate(servers):
            facts = {"node": hosts[number // 20].name, "extra_specs": {"resources:VGPU": "1"}}
            world.nova.servers[each.id] = NovaServer(each.id, "ACTIVE", name=each.name, **facts)
        world.broker.supply.survey()  # As the loop has, long before.

        def with_calls(path):
            with mock.patch.object(placement, "_call", wraps=placement._call) as calls:
                return {**measure(world, path, rounds=1), "placement_calls": calls.call_count}

        found = {
            "hosts_first": with_calls("hosts?limit=12"),
            "hosts": with_calls("hosts?limit=12"),
            "hosts_search": with_calls("hosts?limit=12&search=vgpu-18&max_age=30"),
            "hosts_search_server_first": with_calls("hosts?limit=12&search=server-7&max_age=30"),
            "hosts_search_server": with_calls("hosts?limit=12&search=server-7"),
        }
        if ask(world, "hosts?max_age=30").json["totals"]["hosts"] != len(hosts):
            raise RuntimeError("the page does not count every host")
    return found


def nova_with(hosts, flavors=(), **more):
    """Return as much of Nova's client as a survey of these hosts needs."""

    def listing(found):
        return SimpleNamespace(list=lambda marker=None, **_: [] if marker else found)

    up = {"state": "up", "status": "enabled"}
    hypervisors = [SimpleNamespace(id=h.uuid, service={"host": h.name}, **up) for h in hosts]
    return SimpleNamespace(
        hypervisors=listing(hypervisors), services=listing([]), flavors=listing(flavors), **more
    )
