"""Boot a desktop."""

from __future__ import annotations

import contextlib
import difflib
import time
import uuid
from dataclasses import dataclass, field
from typing import Any, Callable, Sequence

from novaclient import exceptions

from nova_gpu.clients.cards import cards_of
from nova_gpu.clients.cloud import Cloud, explained, is_no_host, is_windows
from nova_gpu.clients.faults import awaits_its_fault
from nova_gpu.clients.networks import choose_nics
from nova_gpu.display import guest
from nova_gpu.display.metadata import DEFAULT_USER, Display
from nova_gpu.display.software import Software
from nova_gpu.errors import CloudError, ExtraSpecError, LaunchError
from nova_gpu.model.protocols import Protocol, served_by
from nova_gpu.model.request import SPECS, check_spec

_FIRST_POLL_S = 0.25
_SLOWEST_POLL_S = 3.0


@dataclass(frozen=True)
class LaunchOptions:
    """What to launch. `protocol` defaults to the system's, and `windows` overrules the image."""

    name: str
    flavor: str
    image: str
    protocol: Protocol | None = None
    user: str = DEFAULT_USER
    windows: bool = False
    software: Software = field(default_factory=Software)
    user_data: bytes = b""
    networks: Sequence[str] = ()
    security_groups: Sequence[str] = ()
    key_name: str | None = None
    availability_zone: str | None = None


@dataclass(frozen=True)
class LaunchedDesktop:
    """A desktop as Nova reports it. `host` and `cards` are empty for all but an admin."""

    id: str
    status: str
    address: str | None = None
    host: str | None = None
    cards: Sequence[str] = field(default_factory=tuple)


def boot(cloud: Cloud, options: LaunchOptions) -> tuple[str, Display, str]:
    """Return the server's ID, its display and the desktop's password, without waiting."""
    flavor, image = find_flavor(cloud, options.flavor), find_image(cloud, options.image)
    windows = options.windows or is_windows(image.to_dict())
    display = Display(options.protocol or served_by(windows)[0], options.user)
    password = guest.new_password(display.protocol, display.user)
    user_data = guest.user_data(display, password, options.software, options.user_data, windows)
    server = cloud.nova.servers.create(
        name=options.name,
        flavor=flavor.id,
        image=image.id,
        meta=display.metadata(),
        userdata=user_data,
        nics=choose_nics(cloud, [find_network(cloud, name) for name in options.networks]),
        security_groups=list(options.security_groups) or None,
        key_name=options.key_name,
        availability_zone=options.availability_zone,
    )
    return server.id, display, password


def wait(
    cloud: Cloud, server_id: str, timeout_s: float, progress: Callable[[str], None]
) -> LaunchedDesktop:
    """Return once the server is ACTIVE, or as it is when the time is up."""
    deadline, pause_s, said = time.monotonic() + timeout_s, _FIRST_POLL_S, None
    while True:
        with explained():
            server = cloud.nova.servers.get(server_id).to_dict()
        if server["status"] == "ERROR" and not awaits_its_fault(server):
            raise LaunchError(_failure(server))
        stage = server.get("OS-EXT-STS:task_state") or server["status"].lower()
        if stage != said:
            progress(stage.replace("_", " "))
            said = stage
        if server["status"] == "ACTIVE" or time.monotonic() >= deadline:
            return _desktop(cloud, server)
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.3, _SLOWEST_POLL_S)


def _desktop(cloud: Cloud, server: dict[str, Any]) -> LaunchedDesktop:
    addresses = [entry for entries in server["addresses"].values() for entry in entries]
    addresses.sort(key=lambda entry: (entry.get("OS-EXT-IPS:type") != "floating", entry["version"]))
    host = server.get("OS-EXT-SRV-ATTR:hypervisor_hostname")
    cards = []
    if host:
        # The desktop is up whether or not Placement answers.
        with contextlib.suppress(CloudError):
            cards = [f"{card.address} ({card.model})" for card in cards_of(cloud, server["id"])]
    address = addresses[0]["addr"] if addresses else None
    return LaunchedDesktop(server["id"], server["status"], address, host, cards)


def _failure(server: dict[str, Any]) -> str:
    fault = server.get("fault", {}).get("message", "Nova gave no reason").strip()
    if is_no_host(fault):
        fault = "no host has a free GPU that suits this flavor, with the CPU and RAM for it"
    return (
        f"{server['name']} failed: {fault}. Remove it with `openstack server delete {server['id']}`"
    )


def find_flavor(cloud: Cloud, wanted: str) -> Any:
    flavors = cloud.flavors()
    found = next((flavor for flavor in flavors if wanted in (flavor.id, flavor.name)), None)
    if found is None:
        near = difflib.get_close_matches(wanted, [flavor.name for flavor in flavors])
        hint = f"did you mean {' or '.join(near)}?" if near else "see `openstack flavor list`"
        raise LaunchError(f"there is no flavor {wanted!r}; {hint}")
    # A cloud's policy may hide extra specs from its users.
    for key, value in found.to_dict().get("extra_specs", {}).items():
        if key in SPECS:
            try:
                check_spec(key, value)
            except ExtraSpecError as error:
                raise ExtraSpecError(f"flavor {found.name}: {error}") from error
    return found


def find_image(cloud: Cloud, wanted: str) -> Any:
    return _found("image", cloud.nova.glance.find_image, wanted)


def find_network(cloud: Cloud, wanted: str) -> str:
    with contextlib.suppress(ValueError):
        return str(uuid.UUID(wanted))
    return str(_found("network", cloud.nova.neutron.find_network, wanted).id)


def _found(kind: str, find: Callable[[str], Any], wanted: str) -> Any:
    try:
        return find(wanted)
    except exceptions.NotFound:
        raise LaunchError(f"there is no {kind} {wanted!r}; see `openstack {kind} list`") from None
    except exceptions.NoUniqueMatch:
        raise LaunchError(f"several {kind}s are named {wanted!r}; give the ID of one") from None
