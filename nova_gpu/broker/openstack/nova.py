"""Servers in Nova."""

from __future__ import annotations

import base64
import contextlib
import uuid
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

from keystoneauth1 import exceptions as keystone_errors
from novaclient import exceptions

from nova_gpu.broker.openstack.sessions import Sessions
from nova_gpu.compute.cloud import Cloud, explained, is_windows
from nova_gpu.errors import Refusal, UsageError
from nova_gpu.model.harvest import Order
from nova_gpu.model.pool import PoolSpec
from nova_gpu.model.times import timestamp

_INSTALLATION_TAG = "nova-gpu:broker={}"
_SERVER_TAG = "nova-gpu:server="


@dataclass(frozen=True)
class Sighting:
    """A server as Nova shows it. `row_id` is that of our record of it, from its tags."""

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


class Nova:
    """A Refusal means that Nova said no; a CloudError, that we do not know what it did."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._nova = sessions.admin.nova

    def ours(self, installation: str) -> list[Sighting]:
        """Anyone can set a tag, but not the user who created a server."""
        user_id = self._sessions.user_id
        query = {
            "all_tenants": True,
            "user_id": user_id,
            "tags": _INSTALLATION_TAG.format(installation),
        }
        with explained():
            listed = self._nova.servers.list(search_opts=query, limit=-1)
        return [each for each in map(_sighting, listed) if each.user_id == user_id]

    def changed(self, since: float | None) -> list[Sighting]:
        """Everyone's servers: all, or those changed `since`, with the deleted as DELETED."""
        query = {"all_tenants": True, **({"changes-since": timestamp(since)} if since else {})}
        with explained():
            return list(map(_sighting, self._nova.servers.list(search_opts=query, limit=-1)))

    def we_shelved(self, server_id: str) -> bool:
        """Nova's record of actions, newest first, is the one place that an owner cannot edit."""
        with explained(), _refusals():
            actions = self._nova.instance_action.list(server_id)
        last = next((each for each in actions if each.action == "shelve"), None)
        return last is not None and last.user_id == self._sessions.user_id

    def find(self, server_id: str) -> Sighting | None:
        with explained():
            try:
                return _sighting(self._nova.servers.get(server_id))
            except exceptions.NotFound as error:
                if server_id not in error.message:
                    raise  # A proxy's 404, and not Nova's word that the server is gone.
                return None

    def create(
        self,
        spec: PoolSpec,
        installation: str,
        row_id: str,
        metadata: Mapping[str, str],
        user_data: bytes,
        security_groups: Sequence[str],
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
                tags=[_INSTALLATION_TAG.format(installation), _SERVER_TAG + row_id],
            )
        return str(server.id)

    def create_for(self, trust_id: str, order: Order, name: str, row_id: str) -> str:
        nova = self._sessions.trusted(trust_id).nova
        with explained(), _lapsing(), _refusals():
            server = nova.servers.create(
                name=name,
                **_root_disk(order.image, order.boot_volume_gb),
                flavor=order.flavor,
                nics=[{"net-id": network} for network in order.networks] or "auto",
                security_groups=list(order.security_groups) or None,
                key_name=order.key_name or None,
                userdata=base64.b64decode(order.user_data) or None,
                tags=[_SERVER_TAG + row_id],
            )
        return str(server.id)

    def resolve(self, trust_id: str, order: Order) -> tuple[Any, str]:
        """The flavor and the image's ID, as the user sees them. It proves the trust too."""
        cloud = self._sessions.trusted(trust_id)
        with explained(), _lapsing():
            visible = {flavor.id for flavor in cloud.flavors()}
            keys = [key.name for key in cloud.nova.keypairs.list()] if order.key_name else []
        # A cloud's policy may hide extra specs from its users.
        flavor = self.flavor(order.flavor)
        if flavor.id not in visible:
            raise UsageError(f"there is no flavor {order.flavor!r}")
        if order.key_name and order.key_name not in keys:
            raise UsageError(f"you have no key pair {order.key_name!r}")
        return flavor, self.image(order.image, cloud)[0]

    def act(self, server_id: str, action: str, *arguments: Any) -> Any:
        """`action` is a method of novaclient's server manager."""
        with explained(), _refusals():
            return getattr(self._nova.servers, action)(server_id, *arguments)

    def flavor(self, name_or_id: str) -> Any:
        with explained():
            flavors = self._sessions.admin.flavors()
        for flavor in flavors:
            if name_or_id in (flavor.id, flavor.name):
                return flavor
        raise UsageError(f"there is no flavor {name_or_id!r}")

    def image(self, name_or_id: str, cloud: Cloud | None = None) -> tuple[str, bool]:
        """Its ID, and whether it is Windows."""
        # novaclient's look-up would point the client that all our threads share at Glance.
        glance = self._sessions.service("image", cloud)
        with explained():
            try:
                found = [glance.get(f"/v2/images/{uuid.UUID(name_or_id)}").json()]
            except (ValueError, keystone_errors.NotFound):
                found = glance.get("/v2/images", params={"name": name_or_id}).json()["images"]
        if not found:
            raise UsageError(f"there is no image {name_or_id!r}")
        if len(found) > 1:
            raise UsageError(f"several images are named {name_or_id!r}; give the ID")
        return found[0]["id"], is_windows(found[0])

    def is_windows(self, image_id: str) -> bool:
        """A server outlives its image."""
        try:
            return self.image(image_id)[1]
        except UsageError:
            return False

    def quota(self, project_id: str) -> dict[str, int]:
        """Of instances, cores and ram; -1 is no limit."""
        with explained():
            found = self._nova.quotas.get(project_id)
        return {name: getattr(found, name) for name in ("instances", "cores", "ram")}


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
def _lapsing() -> Any:
    try:
        yield
    except (keystone_errors.Forbidden, keystone_errors.NotFound) as error:
        raise Refusal(403, "no-trust", "its user's trust or role is gone") from error


@contextlib.contextmanager
def _refusals() -> Any:
    try:
        yield
    except (exceptions.Forbidden, exceptions.OverLimit) as error:
        full = any(word in error.message.lower() for word in ("quota", "metadata items"))
        code = "over-quota" if full else "refused"
        raise Refusal(409, code, f"Nova said: {error.message}") from error
    except (exceptions.BadRequest, exceptions.Conflict, exceptions.NotFound) as error:
        raise Refusal(409, "refused", f"Nova said: {error.message}") from error


def _sighting(server: Any) -> Sighting:
    """A server in a cell that is down has little more than an ID."""
    facts = server.to_dict()
    tags = [tag for tag in facts.get("tags", ()) if tag.startswith(_SERVER_TAG)]
    return Sighting(
        id=facts["id"],
        status=facts["status"],
        task=facts.get("OS-EXT-STS:task_state"),
        fault=facts.get("fault", {}).get("message", "").strip(),
        row_id=tags[0][len(_SERVER_TAG) :] if tags else None,
        name=facts.get("name", ""),
        user_id=facts.get("user_id", ""),
        project_id=facts.get("tenant_id", ""),
        image_id=(facts.get("image") or {}).get("id", ""),
        extra_specs=facts.get("flavor", {}).get("extra_specs", {}),
        metadata=facts.get("metadata", {}),
        node=facts.get("OS-EXT-SRV-ATTR:hypervisor_hostname"),
        flavor=facts.get("flavor", {}),
    )
