"""Reservations and the waiting line on real Keystone, Nova, Placement and the filter."""

import json
import time

import pytest

from nova_gpu.clients.broker import URL_VARIABLE, BrokerClient
from nova_gpu.clients.cloud import Cloud
from nova_gpu.demo.cloud import IMAGE
from nova_gpu.model.times import timestamp
from nova_gpu.placement.snapshot import SnapshotReader
from tests.functional.accounts import Account

FLAVOR = "gpu.a100-pcie-80gb"
CARDS = 4


@pytest.fixture
def broker(rig, manual, monkeypatch):
    """It goes by the real time, as the scheduler does."""
    monkeypatch.setenv(URL_VARIABLE, manual.url)
    manual.broker.db.clock = time.time
    for group, options in {
        "gpu_harvest": {"notice": 0, "min_run_minutes": 0, "interval": 0.1},
        "gpu_reservations": {"notice_minutes": 0, "turnaround_minutes": 0},
    }.items():
        for name, value in options.items():
            manual.broker.conf.set_override(name, value, group)
    yield manual
    for host in SnapshotReader(rig.admin.placement).read().hosts.values():
        manual.broker.supply.set_floors(host, ())
        manual.broker.supply.hold(host, {}, 0)


def test_a_member_books_lent_cards_and_another_waits_in_line(rig, broker):
    def as_member(*words):
        done = rig.run(*words, "-f", "json", cloud="nova-gpu-demo")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def boot(cloud: Cloud, name, status):
        server = cloud.nova.servers.create(name, rig.image, rig.flavor(FLAVOR), nics="none")
        return rig.settled(server, status)

    def status_of(server):
        return rig.nova.servers.get(server.id).status

    member = rig.embedded.connect("nova-gpu-demo")
    api = BrokerClient(member)
    jobs = [rig.boot(f"{FLAVOR}.harvest") for _ in range(CARDS)]
    times = "--start", timestamp(time.time() + 10), "--end", timestamp(time.time() + 3600)
    as_member("reservation", "create", "--flavor", FLAVOR, "--count", "2", *times, "paper")
    broker.until(lambda: api.call("GET", "reservations", "paper")["reservation"]["ready"] == 2)

    # A reservation this sudden may be newer than the scheduler's reading, which this boot renews.
    rig.settled(rig.create(f"{FLAVOR}.harvest"), "ERROR")
    boot(rig.admin, "stranger", "ERROR")
    rows = as_member("capacity")
    assert {"flavor": FLAVOR, "can_start": 2, "waiting": 0, "next_at": None} in rows
    own = [boot(member, f"paper-{number}", "ACTIVE") for number in range(2)]
    boot(member, "third", "ERROR")
    told = as_member("explain", "third")
    assert told["can_start"] == 0 and "in use" in told["summary"] and "a100-a" not in str(told)

    # An application credential waits for the cards, of which two are still lent.
    waiter = broker.client(Account(rig).credential()[1])
    order = {"name": "waits", "flavor": FLAVOR, "image": IMAGE, "count": 3}
    waiter.call("POST", "queue", body=order)

    def line():
        return [(each["name"], each["place"]) for each in waiter.call("GET", "queue")["turns"]]

    broker.until(lambda: line() == [("waits-3", 1)])
    assert {status_of(job) for job in jobs} == {"SHELVED_OFFLOADED"}

    api.call("DELETE", "reservations", "paper")
    broker.until(lambda: line() == [] and {*map(status_of, own)} == {"SHELVED_OFFLOADED"})
    waited = rig.nova.servers.list(search_opts={"all_tenants": True, "name": "waits"})
    assert [server.status for server in waited] == ["ACTIVE"] * 3
