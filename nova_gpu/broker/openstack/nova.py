"""Servers in Nova."""

from __future__ import annotations

import base64
import contextlib
import uuid
from dataclasses import dataclass, field
from typing import Any, Collection, Mapping, NoReturn, Sequence
from urllib.parse import urlsplit

from keystoneauth1 import exceptions as keystone_errors
from novaclient import client as nova_client
from novaclient import exceptions

from nova_gpu.broker.openstack import quotas, snapshots
from nova_gpu.broker.openstack.compute_services import ComputeServices
from nova_gpu.broker.openstack.sessions import Sessions
from nova_gpu.clients.cloud import Cloud, explained, is_over_quota, is_windows
from nova_gpu.clients.faults import awaits_its_fault
from nova_gpu.clients.networks import choose_nics
from nova_gpu.clients.paging import by_marker
from nova_gpu.errors import ApiError, CloudError, LaunchError, TokenRefused, UsageError
from nova_gpu.model.request import discards_ephemeral
from nova_gpu.model.times import seconds_of, timestamp
from nova_gpu.planner.jobs import JobSpec
from nova_gpu.planner.pool_spec import PoolSpec

_INSTALLATION_TAG = "nova-gpu:broker="
_SERVER_TAG = "nova-gpu:server="
_HOST_TROUBLES = {"MAINTENANCE": "disabled", "DOWN": "down"}
# Barbican gives the key of a vTPM or an encrypted volume only to the server's own project, and
# Glance gives a snapshot to the project that asked for it.
_IN_OWN_PROJECT = ("start", "reboot", "resume", "shelve", "unshelve", "delete", "force_delete")
# The first microversion in which an unshelve can name a host. It came with Nova 26.
_UNSHELVE_TO_HOST = "2.91"


@dataclass(frozen=True)
class NovaServer:
    """A server as Nova shows it. `row_id` and `installation` name our record, from its tags."""

    id: str
    status: str
    task: str | None = None
    fault: str = ""
    row_id: str | None = None
    name: str = ""
    user_id: str = ""
    project_id: str = ""
    image_id: str = ""
    extra_specs: Mapping[str, str] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    node: str | None = None
    flavor: Mapping[str, Any] = field(default_factory=dict)
    description: str = ""
    installation: str | None = None
    host_status: str = ""
    updated_at: float | None = None
    has_run: bool = False
    launched_at: float | None = None
    is_locked: bool = False

    @property
    def is_running(self) -> bool:
        """The guest also runs during a live move, and while a resize awaits its confirmation."""
        return self.status in ("ACTIVE", "MIGRATING", "VERIFY_RESIZE")

    @property
    def is_off(self) -> bool:
        return self.status in ("SHUTOFF", "PAUSED", "SUSPENDED")

    @property
    def is_going(self) -> bool:
        return self.status.endswith("DELETED") or self.task in ("deleting", "soft-deleting")

    @property
    def is_out_of_reach(self) -> bool:
        return self.status == "UNKNOWN" or self.host_status in ("DOWN", "UNKNOWN")

    @property
    def host_trouble(self) -> str | None:
        trouble = _HOST_TROUBLES.get(self.host_status)
        return trouble and f"its host is {trouble}"

    @property
    def can_be_shelved(self) -> bool:
        return self.why_not_shelved() is None

    @property
    def has_vtpm(self) -> bool:
        return "hw:tpm_version" in self.extra_specs

    def why_not_shelved(self, given_up: bool = False) -> str | None:
        """Return None if that loses nothing, and Nova allows it for such a flavor."""
        if self.would_lose_a_disk(given_up):
            return "shelving would wipe its ephemeral disk"
        return "Nova shelves no server with a vTPM" if self.has_vtpm else None

    def hosted_since(self, now: float) -> float | None:
        """Return when it last got its host, if it has one. A rebuild or a move counts too."""
        is_arriving = self.status == "SHELVED_OFFLOADED" or self.launched_at is None
        if not self.node or (self.status == "SHELVED_OFFLOADED" and self.task is None):
            return None
        return now if is_arriving else self.launched_at

    def would_lose_a_disk(self, given_up: bool = False) -> bool:
        """Shelving keeps the root disk and volumes, but not an ephemeral disk."""
        is_kept = not (given_up or discards_ephemeral(self.extra_specs))
        return is_kept and bool(self.flavor.get("ephemeral"))


