"""Whom `flavor sync` lets at the cards, and what it leaves alone, on the embedded cloud's Nova."""

import contextlib
import itertools

import pytest

from nova_gpu.cli.flavor import SyncFlavors
from nova_gpu.demo import monitoring
from nova_gpu.operations import flavor_sync
from nova_gpu.placement.publisher import change_traits
from nova_gpu.telemetry.exporters import local
from tests.doctor.rig import run

A100, T4 = "gpu.a100-pcie-80gb", "vgpu.t4-4q"
X2, TWIN = f"{A100}.x2", f"{T4}.harvest"
ONE_T4 = {"resources:CUSTOM_VGPU_T4_4Q": "1"}
SHARES = "quota:cpu_shares"
PUBLIC = "public"


class Killed(BaseException):
    pass


class Site:
    def __init__(self, rig):
        self.rig, self.nova, self.flavor = rig, rig.nova, rig.flavor
        self.http, self.keystone = rig.nova.client.session, rig.embedded.site.url("keystone")
        projects = self.http.get(f"{self.keystone}/projects").json()["projects"]
        self.a, self.b, self.c = (project["id"] for project in projects[:3])
        alias = rig.flavor(A100).extra_specs["pci_passthrough:alias"]
        self.one_a100 = {"pci_passthrough:alias": alias}

    def sync(self, *options):
        _, self.rows, self.notes = run(SyncFlavors, *options, cloud=self.rig.admin)
        return {row["name"]: row["action"] for row in self.rows}

    def make(self, name, specs, access=PUBLIC, ours=False, **more):
        flavor_id = flavor_sync.flavor_id(name) if ours else "auto"
        public = access == PUBLIC
        flavor = self.nova.flavors.create(name, 512, 1, 1, flavor_id, is_public=public, **more)
        if specs:
            flavor.set_keys(specs)
        for project in () if public else access:
            self.nova.flavor_access.add_tenant_access(flavor, project)

    def access(self, name):
        flavor = self.flavor(name)
        if flavor.is_public:
            return PUBLIC
        return {entry.tenant_id for entry in self.nova.flavor_access.list(flavor=flavor)}

    def specs(self, name):
        return self.flavor(name).extra_specs

    def names(self):
        return {flavor.name for flavor in self.rig.admin.flavors()}

    def clear(self):
        for flavor in self.rig.admin.flavors():
            flavor.delete()


@pytest.fixture(scope="module")
def shared_site(shared_rig):
    site = Site(shared_rig)
    yield site
    site.clear()
    wishes = flavor_sync.SyncOptions(public=True)
    for step in flavor_sync.plan(shared_rig.admin, wishes)[0]:
        flavor_sync.apply(shared_rig.admin, step, wishes)


@pytest.fixture
def site(shared_site):
    """The cloud with no flavor."""
    shared_site.clear()
    return shared_site


def test_with_nothing_to_go_by_flavors_are_private(site):
    site.sync()
    assert [site.access(name) for name in (A100, X2, T4, TWIN)] == [set()] * 4
    assert site.rig.embedded.connect("nova-gpu-demo").flavors() == []
    assert "openstack flavor set --project" in site.notes


def test_a_new_flavor_is_for_those_who_have_every_other_for_its_cards(site):
    site.make("open", site.one_a100)
    site.make("physics", site.one_a100, {site.a, site.b})
    site.make("chemistry", site.one_a100, {site.b, site.c})
    site.make("desk", {"resources1:CUSTOM_VGPU_T4_4Q": "1"})
    site.make("no-gpu", {}, set())
    site.sync()
    assert [site.access(name) for name in (A100, X2, f"{A100}.harvest")] == [{site.b}] * 3
    assert site.access(T4) == site.access(TWIN) == PUBLIC


def test_public_opens_only_what_nobody_has_closed_and_private_opens_nothing(site):
    site.make(A100, site.one_a100, {site.a}, ours=True)
    site.sync("--public")
    assert (site.access(X2), site.access(T4)) == ({site.a}, PUBLIC)
    site.flavor(TWIN).delete()
    site.sync("--private")
    assert site.sync()[TWIN] == "keep" and site.access(TWIN) == set()


def test_a_twin_follows_its_original_and_keeps_what_is_its_own(site):
    site.make(T4, ONE_T4, {site.a}, ours=True)
    site.sync()
    limits = {"trait:CUSTOM_LAB": "required", "aggregate_instance_extra_specs:lab": "true"}
    site.flavor(T4).set_keys({**limits, "gpu:display": "vnc"})
    site.flavor(TWIN).set_keys({"hw_rng:allowed": "true"})
    site.nova.flavor_access.remove_tenant_access(site.flavor(T4), site.a)
    site.nova.flavor_access.add_tenant_access(site.flavor(T4), site.b)
    site.sync()
    own = {**ONE_T4, "gpu:priority": "harvest", "hw_rng:allowed": "true"}
    assert (site.access(TWIN), site.specs(TWIN)) == ({site.b}, {**own, **limits})
    site.flavor(T4).unset_keys(list(limits))
    site.sync()
    assert site.specs(TWIN) == own
    assert set(site.sync().values()) == {"keep"}


@pytest.mark.parametrize("options", [(), ("--no-harvest",)])
def test_a_public_twin_closes_when_its_original_does(site, options):
    site.make(TWIN, {**ONE_T4, "gpu:priority": "harvest"}, ours=True)
    site.make(T4, {**ONE_T4, "trait:CUSTOM_LAB": "required"}, {site.a})
    site.sync(*options)
    assert site.access(TWIN) == {site.a} and "trait:CUSTOM_LAB" in site.specs(TWIN)


