"""The snapshots that the broker's shelving leaves in its own project.

Nova gives a shelved server's snapshot to whoever shelved it. There it would count against the
broker's quota, and outlive a server that its owner deletes or unshelves.
"""

from __future__ import annotations

import contextlib
from typing import Callable

from keystoneauth1 import exceptions

from nova_gpu.broker.openstack.sessions import Sessions
from nova_gpu.clients.cloud import explained
from nova_gpu.clients.paging import by_link

_PATCH = "application/openstack-images-v2.1-json-patch"


@explained()
def hand_over(sessions: Sessions, was_deleted: Callable[[str], bool]) -> None:
    """Give each to its server's project, or delete it if Nova has deleted that server."""
    glance, http = sessions.service("image"), sessions.admin.nova.client.session
    ours = {"owner": http.get_project_id(), "user_id": sessions.user_id}
    query = {**ours, "image_type": "snapshot", "visibility": "shared", "limit": "1000"}
    # All are read first, since a snapshot that has been handed over is no marker for a next page.
    for image in list(by_link(glance, "/v2/images", "images", **query)):
        if not image["name"].endswith("-shelved"):
            continue
        path = f"/v2/images/{image['id']}"
        if was_deleted(image["instance_uuid"]):
            # Glance refuses to delete an image that is protected or in use.
            with contextlib.suppress(exceptions.HTTPClientError):
                glance.delete(path)
                continue
        if image["status"] != "active":
            continue  # The end of its upload would undo a change of owner.
        with contextlib.suppress(exceptions.NotFound):  # An unshelve deletes it.
            # Nova shares it with the server's project alone.
            for member in glance.get(f"{path}/members").json()["members"][:1]:
                changes = {"owner": member["member_id"], "visibility": "private"}
                patch = [{"op": "replace", "path": f"/{k}", "value": v} for k, v in changes.items()]
                glance.patch(path, json=patch, headers={"Content-Type": _PATCH})
