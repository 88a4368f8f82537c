"""Delete the providers that a host's settings have left over in Placement."""

from __future__ import annotations

from typing import Any, Callable

from nova_gpu.cli.host import HostCommand, long_and_short
from nova_gpu.discovery.machine import Machine
from nova_gpu.errors import NovaGpuError
from nova_gpu.hardware import processes
from nova_gpu.layout import leftovers, novaconf
from nova_gpu.layout.existing import NovaFiles
from nova_gpu.model.release import NovaTarget
from nova_gpu.model.resource_names import mdev_parent
from nova_gpu.placement.client import PlacementClient


def delete(
    command: HostCommand, nova: NovaFiles, machine: Machine, name: str, target: NovaTarget
) -> None:
    """Delete those without a consumer, if the files are the host's own and nova-compute is stopped.

    A running nova-compute fails every boot once a provider in its cache is gone.
    """
    root = machine.root
    if root is None or not nova.by_hand or nova.root.resolve() != root.resolve().parent / "etc":
        return
    settings = novaconf.compute_settings(nova.conf).as_read_by(target)
    try:
        placement = command.placement(nova.conf)
        if placement is None:
            return
        found = [
            provider
            for provider in _tree(placement, name)
            if (parent := mdev_parent(provider["name"]))
            and leftovers.is_left_over(parent, machine.host, settings)
        ]
        if found and processes.may_be_running(processes.proc_beside(root), "nova-compute"):
            command.note(
                f"Placement has {len(found)} provider(s) that these settings do not name. To "
                "delete them, stop nova-compute and run this again, as root on the host itself."
            )
            return
        for provider in found:
            _delete_if_idle(placement, provider, command.note)
    except NovaGpuError as error:
        command.note(f"Left-over providers may remain until this is run again: {error}")


def _tree(placement: PlacementClient, name: str) -> list[dict[str, Any]]:
    for each in long_and_short(name):
        for node in placement.providers(name=each):
            return sorted(placement.providers(in_tree=node["uuid"]), key=lambda p: p["name"])
    return []


def _delete_if_idle(
    placement: PlacementClient, provider: dict[str, Any], note: Callable[[str], None]
) -> None:
    if consumers := placement.consumers(provider["uuid"]):
        note(f"Keeping the left-over provider {provider['name']} for {', '.join(consumers)}.")
    else:
        placement.delete(f"/resource_providers/{provider['uuid']}")
        note(f"Deleted the left-over provider {provider['name']}.")