class Nova:
    """An ApiError means that Nova said no; a CloudError, that we do not know what it did."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._nova = sessions.admin.nova
        self.services = ComputeServices(self._nova)

    def ours(self) -> list[NovaServer]:
        """Those that the broker's user made for a pool. Anyone can set a tag, but not that user."""
        return list(filter(self._is_ours, self._list(user_id=self._sessions.user_id)))

    def _is_ours(self, server: NovaServer) -> bool:
        return server.user_id == self._sessions.user_id and bool(server.installation)

    def tagged(self, tag: str) -> list[NovaServer]:
        return self._list(tags=tag)

    def in_error(self) -> list[NovaServer]:
        return self._list(status="ERROR")

    def on_host(self, service: str) -> list[NovaServer]:
        """Everyone's servers on the host of this nova-compute, with or without a GPU."""
        return [each for each in self._list(host=service) if each.status != "SHELVED_OFFLOADED"]

    def changed(self, since: float | None) -> list[NovaServer]:
        """Everyone's servers: all, or those changed `since`, with the deleted as DELETED."""
        return self._list(**({"changes-since": timestamp(since)} if since else {}))

    def _list(self, **query: str) -> list[NovaServer]:
        with explained():
            listed = self._nova.servers.list(search_opts={"all_tenants": True, **query}, limit=-1)
        return list(map(_server_of, listed))

    def we_shelved(self, server_id: str) -> bool:
        """Nova's record of actions, newest first, is the one place that an owner cannot edit."""
        with explained(), _refusals():
            actions = by_marker(self._nova.instance_action.list, "request_id", server=server_id)
            last = next((each for each in actions if each.action == "shelve"), None)
        return last is not None and last.user_id == self._sessions.user_id

    def find(self, server_id: str) -> NovaServer | None:
        with explained():
            try:
                return _server_of(self._nova.servers.get(server_id))
            except exceptions.NotFound as error:
                if server_id not in error.message:
                    raise  # A proxy's 404, and not Nova's word that the server is gone.
                return None

    def was_deleted(self, server_id: str) -> bool:
        """Return whether Nova has a record of deleting it. A 404 alone does not show that."""
        query = {"all_tenants": True, "deleted": True, "uuid": server_id}
        with explained():
            listed = self._nova.servers.list(search_opts=query)
        return any(each.id == server_id and each.status == "DELETED" for each in listed)

    def describe(self, server_id: str, description: str) -> None:
        with explained(), _refusals():
            self._nova.servers.update(server_id, description=description)

    def console_log(self, server_id: str, lines: int) -> str:
        return str(self.act(server_id, "get_console_output", lines))

    def user_data(self, server_id: str) -> bytes:
        """It is empty if there is no such server."""
        with explained(), contextlib.suppress(exceptions.NotFound):
            facts = self._nova.servers.get(server_id).to_dict()
            return base64.b64decode(facts.get("OS-EXT-SRV-ATTR:user_data") or "")
        return b""

    def create(
        self,
        spec: PoolSpec,
        installation: str,
        row_id: str,
        metadata: Mapping[str, str],
        user_data: bytes,
        security_groups: Sequence[str],
        description: str,
    ) -> str:
        nova = self._sessions.in_project(spec.project).nova
        with explained(), _refusals():
            server = nova.servers.create(
                name=spec.server_name(row_id),
                **_root_disk(spec.image, spec.boot_volume_gb),
                flavor=spec.flavor,
                nics=[{"net-id": spec.network}],
                security_groups=list(security_groups),
                meta=dict(metadata),
                userdata=user_data,
                description=description,
                tags=[_INSTALLATION_TAG + installation, _SERVER_TAG + row_id],
            )
        return str(server.id)

    def create_for(self, cloud: Cloud, order: JobSpec, name: str, row_id: str) -> str:
        """Boot a server as the user whose `cloud` it is."""
        with explained(), _refusals(), _as_user():
            server = cloud.nova.servers.create(
                name=name,
                **_root_disk(order.image, order.boot_volume_gb),
                flavor=order.flavor,
                nics=_nics(cloud, order),
                security_groups=list(order.security_groups) or None,
                key_name=order.key_name or None,
                userdata=base64.b64decode(order.user_data) or None,
                tags=[_SERVER_TAG + row_id],
            )
        return str(server.id)

    @explained()
    def check_access_rules(self, token: str) -> None:
        """Refuse a token whose access rules forbid a boot. Nova judges them, before the body."""
        url = f"{self._nova.client.get_endpoint().rstrip('/')}/servers"
        try:
            self._sessions.anonymous().post(url, json={}, headers={"X-Auth-Token": token})
        except keystone_errors.BadRequest:
            return
        except keystone_errors.Unauthorized:
            raise ApiError(
                403,
                "forbidden",
                f"Nova would not let your application credential boot a server; it needs the "
                f"access rule POST {urlsplit(url).path} for the service compute",
            ) from None

    def resolve(self, cloud: Cloud, order: JobSpec) -> tuple[Any, str]:
        """Return the flavor and the image's ID, as the user whose `cloud` it is sees them."""
        with explained(), _as_user():
            visible = {flavor.id for flavor in cloud.flavors()}
            pairs = by_marker(cloud.nova.keypairs.list, "name") if order.key_name else ()
            keys = [pair.name for pair in pairs]
            _nics(cloud, order)
            neutron = self._sessions.service("network", cloud)
            for network_id in order.networks:
                if not neutron.get("/v2.0/networks", params={"id": network_id}).json()["networks"]:
                    raise UsageError(f"your project has no network {network_id!r}; give its UUID")
        # A cloud's policy may hide extra specs from its users.
        flavor = self.flavor(order.flavor)
        if flavor.id not in visible:
            raise UsageError(f"there is no flavor {order.flavor!r}")
        if order.key_name and order.key_name not in keys:
            raise UsageError(f"you have no key pair {order.key_name!r}")
        return flavor, self.image(order.image, cloud)[0]

    def check_usable(self, spec: PoolSpec, names: Collection[str]) -> None:
        """Refuse those of a pool's settings that a member of its project could not boot with."""
        cloud = self._sessions.in_project(spec.project)
        neutron = cloud.sdk.network

        def refuse(what: str) -> NoReturn:
            raise UsageError(f"the pool's project cannot use {what}; share it with that project")

        with explained():
            if "flavor" in names and spec.flavor not in (each.id for each in cloud.flavors()):
                refuse("the flavor")
            if "image" in names:
                try:
                    self.image(spec.image, cloud)
                except UsageError:
                    refuse("the image")
            # A member sees an external network, but may boot on it only if it is shared.
            if "network" in names and not any(
                each.is_shared or (each.project_id == spec.project and not each.is_router_external)
                for each in neutron.networks(id=spec.network)
            ):
                refuse("the network")
            if "security_groups" in names and spec.security_groups:
                seen = {key for each in neutron.security_groups() for key in (each.id, each.name)}
                for group in sorted(set(spec.security_groups) - seen):
                    refuse(f"the security group {group!r}")

    def act(self, server_id: str, action: str, *arguments: Any) -> Any:
        """`action` is a method of novaclient's server manager."""

        def act_as(cloud: Cloud) -> Any:
            with explained(), _refusals():
                return getattr(cloud.nova.servers, action)(server_id, *arguments)

        server = self.find(server_id) if action in _IN_OWN_PROJECT else None
        if server is None or not self._is_ours(server):
            return act_as(self._sessions.admin)
        if action == "reboot":
            # Nova destroys the guest before it asks for the key, so nobody else may try.
            return act_as(self._sessions.in_project(server.project_id))
        # An admin's lock or a disabled project stops a member, but not an admin.
        try:
            member = self._sessions.in_project(server.project_id)
        except CloudError:
            return act_as(self._sessions.admin)
        with contextlib.suppress(ApiError):
            return act_as(member)
        return act_as(self._sessions.admin)

    def unshelve_to(self, server_id: str, service: str) -> None:
        """A Nova that cannot be told the host chooses one."""
        own = self._nova.client
        where = {"endpoint_type": own.interface, "region_name": own.region_name}
        newer = nova_client.Client(_UNSHELVE_TO_HOST, session=own.session, **where)
        with explained(), _refusals(), contextlib.suppress(exceptions.NotAcceptable):
            newer.servers.unshelve(server_id, host=service)
            return
        self.act(server_id, "unshelve")

    def abort_live_migration(self, server_id: str) -> None:
        with explained(), _refusals():
            for migration in self._nova.server_migrations.list(server_id):
                self._nova.server_migrations.live_migration_abort(server_id, migration.id)

    def hand_over_snapshots(self) -> None:
        snapshots.hand_over(self._sessions, self.was_deleted)

    def flavor(self, name_or_id: str) -> Any:
        with explained():
            flavors = self._sessions.admin.flavors()
        for flavor in flavors:
            if name_or_id in (flavor.id, flavor.name):
                return flavor
        raise UsageError(f"there is no flavor {name_or_id!r}")

    def may_use(self, flavor: Any, project_id: str) -> bool:
        if flavor.is_public:
            return True
        with explained():
            allowed = self._nova.flavor_access.list(flavor=flavor.id)
        return any(each.tenant_id == project_id for each in allowed)

    def image(self, name_or_id: str, cloud: Cloud | None = None) -> tuple[str, bool]:
        """Its ID, and whether it is Windows."""
        # novaclient's look-up would point the client that all our threads share at Glance.
        glance = self._sessions.service("image", cloud)
        with explained():
            try:
                found = [glance.get(f"/v2/images/{uuid.UUID(name_or_id)}").json()]
            except (ValueError, keystone_errors.NotFound):
                # Glance would take what stands before a colon in the name for an operator.
                named = {"name": f"eq:{name_or_id}"}
                found = glance.get("/v2/images", params=named).json()["images"]
        if not found:
            raise UsageError(f"there is no image {name_or_id!r}")
        if len(found) > 1:
            raise UsageError(f"several images are named {name_or_id!r}; give the ID")
        return found[0]["id"], is_windows(found[0])

    def image_name(self, image_id: str) -> str:
        with explained(), contextlib.suppress(keystone_errors.NotFound):
            found = self._sessions.service("image").get(f"/v2/images/{image_id}").json()
            return str(found.get("name") or image_id)
        return image_id

    def is_windows(self, image_id: str) -> bool:
        """A server outlives its image."""
        try:
            return self.image(image_id)[1]
        except UsageError:
            return False

    def quota(self, project_id: str, wanted: Collection[str]) -> dict[str, int]:
        return quotas.read(self._sessions, project_id, wanted)