def test_a_deleted_project_on_an_access_list_stops_nothing(site):
    body = {"project": {"name": "short-lived", "domain_id": "default"}}
    gone = site.http.post(f"{site.keystone}/projects", json=body).json()["project"]["id"]
    site.make(T4, ONE_T4, {site.a, gone}, ours=True)
    site.http.delete(f"{site.keystone}/projects/{gone}")
    site.sync()
    assert site.access(TWIN) - {gone} == {site.a}


def test_twins_come_only_with_a_broker(site):
    (broker,) = site.http.get(f"{site.keystone}/services?type=gpu-desktop").json()["services"]

    def list_broker(enabled):
        site.http.patch(
            f"{site.keystone}/services/{broker['id']}", json={"service": {"enabled": enabled}}
        )
        site.http.invalidate()

    list_broker(False)
    try:
        assert site.sync().keys() == site.names() == {A100, X2, T4}
    finally:
        list_broker(True)
    assert site.sync()[TWIN] == "create"


def test_an_ephemeral_disk_gets_no_twin_until_it_is_given_up(site):
    site.make(T4, ONE_T4, ephemeral=5)
    site.sync()
    assert TWIN not in site.names()
    site.flavor(T4).set_keys({"gpu:discard_ephemeral": "true"})
    site.sync()
    assert (site.flavor(TWIN).ephemeral, site.specs(TWIN)["gpu:discard_ephemeral"]) == (5, "true")


def test_a_working_flavor_is_left_as_it_is(site):
    alias = site.one_a100["pci_passthrough:alias"].partition(":")[0]
    tuned = {
        T4: {"resources1:CUSTOM_VGPU_T4_4Q": "1", SHARES: "500"},
        X2: {"pci_passthrough:alias": f"{alias}:2,nic:1", "group_policy": "isolate"},
        A100: {"pci_passthrough:alias": "its-other-alias:1"},
    }
    for name, specs in tuned.items():
        site.make(name, specs, ours=True)
    site.sync()
    assert {name: site.specs(name) for name in tuned} == tuned


def test_a_flavor_that_moves_to_another_class_takes_its_access(site):
    site.make(T4, {"resources:VGPU": "1"}, ours=True)
    site.make("lab", ONE_T4, {site.a})
    site.sync()
    assert (site.access(T4), site.specs(T4)) == ({site.a}, ONE_T4)


def test_a_sync_that_is_killed_at_any_call_is_finished_by_the_next(site, monkeypatch):
    site.make(A100, site.one_a100, set())
    site.make(X2, {}, set())
    site.make(f"{A100}.harvest", {}, set())
    specs, request = {**ONE_T4, "trait:CUSTOM_LAB": "required"}, site.nova.client.request

    def dying_after(writes):
        def call(url, method, **options):
            nonlocal writes
            writes -= method != "GET"
            if writes < 0:
                raise Killed
            return request(url, method, **options)

        return call

    for writes in itertools.count(1):
        site.make(T4, specs, {site.a}, ours=True)
        with monkeypatch.context() as patch:
            patch.setattr(site.nova.client, "request", dying_after(writes))
            try:
                site.sync("--replace")
                break
            except Killed:
                pass
        site.sync()
        assert site.access(T4) == site.access(TWIN) == {site.a}, writes
        assert specs.items() <= site.specs(T4).items() & site.specs(TWIN).items()
        assert {name for name in site.names() if name.startswith(T4)} == {T4, TWIN}
        for name in (T4, TWIN):
            site.nova.flavors.delete(flavor_sync.flavor_id(name))
    assert writes > 5 and site.flavor(T4).ram > 512


def test_no_flavor_has_cpu_shares_unasked(site):
    site.sync()
    assert [name for name in site.names() if SHARES in site.specs(name)] == []
    site.sync("--desktop-cpu-shares", "800", "--harvest-cpu-shares", "20")
    site.sync()
    assert [site.specs(name).get(SHARES) for name in (T4, TWIN, X2)] == ["800", "20", None]


@pytest.mark.parametrize("option", ["--no-harvest", "--no-cpu-shares"])
def test_cpu_shares_come_off_again(site, option):
    site.sync("--desktop-cpu-shares", "1000", "--harvest-cpu-shares", "10")
    site.sync(option)
    assert [name for name in site.names() if SHARES in site.specs(name)] == []


def has_cards(agent):
    with contextlib.suppress(local.NoAgent):
        return len(local.ask(agent, "/v1/cards")["cards"]) == 2


def test_cpu_shares_come_off_where_a_host_cannot_boot_them(site):
    site.sync("--desktop-cpu-shares", "1000", "--harvest-cpu-shares", "10")
    placement, trait = site.rig.admin.placement, "CUSTOM_NOVA_GPU_NO_CPU_CONTROLLER"
    (host,) = placement.providers(name="t4-b_nova-gpu")
    processes = site.rig.embedded.processes
    processes.stop("agent-t4-b")
    change_traits(placement, host["uuid"], lambda traits: traits | {trait})
    try:
        site.sync()
    finally:
        change_traits(placement, host["uuid"], lambda traits: traits - {trait})
        processes.start("agent-t4-b", "agent", "t4-b")
        site.rig.until(lambda: has_cards(monitoring.agent_socket(site.rig.embedded.site, "t4-b")))
    assert [site.specs(name).get(SHARES) for name in (T4, TWIN, A100)] == [None, None, "1000"]
    assert "t4-b" in next(row["reason"] for row in site.rows if row["name"] == T4)
