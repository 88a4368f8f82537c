"""Try each part of nova-gpu in a live cloud, and remove whatever that created."""

from __future__ import annotations

import secrets
import time
from dataclasses import dataclass
from typing import Any, Callable, Iterator

from novaclient import exceptions

from nova_gpu.clients import cloud_state
from nova_gpu.clients.broker import BrokerClient
from nova_gpu.clients.cards import cards_of
from nova_gpu.clients.cloud import Cloud, explained, is_no_host
from nova_gpu.clients.faults import awaits_its_fault
from nova_gpu.errors import CloudError, NovaGpuError
from nova_gpu.model.request import is_harvest
from nova_gpu.operations import launch
from nova_gpu.options import AGENT_TIMEOUT_S
from nova_gpu.placement.snapshot import SnapshotReader
from nova_gpu.planner.room import flavor_capacities

PREFIX = "nova-gpu-smoke-"
PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"

_POLL_S = 0.5
_NOT_BOOTABLE = ("aki", "ari")


@dataclass(frozen=True)
class SmokeOptions:
    flavor: str | None = None
    image: str | None = None
    pool: str | None = None
    timeout_s: float = 300


@dataclass(frozen=True)
class CheckResult:
    check: str
    result: str
    detail: str


class _Skip(Exception):
    pass


