"""A hypervisor that runs nothing, but offers Nova a host's cards as the libvirt driver would."""

from __future__ import annotations

import base64
import dataclasses
import inspect
import io
import json
from pathlib import Path
from typing import Any, Iterator

from nova import objects
from nova.api.metadata import vendordata_dynamic
from nova.image import glance
from nova.virt import fake

from nova_gpu.demo.displays import Guest
from nova_gpu.demo.site import Site
from nova_gpu.display import userdata
from nova_gpu.layout import novaconf
from nova_gpu.model import resource_names
from nova_gpu.model.card import Card, Hypervisor, Mode

_TYPES = {Hypervisor.KVM: "QEMU", Hypervisor.XEN: "Xen", Hypervisor.HYPERV: "hyperv"}
# Each host's guests and what they use, which outlast a restart of its nova-compute.
_RUNNING: dict[str, tuple[Any, Any]] = {}


class SimulatedDriver(fake.FakeDriver):
    local_gb = 4000
    instances: Any
    resources: Any

    def init_host(self, host: str) -> None:
        super().init_host(host)
        self.instances, self.resources = _RUNNING.setdefault(host, (self.instances, self.resources))
        self._site = Site.load(Path.cwd())
        simulated = self._site.host(host)
        self.vcpus = self.resources.vcpus = simulated.vcpus
        self.memory_mb = self.resources.memory_mb = simulated.ram_mb
        found = simulated.discover()
        self._cards = found.cards
        self.host_status_base.update(
            hypervisor_type=_TYPES[found.hypervisor], disk_available_least=None
        )
        dropins = self._site.host_etc(host) / "nova/nova.conf.d"
        self._mdev_types = novaconf.compute_settings(novaconf.load([dropins])).mdev_types
        self._mdev_parents: dict[str, str] = {}

    def get_host_ip_addr(self) -> str:
        return "127.0.0.1"

    def get_available_resource(self, nodename: str) -> dict[str, Any]:
        devices = [device for card in self._cards for device in _pci_devices(card)]
        resources = super().get_available_resource(nodename)
        return {**resources, "pci_passthrough_devices": json.dumps(devices)}

    def update_provider_tree(self, tree: Any, nodename: str, allocations: Any = None) -> None:
        super().update_provider_tree(tree, nodename, allocations)
        for address, resource_class, total in self._mdev_slots():
            name = f"{nodename}_{resource_names.device_name(address)}"
            if not tree.exists(name):
                tree.new_child(name, nodename)
            tree.update_inventory(name, {resource_class: {"total": total, "max_unit": total}})
            self._mdev_parents[tree.data(name).uuid] = address

    def spawn(self, context: Any, instance: Any, *rest: Any, **options: Any) -> None:
        given = inspect.signature(super().spawn).bind(context, instance, *rest, **options).arguments
        super().spawn(**given)
        allocations = given["allocations"]
        functions = {
            address for uuid, address in self._mdev_parents.items() if uuid in (allocations or ())
        }
        functions.update(
            device.address
            for device in instance.get_pci_devices(source=objects.InstancePCIRequest.FLAVOR_ALIAS)
        )
        cards = [
            card.address
            for card in self._cards
            if not functions.isdisjoint([card.address, *(vf.address for vf in card.vfs)])
        ]
        self._note(instance, host=self._host, cards=cards)
        self._power(instance, given.get("power_on", True), given.get("network_info"))

    def snapshot(self, context: Any, instance: Any, image_id: str, *rest: Any) -> None:
        super().snapshot(context, instance, image_id, *rest)
        formats = {"disk_format": "raw", "container_format": "bare"}
        glance.API().update(context, image_id, formats, io.BytesIO(bytes(1024)))

    def power_on(self, context: Any, instance: Any, *rest: Any, **options: Any) -> None:
        super().power_on(context, instance, *rest, **options)
        self._power(instance, on=True)

    def power_off(self, instance: Any, *rest: Any, **options: Any) -> None:
        super().power_off(instance, *rest, **options)
        self._power(instance, on=False)

    def destroy(self, context: Any, instance: Any, *rest: Any, **options: Any) -> None:
        super().destroy(context, instance, *rest, **options)
        if self._note(instance).get("host") == self._host:
            self._power(instance, on=False)

    def get_console_output(self, context: Any, instance: Any) -> bytes:
        has_desktop = self._note(instance).get("desktop")
        return b"nova-gpu: renderer: software\n" if has_desktop else b""

    def _power(self, instance: Any, on: bool, network_info: Any = None) -> None:
        addresses = (network_info or instance.get_network_info()).fixed_ips() if on else []
        guest = None
        if addresses:
            script = _set_up_script(instance)
            guest = Guest.configured_by(script, instance.display_name, addresses[0]["address"])
        self._note(instance, desktop=guest and dataclasses.asdict(guest))

    def _note(self, instance: Any, **changes: Any) -> dict[str, Any]:
        path = self._site.guest_file(instance.uuid)
        path.parent.mkdir(exist_ok=True)
        record = {**(json.loads(path.read_text()) if path.exists() else {}), **changes}
        draft = path.with_suffix(f".{self._host}")
        draft.write_text(json.dumps(record))
        draft.replace(path)
        return record

    def _mdev_slots(self) -> Iterator[tuple[str, str, int]]:
        for mdev_type in self._mdev_types:
            for card in self._cards:
                profile = card.profile(mdev_type.id)
                if profile is not None and card.address in mdev_type.addresses:
                    yield card.address, mdev_type.resource_class, card.room_for(profile)
                for vf in card.vfs:
                    if vf.address in mdev_type.addresses:
                        yield vf.address, mdev_type.resource_class, 1


def _set_up_script(instance: Any) -> str:
    script = (
        userdata.first_script(base64.b64decode(instance.user_data)) if instance.user_data else ""
    )
    if "PROTOCOL=" in script or "gpu:display" not in instance.flavor.extra_specs:
        return script
    return str(vendordata_dynamic.DynamicVendorData(instance).get().get("cloud-init") or "")


def _pci_devices(card: Card) -> Iterator[dict[str, Any]]:
    def device(address: str, product_id: str, mode: Mode) -> dict[str, Any]:
        return {
            "dev_id": resource_names.device_name(address),
            "address": address,
            "vendor_id": card.vendor_id,
            "product_id": product_id,
            "numa_node": card.numa_node,
            "label": f"label_{card.vendor_id}_{product_id}",
            "dev_type": resource_names.device_type(card, mode),
        }

    yield device(card.address, card.product_id, Mode.PASSTHROUGH)
    for vf in card.vfs:
        yield {**device(vf.address, vf.product_id, Mode.SRIOV), "parent_addr": card.address}
