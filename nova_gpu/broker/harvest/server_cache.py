"""Everyone's GPU servers. Listing a whole cloud is slow, so mostly only changes are asked for."""

from __future__ import annotations

import contextlib
from typing import Callable, Collection

from nova_gpu.broker.openstack.nova import Nova, NovaServer
from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.errors import CloudError

_WHOLE_LIST_S = 600
# For a clock of Nova's that is behind ours, and for a change that is slow to commit.
_OVERLAP_S = 60


class ServerCache:
    def __init__(self, nova: Nova, clock: Callable[[], float]) -> None:
        self._nova = nova
        self._clock = clock
        self._servers: dict[str, NovaServer] = {}
        self._whole_at = self._read_at = float("-inf")

    def read(self, known: Collection[str], doubted: Collection[str]) -> dict[str, NovaServer]:
        """Return them by ID, with the status DELETED for those of the `known` that are gone.

        The `doubted` are asked for one by one.
        """
        began = self._clock()
        whole = began - self._whole_at >= _WHOLE_LIST_S or began < self._read_at
        listed = self._nova.changed(None if whole else self._read_at - _OVERLAP_S)
        if whole:
            self._servers, self._whole_at = {}, began
        self._read_at = began
        found = {**self._servers, **{each.id: each for each in listed}}
        # A list leaves out the servers of a cell that is down.
        missing = {*doubted, *(server_id for server_id in known if server_id not in found)}
        for server_id in missing.difference(each.id for each in listed):
            found.pop(server_id, None)
            with contextlib.suppress(CloudError):
                found[server_id] = self._nova.find(server_id) or NovaServer(server_id, "DELETED")
        before = self._servers
        self._servers = {
            key: each for key, each in found.items() if _has_gpu(each, before.get(key))
        }
        return {**self._servers, **{key: found[key] for key in known if key in found}}


def _has_gpu(server: NovaServer, before: NovaServer | None) -> bool:
    is_same = before is not None and before.extra_specs == server.extra_specs
    return server.status != "DELETED" and (is_same or bool(wants_of(server.extra_specs)))
