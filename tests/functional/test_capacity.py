"""capacity, explain and simulate cloud, in an embedded cloud with a host of every mode."""

import pytest

from nova_gpu.clients.cloud import explained
from nova_gpu.demo import cloud as embedded_cloud
from nova_gpu.demo import sysfs
from nova_gpu.demo.hosts import SimulatedHost, standard_hosts
from nova_gpu.placement import schema
from nova_gpu.placement.snapshot import Snapshot, SnapshotReader
from nova_gpu.simulator import live
from tests.fakes.placement import add_trait, remove_trait
from tests.functional.conftest import Rig

pytestmark = pytest.mark.xdist_group("capacity")

A100 = "gpu.a100-pcie-80gb"
MI210 = sysfs.Model("1002:740f", "Instinct MI210", 64, {})


@pytest.fixture(scope="module")
def every_mode(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modes")
    plain_vfs = sysfs.Sysfs(folder / "kvm-mi210")
    plain_vfs.sriov("0000:43:00.0", MI210, vfs=2)
    hosts = [*standard_hosts(folder), SimulatedHost("kvm-mi210", "", plain_vfs.root)]
    with embedded_cloud.running(folder, hosts) as embedded, explained():
        rig = Rig(embedded)
        rig.json("flavor", "sync", "--public")
        yield rig


@pytest.fixture
def rig(every_mode):
    yield every_mode
    every_mode.clear()


def capacity(rig, *under, **options):
    return {row["flavor"]: row for row in rig.json(*under, "capacity", **options)}


def fill(rig, flavor, count):
    """That many start, and the next does not. Returns the one that was refused."""
    if count:
        rig.create(flavor, name=flavor, min_count=count)
    for server in rig.servers():
        if server.name.startswith(flavor):
            rig.settled(server)
    refused = rig.settled(rig.create(flavor, name=f"refused-{flavor}"), "ERROR")
    assert "No valid host" in refused.fault["message"]
    return refused


def test_the_predicted_number_boots_in_every_mode(rig):
    hosts = SnapshotReader(rig.admin.placement).read().hosts.values()
    modes = {card.mode.value for host in hosts for card in host.cards.values() if card.offers}
    assert modes == {"passthrough", "mdev", "sriov-mdev", "sriov", "vendor-vfio"}
    flavors = [flavor.name for flavor in rig.admin.flavors() if flavor.name.count(".") == 1]
    for name in flavors:
        rig.boot(name)

    predicted = {name: row["can_start"] for name, row in capacity(rig).items() if name in flavors}

    assert len(predicted) == 7 and sum(predicted.values()) > 15
    for name, count in predicted.items():
        fill(rig, name, count)
    assert not any(row["can_start"] for row in capacity(rig).values())


def test_cards_stranded_by_ram_and_by_sickness(rig):
    sick = schema.card_provider_name("kvm-a100", "0000:17:00.0")
    hog = rig.nova.flavors.create("hog", rig.flavor(A100).ram * 2, 1, 1)
    add_trait(rig.admin.placement, sick, schema.SICK)
    try:
        rig.boot("hog", availability_zone="nova:kvm-a100")
        row = capacity(rig, "gpu", program="openstack")[A100]
        assert (row["can_start"], row["causes"]) == (2, {"sick": 1, "ram": 1})
        stranded = rig.json("capacity", "--stranded")
        assert {(s["host"], s["cause"], s["stranded_gpus"]) for s in stranded} == {
            ("kvm-a100", "sick", 1),
            ("kvm-a100", "ram", 1),
        }

        # Placement returns nothing for this one, so no filter ever sees it.
        refused = fill(rig, f"{A100}.x4", 0)
        answer = rig.json("explain", refused.name)
        (host,) = [host for host in answer["hosts"] if host["limit"] != "no-such-gpu"]
        assert (host["host"], host["limit"], answer["can_start"]) == ("kvm-a100", "ram", 0)
        assert "less RAM" in host["remedy"] and answer["nearest_flavor"] == f"{A100}.x2"

        fill(rig, A100, 2)
    finally:
        remove_trait(rig.admin.placement, sick, schema.SICK)
        hog.delete()


def test_explain_knows_server_groups_and_disabled_hosts(rig):
    group = rig.nova.server_groups.create("apart", "anti-affinity")
    rig.boot("vgpu.t4-4q", scheduler_hints={"group": group.id})
    second = rig.settled(rig.create("vgpu.t4-4q", scheduler_hints={"group": group.id}), "ERROR")
    assert list(rig.json("explain", second.id)["remedies"]) == ["server-group"]

    (service,) = rig.nova.services.list(host="kvm-t4")
    rig.nova.services.disable(service.id)
    try:
        assert "kvm-t4: host-disabled" in rig.run("explain", "vgpu.t4-4q").stdout
    finally:
        rig.nova.services.enable(service.id)
    (line,) = rig.run("explain", "vgpu.t4-4").stderr.splitlines()
    assert "did you mean vgpu.t4-4q" in line


def test_simulate_cloud_shows_what_packing_would_have_freed(rig, monkeypatch):
    spread = rig.nova.flavors.create("spread", 1024, 1, 1)
    spread.set_keys({**rig.flavor("vgpu.t4-4q").extra_specs, "gpu:policy": "spread"})
    rig.create("spread", min_count=2)
    for server in rig.servers():
        rig.settled(server)
    spread.delete()

    rows = {row["policy"]: row for row in rig.json("simulate", "cloud", "--seeds", "1")}

    assert list(rows) == ["as-it-is", "default", "stock-nova"]
    assert rows["default"]["idle_cards"] == rows["as-it-is"]["idle_cards"] + 1
    assert rows["default"]["servers_refused"] == 0
    # Before any agent runs, Nova's own providers must do.
    monkeypatch.setattr(SnapshotReader, "read", lambda _: Snapshot())
    census = live.read(rig.admin, print)
    assert [(s.cpus, s.ram_mb, s.gpus) for s in census.servers] == [(1, 1024, 0.25)] * 2
