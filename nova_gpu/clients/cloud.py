"""A connection to a cloud, with its failures put into words."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from dataclasses import dataclass
from typing import Any, Iterator, Mapping

from keystoneauth1 import adapter, session
from keystoneauth1 import exceptions as keystone_errors
from novaclient import client as nova_client
from novaclient import exceptions as nova_errors

from nova_gpu.clients.paging import by_marker
from nova_gpu.errors import CloudError, ConfigError
from nova_gpu.placement.client import PlacementClient

# The last of Nova 21. From 2.86 on Nova validates extra specs.
MICROVERSION = "2.87"
TIMEOUT_S = 30

# Nova's and Cinder's quotas, unified limits, and Neutron's ports. A fault may be a bare class name.
_OVER_QUOTA = re.compile(
    r"quota exceeded|exceeded for quota|exceeds allowed \S+ quota|over ?quota"
    r"|is over (a|the) limit|ProjectOverLimit|maximum number of [\w ]+ exceed",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Cloud:
    """The clients of one cloud, for one user."""

    nova: Any
    placement: PlacementClient

    @classmethod
    def from_session(
        cls, http: session.Session, region: str | None = None, interface: Any = None
    ) -> Cloud:
        http.timeout = http.timeout or TIMEOUT_S
        region, interface = region or None, interface or "public"
        nova = nova_client.Client(
            MICROVERSION, session=http, endpoint_type=interface, region_name=region
        )
        placement = adapter.Adapter(
            http, service_type="placement", interface=interface, region_name=region
        )
        return cls(nova, PlacementClient(placement, http.timeout))

    @functools.cached_property
    def sdk(self) -> Any:
        """The openstacksdk connection for other services, with the same sign-in and time-out."""
        import openstack  # It takes a second to import, which most commands are spared.

        nova = self.nova.client
        return openstack.connection.Connection(
            session=nova.session, region_name=nova.region_name, interface=nova.interface
        )

    def flavors(self) -> list[Any]:
        """Return every flavor that the user can see."""
        return list(by_marker(self.nova.flavors.list, is_public=None))


def connect(name: str | None = None, clouds_file: str | None = None) -> Cloud:
    """Sign in with a cloud of clouds.yaml, or with the `OS_*` variables."""
    # It takes a second to import, which other commands are spared.
    from nova_gpu.clients.clouds_file import Loader

    loader = None
    try:
        if clouds_file is None:
            loader = Loader(app_name="nova-gpu")
        else:
            loader = Loader(config_files=[clouds_file], load_envvars=False)
        region = loader.get_one(cloud=name)
        http = region.get_session()
    except ConfigError:
        raise
    except Exception as error:  # A clouds.yaml of the wrong shape fails in many ways.
        cause = " ".join(str(error).split()).rstrip(".")
        cause += f"; {loader.what_was_read()}" if loader else ""
        if isinstance(error, keystone_errors.MissingRequiredOptions):
            raise ConfigError(
                f"no credentials ({cause}); name a cloud of clouds.yaml with --os-cloud, "
                "or source an openrc file"
            ) from error
        raise ConfigError(f"cannot use clouds.yaml: {cause}") from error
    cloud = Cloud.from_session(http, region.get_region_name(), region.get_interface("compute"))
    try:
        with explained():
            http.get_token()
    except CloudError as error:
        raise CloudError("; ".join([str(error), *loader.passed_over])) from error
    return cloud


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turn the client libraries' errors into CloudError."""
    try:
        yield
    except (keystone_errors.ConnectionError, keystone_errors.DiscoveryFailure) as error:
        raise CloudError(f"cannot reach the cloud: {_cause(error)}") from error
    except keystone_errors.Unauthorized as error:
        raise CloudError("Keystone refused the credentials; check the user and password") from error
    except keystone_errors.ClientException as error:
        raise CloudError(f"the cloud failed: {error}") from error
    except nova_errors.ClientException as error:
        raise CloudError(f"Nova answered HTTP {error.code}: {error.message}") from error
    except Exception as error:
        sdk_errors = sys.modules.get("openstack.exceptions")
        if sdk_errors and isinstance(error, sdk_errors.SDKException):
            raise CloudError(f"the cloud failed: {error}") from error
        raise


def is_windows(image: Mapping[str, Any]) -> bool:
    return str(image.get("os_type")).lower() == "windows"


def is_no_host(fault: str) -> bool:
    """Return whether a server's fault is that the scheduler found no room."""
    return fault.startswith("No valid host")


def is_over_quota(text: str) -> bool:
    """Return whether a refusal, or a server's fault, is for a quota of any service's."""
    return bool(_OVER_QUOTA.search(text))


def _cause(error: Exception) -> str:
    """Keep the address and the system's reason from the several layers of wrapping."""
    text = str(error)
    url = re.search(r"https?://[^\s,]*[^\s,:.]", text)
    reason = re.search(r"\[(?:Errno -?\d+|SSL[^\]]*)\] ([^'\")(]+)|(timed out)", text)
    return f"{url[0]}: {(reason[1] or reason[2]).strip()}" if url and reason else text