def _nics(cloud: Cloud, order: JobSpec) -> object:
    try:
        return choose_nics(cloud, order.networks)
    except LaunchError as error:
        raise ApiError(400, "no-network", str(error)) from error


def _root_disk(image: str, volume_gb: int) -> dict[str, Any]:
    if not volume_gb:
        return {"image": image}
    volume = {
        "boot_index": 0,
        "source_type": "image",
        "uuid": image,
        "destination_type": "volume",
        "volume_size": volume_gb,
        "delete_on_termination": True,
    }
    return {"image": None, "block_device_mapping_v2": [volume]}


@contextlib.contextmanager
def _as_user() -> Any:
    """Turn a service's refusal of the token itself, and not of the request, into TokenRefused."""
    try:
        yield
    except Exception as error:
        names = ("http_status", "status_code")
        if 401 in (getattr(error, name, None) for name in names):
            raise TokenRefused("a service did not take its user's token") from error
        raise


@contextlib.contextmanager
def _refusals() -> Any:
    try:
        yield
    except (exceptions.Forbidden, exceptions.OverLimit) as error:
        code = "over-quota" if is_over_quota(error.message) else "refused"
        raise ApiError(409, code, f"Nova said: {error.message}") from error
    except (exceptions.BadRequest, exceptions.Conflict, exceptions.NotFound) as error:
        raise ApiError(409, "refused", f"Nova said: {error.message}") from error


