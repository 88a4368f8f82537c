"""When a server's task in Nova will never end by itself."""

from __future__ import annotations

from nova_gpu.broker.openstack.nova import NovaServer

_UPLOAD_S = 3 * 3600
_POWER_S = 900
# Nova saves these before it calls Glance or the host, and does not take them back if that fails.
SHELVING = {
    # A guest is given a minute to shut down, unless its image asks for more.
    "shelving": 300,
    "shelving_image_pending_upload": _UPLOAD_S,
    "shelving_image_uploading": _UPLOAD_S,
}
_RESETTABLE = {
    **SHELVING,
    **dict.fromkeys(("image_snapshot_pending", "image_snapshot"), _UPLOAD_S),
    **dict.fromkeys(("image_pending_upload", "image_uploading", "image_backup"), _UPLOAD_S),
    **dict.fromkeys(("powering-on", "powering-off", "unpausing", "resuming"), _POWER_S),
    **dict.fromkeys(("rebooting", "reboot_pending", "reboot_started"), _POWER_S),
    **dict.fromkeys(("rebooting_hard", "reboot_pending_hard", "reboot_started_hard"), _POWER_S),
}


def is_stuck(server: NovaServer, now: float) -> bool:
    """It goes by Nova's own time of the last change, which holds through an outage of ours."""
    if server.task is None or server.updated_at is None:
        return False
    if server.task == "shelving" and not server.image_id:
        # On a volume this task covers the whole offload, which a reset would leave half done.
        return now - server.updated_at >= _UPLOAD_S
    return now - server.updated_at >= _RESETTABLE.get(server.task, _UPLOAD_S)


def can_reset(server: NovaServer) -> bool:
    """It must be on a host that is up, which would else carry out the task after the reset."""
    is_hosted = server.node and not (server.host_trouble or server.is_out_of_reach)
    return bool(is_hosted) and server.task in _RESETTABLE and server.status != "SHELVED"