class SmokeTest:
    """All that it creates bears `name`, so it is found again even if Nova's answer was lost."""

    def __init__(self, cloud: Cloud, wishes: SmokeOptions) -> None:
        self.name = PREFIX + secrets.token_hex(4)
        self._cloud, self._nova, self._wishes = cloud, cloud.nova, wishes
        http = cloud.nova.client.session
        self._is_admin = "admin" in http.auth.get_access(http).role_names
        self._flavor: Any = None
        self._image: Any = None
        self._probe: Any = None
        self._desktop_id: str | None = None

    def run(self, report: Callable[[CheckResult], None]) -> None:
        checks = {
            "agents": self._agents,
            "flavor": self._choose,
            "validators": self._validators,
            "filter": self._filter,
            "boot": self._boot,
            "broker": self._broker,
            "desktop": self._desktop,
        }
        try:
            for name, check in checks.items():
                report(_outcome(name, check))
        finally:
            report(_outcome("clean-up", self._clean_up))

    def _agents(self) -> str:
        self._need_admin()
        snapshot = SnapshotReader(self._cloud.placement).read()
        for name, cause in sorted(snapshot.unreadable.items()):
            raise CloudError(f"cannot read {name}: {cause}")
        hosts = snapshot.hosts.values()
        cards = sum(len(host.cards) for host in hosts)
        if not cards:
            raise CloudError("no host has reported a GPU; start nova-gpu-agent on the GPU hosts")
        silent = [host.name for host in hosts if time.time() - host.heartbeat > AGENT_TIMEOUT_S]
        if silent:
            raise CloudError(f"the agent of {', '.join(sorted(silent))} is silent")
        return f"{cards} card(s) on {len(hosts)} host(s)"

    def _choose(self) -> str:
        wishes = self._wishes
        if wishes.flavor:
            flavor = launch.find_flavor(self._cloud, wishes.flavor)
        else:
            flavor = min(self._gpu_flavors(), key=lambda f: (f.ram, f.name), default=None)
        if flavor is None:
            raise CloudError(
                "no GPU flavor can start; see `nova-gpu capacity`, or name one with --flavor"
                if self._is_admin
                else "your project has access to no GPU flavor; ask an admin, or name one with "
                "--flavor"
            )
        if wishes.image:
            image = launch.find_image(self._cloud, wishes.image)
        else:
            image = min(self._images(flavor), key=lambda i: (i.size, i.id), default=None)
        if image is None:
            raise CloudError(f"no image suits {flavor.name}; name one with --image")
        self._flavor, self._image = flavor, image
        return f"{flavor.name}, with the image {image.name}"

    def _gpu_flavors(self) -> list[Any]:
        """A member cannot see the cards, and goes by the names that `flavor sync` gives."""
        if self._is_admin:
            found = cloud_state.read(self._cloud)
            prospects = flavor_capacities(found.demands, found.nodes)
            able = {each.demand.name for each in prospects if each.can_start}
            flavors = [f for f in found.flavors if f.name in able and not f.name.startswith(PREFIX)]
        else:
            flavors = [f for f in self._cloud.flavors() if f.name.startswith(("gpu.", "vgpu."))]
        return [f for f in flavors if not is_harvest(f.to_dict().get("extra_specs", {}))]

    def _images(self, flavor: Any) -> Iterator[Any]:
        for image in self._cloud.sdk.image.images():
            fits = image.min_ram <= flavor.ram and image.min_disk <= (flavor.disk or image.min_disk)
            if fits and image.status == "active" and image.disk_format not in _NOT_BOOTABLE:
                yield image

    def _validators(self) -> str:
        try:
            self._private_copy().set_keys({"gpu:policy": "neither"})
        except exceptions.BadRequest:
            return "nova-api refused a bad gpu: extra spec"
        self._probe.unset_keys(["gpu:policy"])
        raise CloudError("nova-api took a bad gpu: extra spec; install nova-gpu there, and restart")

    def _filter(self) -> str:
        """Only GpuFilter reads this spec, and `boot` then shows that there was room."""
        self._private_copy().set_keys({"gpu:model": "no-such-model"})
        server = self._settled(self._probe)
        self._delete_servers()
        if server.status == "ACTIVE":
            raise CloudError(
                "a server that asked for a model that no card has was started, so GpuFilter is "
                "not enabled, or is in shadow mode"
            )
        if not is_no_host(_fault(server)):
            raise CloudError(f"the server failed: {_fault(server)}")
        return "the scheduler refused a model that no card has"

    def _boot(self) -> str:
        self._need_flavor()
        server = self._settled(self._flavor)
        if server.status != "ACTIVE":
            raise CloudError(f"the server failed: {_fault(server)}")
        host = server.to_dict().get("OS-EXT-SRV-ATTR:hypervisor_hostname")
        cards = cards_of(self._cloud, server.id) if self._is_admin else []
        if self._is_admin and not cards and not self._asks_for_gpus():
            raise CloudError(f"{self._flavor.name} gave the server no GPU")
        # The desktop may need its slot.
        self._delete_servers()
        where = [f"on {host}"] if host else []
        return ", ".join(["ACTIVE", *where, *(f"card {card.address}" for card in cards)])

    def _asks_for_gpus(self) -> bool:
        """Placement names no card for PCI outside Placement, XenServer and RemoteFX."""
        return any(each.name == self._flavor.name for each in cloud_state.read(self._cloud).demands)

    def _broker(self) -> str:
        broker = self._find_broker()
        return f"{len(broker.call('GET', 'pools')['pools'])} pool(s) at {broker.url}"

    def _desktop(self) -> str:
        if self._wishes.pool is None:
            raise _Skip("name a pool with --pool")
        broker = BrokerClient(self._cloud)
        before = {each["id"] for each in broker.call("GET", "desktops")["desktops"]}
        taken = broker.call("POST", "desktops", body={"pool": self._wishes.pool})["desktop"]
        if taken["id"] in before:
            raise CloudError(
                f"you already have a desktop of {self._wishes.pool}, which is left alone; "
                "run this as another user"
            )
        self._desktop_id = taken["id"]

        def is_ready() -> bool:
            state = broker.call("GET", "desktops", taken["id"])["desktop"]["state"]
            if state in ("ended", "broken"):
                raise CloudError(f"the desktop is {state}; see `nova-gpu broker events`")
            return bool(state == "ready")

        self._wait("the desktop to be ready", is_ready)
        broker.call("POST", "desktops", taken["id"], "connections")
        return "its display answered, and the gateway gave a ticket"

    def _clean_up(self) -> str:
        steps = {
            "servers": self._delete_servers,
            "flavor": self._delete_flavor,
            "desktop": self._release_desktop,
        }
        failures = [_outcome(name, step) for name, step in steps.items()]
        left = [f"{each.check}: {each.detail}" for each in failures if each.result == FAILED]
        if left:
            raise CloudError(f"remove what is named {self.name} by hand; {'; '.join(left)}")
        return "nothing is left"

    def _delete_servers(self) -> None:
        for server in self._servers():
            # A plain delete is only deferred where Nova has a reclaim_instance_interval.
            server.force_delete()
        self._wait("the server to be deleted", lambda: not self._servers())

    def _delete_flavor(self) -> None:
        for flavor in self._cloud.flavors():
            if flavor.name == self.name:
                flavor.delete()

    def _release_desktop(self) -> None:
        if self._desktop_id is not None:
            BrokerClient(self._cloud).call("POST", "desktops", self._desktop_id, "destroy")

    def _find_broker(self) -> BrokerClient:
        try:
            return BrokerClient(self._cloud)
        except CloudError:
            raise _Skip("the catalogue has no broker") from None

    def _private_copy(self) -> Any:
        self._need_admin()
        self._need_flavor()
        if self._probe is None:
            model = self._flavor
            self._probe = self._nova.flavors.create(
                self.name, model.ram, model.vcpus, model.disk, is_public=False
            )
            if model.extra_specs:
                self._probe.set_keys(model.extra_specs)
        return self._probe

    def _servers(self) -> list[Any]:
        return list(self._nova.servers.list(detailed=False, search_opts={"name": self.name}))

    def _settled(self, flavor: Any) -> Any:
        """With no network, since `auto` could create one that would outlive the test."""
        server = self._nova.servers.create(self.name, self._image.id, flavor.id, nics="none")

        def is_settled() -> bool:
            server.get()
            return server.status in ("ACTIVE", "ERROR") and not awaits_its_fault(server.to_dict())

        self._wait("the server to boot", is_settled)
        return server

    def _wait(self, what: str, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self._wishes.timeout_s
        while not done():
            if time.monotonic() > deadline:
                raise CloudError(f"gave up waiting for {what} after {self._wishes.timeout_s:g} s")
            time.sleep(_POLL_S)

    def _need_admin(self) -> None:
        if not self._is_admin:
            raise _Skip("this needs the admin role")

    def _need_flavor(self) -> None:
        if self._flavor is None:
            raise _Skip("there is no flavor and image to try")


def _outcome(name: str, check: Callable[[], str | None]) -> CheckResult:
    try:
        with explained():
            return CheckResult(name, PASSED, check() or "")
    except _Skip as reason:
        return CheckResult(name, SKIPPED, str(reason))
    except NovaGpuError as error:
        return CheckResult(name, FAILED, str(error))


def _fault(server: Any) -> str:
    return str(server.to_dict().get("fault", {}).get("message", "Nova gave no reason")).strip()