def _server_of(server: Any) -> NovaServer:
    """A server in a cell that is down has little more than an ID."""
    facts = server.to_dict()
    if awaits_its_fault(facts):
        # Whether its boot is tried again depends on the fault.
        facts = {**facts, "status": "BUILD", "OS-EXT-STS:task_state": "scheduling"}

    def tagged(prefix: str) -> str | None:
        tags = (tag for tag in facts.get("tags", ()) if tag.startswith(prefix))
        return next((tag[len(prefix) :] for tag in tags), None)

    return NovaServer(
        id=facts["id"],
        status=facts["status"],
        task=facts.get("OS-EXT-STS:task_state"),
        fault=facts.get("fault", {}).get("message", "").strip(),
        row_id=tagged(_SERVER_TAG),
        name=facts.get("name", ""),
        user_id=facts.get("user_id", ""),
        project_id=facts.get("tenant_id", ""),
        image_id=(facts.get("image") or {}).get("id", ""),
        extra_specs=facts.get("flavor", {}).get("extra_specs", {}),
        metadata=facts.get("metadata", {}),
        node=facts.get("OS-EXT-SRV-ATTR:hypervisor_hostname"),
        flavor=facts.get("flavor", {}),
        description=facts.get("description") or "",
        installation=tagged(_INSTALLATION_TAG),
        host_status=facts.get("host_status", ""),
        updated_at=seconds_of(facts.get("updated") or ""),
        has_run=bool(facts.get("OS-SRV-USG:launched_at")),
        launched_at=seconds_of(facts.get("OS-SRV-USG:launched_at") or ""),
        is_locked=bool(facts.get("locked")),
    )
