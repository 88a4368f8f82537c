"""The names of the users in a report."""

from __future__ import annotations

import contextlib
import functools
import time
from typing import Iterable

from nova_gpu.broker.openstack.keystone import Keystone
from nova_gpu.errors import NovaGpuError

_KEPT_S = 3600
_PATIENCE_S = 10


def of_users(keystone: Keystone, user_ids: Iterable[str]) -> dict[str, str]:
    """Return the names that Keystone gives in time. With LDAP it cannot list every user."""
    names, began = {}, time.monotonic()
    for user_id in user_ids:
        if time.monotonic() - began > _PATIENCE_S:
            break
        # A user may have been deleted since.
        with contextlib.suppress(NovaGpuError):
            names[user_id] = _name(keystone, user_id, began // _KEPT_S)
    return names


@functools.lru_cache(maxsize=10_000)
def _name(keystone: Keystone, user_id: str, hour: float) -> str:
    return keystone.user_name(user_id)
