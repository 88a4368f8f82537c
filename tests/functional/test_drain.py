"""Drains and gathering on real Keystone, Nova, Placement and the filter. No display runs."""

import json
import uuid
from concurrent import futures

import pytest

from nova_gpu.broker.db.drain_tables import Move
from nova_gpu.broker.db.tables import Server
from nova_gpu.broker.pools import checks, probes
from nova_gpu.clients.broker import URL_VARIABLE
from nova_gpu.demo.cloud import IMAGE
from nova_gpu.model.times import timestamp
from nova_gpu.placement.snapshot import SnapshotReader

SMALL, WHOLE = "vgpu.t4-4q", "gpu.a100-pcie-80gb"
CLASS = "CUSTOM_VGPU_T4_4Q"


@pytest.fixture
def broker(rig, manual, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, manual.url)
    monkeypatch.setattr(probes, "display_failure", lambda *_: None)
    monkeypatch.setattr(checks, "try_guacd", lambda *_: None)
    for name, value in {"notice": 0, "interval": 0.1}.items():
        manual.broker.conf.set_override(name, value, "gpu_harvest")
    yield manual
    for service in rig.nova.services.list(binary="nova-compute"):
        rig.nova.services.enable(service.id)
    for host in SnapshotReader(rig.admin.placement).read().hosts.values():
        manual.broker.supply.hold(host, {}, 0)


@pytest.fixture
def flavor(rig):
    """Return the name of a new flavor with so many slots on each of its cards."""
    made = []

    def make(*slots):
        made.append(rig.nova.flavors.create(uuid.uuid4().hex, 512, 1, 1))
        groups = {f"resources{n}:{CLASS}": str(count) for n, count in enumerate(slots, 1)}
        made[-1].set_keys({**groups, "group_policy": "none"})
        return made[-1].name

    yield make
    for each in made:
        each.delete()


def switch(rig, host, on):
    (service,) = rig.nova.services.list(host=host, binary="nova-compute")
    (rig.nova.services.enable if on else rig.nova.services.disable)(service.id)


def where(rig, server_id):
    server = rig.nova.servers.get(server_id)
    return server.status, getattr(server, "OS-EXT-SRV-ATTR:host")


def until(broker, condition):
    """Go round, and skip the time of each notice."""

    def is_so():
        broker.go_round()
        ends = [move.due_at for move in broker.rows(Move) if move.phase == "noticed"]
        broker.skew_s += max(max(ends, default=0) - broker.broker.db.clock(), 0)
        return condition()

    broker.rig.until(is_so)


def command(broker, *words):
    """Run one to its end while the broker goes round, and return its rows by the servers' IDs."""
    with futures.ThreadPoolExecutor() as threads:
        running = threads.submit(broker.rig.run, *words, "--wait", "-f", "json")
        until(broker, running.done)
    done = running.result()
    assert done.returncode == 0, done.stderr
    return {row["id"]: row for row in json.loads(done.stdout)}


def now(broker):
    return timestamp(broker.broker.db.clock())


def test_one_command_empties_a_host_and_another_restores_it(rig, broker, flavor):
    operator = broker.client(rig.nova.client.session.auth)
    user = broker.client(rig.embedded.connect("nova-gpu-demo").nova.client.session.auth)
    project = rig.admin.sdk.identity.create_project(name=uuid.uuid4().hex, domain_id="default").id

    def desktop():
        (found,) = user.call("GET", "desktops")["desktops"]
        return found

    def spares():
        return [row.nova_id for row in broker.rows(Server) if row.stage == "ready" and not row.used]

    # The other host keeps room for one server alone.
    rig.boot(flavor(4, 3), availability_zone=":t4-b")
    switch(rig, "t4-b", on=False)
    job, ordinary = rig.create(f"{SMALL}.harvest"), rig.create(SMALL)
    pool = {"name": "lab", "project": project, "flavor": SMALL, "image": IMAGE, "maximum": 2}
    operator.call("POST", "pools", body={**pool, "spares": 1, "entitled_projects": ["demo"]})
    user.call("POST", "desktops", body={"pool": "lab"})
    until(broker, lambda: desktop()["state"] == "ready" and spares())
    in_use, (spare,) = desktop()["server_id"], spares()
    job, ordinary = rig.settled(job).id, rig.settled(ordinary).id
    assert {where(rig, each) for each in (in_use, spare, job, ordinary)} == {("ACTIVE", "t4-a")}
    # Without a pass in between, so that the drain finds the other host's slot free.
    switch(rig, "t4-b", on=True)

    rows = command(broker, "host", "drain", "t4-a", "--by", now(broker), "--reason", "a driver")
    ways = {in_use: "live", spare: "delete", job: "park", ordinary: "shelve"}
    assert {key: row["way"] for key, row in rows.items()} == ways
    assert rig.nova.servers.list(search_opts={"all_tenants": True, "host": "t4-a"}) == []
    assert (where(rig, in_use), desktop()["state"]) == (("ACTIVE", "t4-b"), "ready")
    assert where(rig, job) == where(rig, ordinary) == ("SHELVED_OFFLOADED", None)
    rig.settled(rig.create(SMALL), "ERROR")

    assert command(broker, "host", "return", "t4-a")[ordinary]["state"] == "done"
    until(broker, lambda: spares() and where(rig, job)[0] == "ACTIVE")
    assert {where(rig, each) for each in (job, ordinary, *spares())} == {("ACTIVE", "t4-a")}


def test_a_whole_card_that_nova_will_not_move_live_is_moved_cold(rig, broker):
    operator = broker.client(rig.nova.client.session.auth)
    server = rig.boot(WHOLE)
    source = where(rig, server.id)[1]
    drain = operator.call("POST", "drains", body={"host": source, "by": now(broker)})["drain"]
    assert [(each["way"], each["disturbs"]) for each in drain["servers"]] == [("cold", True)]

    def is_empty():
        # Nova's silence counts as a refusal only after half a minute.
        if any(move.way == "live" and move.is_accepted for move in broker.rows(Move)):
            rig.settled(server)
            broker.skew_s += 30
        return operator.call("GET", "drains", source)["drain"]["state"] == "empty"

    until(broker, is_empty)
    host, *cards = rig.place(server)
    assert where(rig, server.id) == ("ACTIVE", host) and host != source and len(cards) == 1


def test_gathering_makes_a_flavor_fit(rig, broker, flavor):
    operator = broker.client(rig.nova.client.session.auth)
    half, card, host = flavor(2), flavor(4), flavor(4, 4)
    switch(rig, "t4-b", on=False)
    first, second, third = (rig.boot(half) for _ in range(3))
    second.delete()
    rig.until(lambda: len(rig.servers()) == 2 and not rig.admin.placement.held_by(second.id))
    assert rig.place(first) != rig.place(third)

    (row,) = command(broker, "gather", card, "--apply", "--by", now(broker)).values()
    assert (row["way"], row["disturbs"]) == ("reseat", True)
    assert rig.place(first) == rig.place(third)

    switch(rig, "t4-b", on=True)
    lone = rig.boot(half, availability_zone=":t4-b")
    begun = operator.call("POST", "gatherings", body={"flavor": host, "apply": True})["gathering"]
    assert [(each["id"], each["way"]) for each in begun["servers"]] == [(lone.id, "live")]
    until(broker, lambda: operator.call("GET", "gatherings")["gatherings"][-1]["state"] == "done")
    assert rig.place(rig.boot(host))[0] == "t4-b"
