"""A project's quotas in the services that a boot draws on."""

from __future__ import annotations

import contextlib
from typing import Collection

from keystoneauth1 import exceptions

from nova_gpu.broker.openstack.sessions import Sessions
from nova_gpu.clients.cloud import explained

# By service: the path of a project's quotas, the key of the answer, and the quotas of interest.
_QUOTAS = {
    "compute": ("/os-quota-sets", "quota_set", ("instances", "cores", "ram")),
    "network": ("/v2.0/quotas", "quota", ("port",)),
    "block-storage": ("/os-quota-sets", "quota_set", ("volumes", "gigabytes")),
}


@explained()
def read(sessions: Sessions, project_id: str, wanted: Collection[str]) -> dict[str, int]:
    """Return the `wanted` quotas, where -1 is no limit. An absent service or API sets none."""
    found = dict.fromkeys(wanted, -1)
    for kind, (path, key, names) in _QUOTAS.items():
        if asked := found.keys() & set(names):
            with contextlib.suppress(exceptions.EndpointNotFound, exceptions.NotFound):
                quotas = sessions.service(kind).get(f"{path}/{project_id}").json()[key]
                found.update({name: quotas.get(name, -1) for name in asked})
    return found
