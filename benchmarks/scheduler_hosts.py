"""Half-full hosts of eight cards, as the snapshot, Placement and Nova each describe them."""

import dataclasses
import itertools
import json
import random
import tempfile
import time
import uuid
from pathlib import Path

import nova.conf
from nova import objects
from nova.scheduler import host_manager
from oslo_utils import timeutils

from nova_gpu.layout import settings
from nova_gpu.layout.novaconf import SchedulerSettings
from nova_gpu.layout.planning import plan_host
from nova_gpu.model.card import Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, Stock
from nova_gpu.model.layout import Layout
from nova_gpu.model.release import NovaTarget

CONF = nova.conf.CONF
CARDS, VCPUS, RAM_MB, DISK_GB = 8, 512, 1024 * 1024, 8000


@dataclasses.dataclass(frozen=True)
class Kind:
    mode: Mode
    model: str
    offer: Offer
    providers_per_card: int = 1


KINDS = {
    "pci": Kind(Mode.PASSTHROUGH, "A100", Offer("CUSTOM_PCI_10DE_20B5", 1, 81920, alias="a100")),
    "vgpu": Kind(Mode.MDEV, "T4", Offer("CUSTOM_VGPU_T4_4Q", 4, 4096, "T4-4Q")),
    "sriov": Kind(Mode.SRIOV_MDEV, "A40", Offer("CUSTOM_VGPU_A40_3Q", 16, 3072, "A40-3Q"), 16),
}


def configure_nova(more=""):
    """Read the settings that `nova-gpu layout render` writes for a controller."""
    objects.register_all()
    layout = Layout(pci_in_placement=True)
    files = settings.controller_files(
        layout, plan_host(layout, (), "any", NovaTarget()), SchedulerSettings()
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "nova.conf")
        path.write_text(files[settings.CONTROLLER_FILE] + more)
        CONF([], project="nova", default_config_files=[str(path)], default_config_dirs=[])
    CONF.set_override("service_down_time", 86400)


def gpu_hosts(name, count):
    """Each slot is in use with a chance of one half, as is the CPU and RAM that goes with it."""
    kind, generator = KINDS[name], random.Random(name)
    offer = kind.offer
    each = offer.slots // kind.providers_per_card
    hosts = []
    for number in range(count):
        cards, providers = {}, {}
        for index in range(CARDS):
            address = f"0000:1{index}:00.0"
            cards[address] = CardFacts(
                address, kind.model, "10de", "20b5", kind.mode, None, index // 4, offers=(offer,)
            )
            for _ in range(kind.providers_per_card):
                used = sum(generator.random() < 0.5 for _ in range(each))
                key = _uuid(generator)
                providers[key] = Provider(key, address, offer.resource_class, each, used)
        share = sum(provider.used for provider in providers.values()) / (CARDS * offer.slots)
        stock = {
            key: Stock(total, int(total * share * generator.uniform(0.7, 1)))
            for key, total in (("VCPU", VCPUS), ("MEMORY_MB", RAM_MB), ("DISK_GB", DISK_GB))
        }
        host = GpuHost(_uuid(generator), f"{name}-{number}", heartbeat=time.time() + 86400)
        hosts.append(dataclasses.replace(host, cards=cards, providers=providers, stock=stock))
    return hosts


def compute_node(host):
    pools = [
        objects.PciDevicePool(
            vendor_id="10de",
            product_id="20b5",
            numa_node=host.cards[p.card].numa_node,
            count=1,
            tags={"dev_type": "type-PCI", "address": p.card, "rp_uuid": p.uuid},
        )
        for p in host.providers.values()
        if host.cards[p.card].mode.is_pci and not p.used
    ]
    cpus, ram, disk = (host.stock[key] for key in ("VCPU", "MEMORY_MB", "DISK_GB"))
    return objects.ComputeNode(
        uuid=host.uuid,
        updated_at=None,
        host=host.name,
        hypervisor_hostname=host.name,
        hypervisor_type="QEMU",
        hypervisor_version=9000000,
        host_ip="127.0.0.1",
        cpu_info="{}",
        vcpus=cpus.capacity,
        vcpus_used=cpus.used,
        memory_mb=ram.capacity,
        memory_mb_used=ram.used,
        free_ram_mb=ram.free,
        local_gb=disk.capacity,
        local_gb_used=disk.used,
        free_disk_gb=disk.free,
        disk_available_least=None,
        cpu_allocation_ratio=1.0,
        ram_allocation_ratio=1.0,
        disk_allocation_ratio=1.0,
        numa_topology=None,
        metrics="[]",
        stats={},
        supported_hv_specs=[],
        pci_device_pools=objects.PciDevicePoolList(objects=pools),
    )


def request(name, cards=1, weight=1):
    """For `cards` slots of a kind, or for none, with `weight` times the usual CPUs and RAM."""
    offer = KINDS[name].offer
    share = weight * (cards or 1) / (CARDS * offer.slots)
    specs, pci, groups = {}, [], []
    if cards and offer.alias:
        specs = {"pci_passthrough:alias": f"{offer.alias}:{cards}", "group_policy": "none"}
        ids = {"vendor_id": "10de", "product_id": "20b5", "resource_class": offer.resource_class}
        pci = [
            objects.InstancePCIRequest(
                alias_name=offer.alias,
                count=cards,
                spec=[ids],
                request_id=str(uuid.uuid4()),
                requester_id=None,
                numa_policy="legacy",
            )
        ]
        groups = [
            objects.RequestGroup(
                requester_id=f"{pci[0].request_id}-{n}", resources={offer.resource_class: 1}
            )
            for n in range(cards)
        ]
        for group in groups:
            unset = [key for key in group.fields if key not in group]
            group.obj_set_defaults(*unset)
    elif cards:
        specs = {f"resources:{offer.resource_class}": str(cards)}
    flavor = objects.Flavor(
        id=1,
        flavorid="1",
        name=name,
        vcpus=int(VCPUS * share * 0.8),
        memory_mb=int(RAM_MB * share * 0.8),
        root_gb=10,
        ephemeral_gb=0,
        swap=0,
        rxtx_factor=1.0,
        vcpu_weight=0,
        disabled=False,
        is_public=True,
        description=None,
        extra_specs=specs,
    )
    spec = objects.RequestSpec(
        flavor=flavor,
        image=objects.ImageMeta(properties=objects.ImageMetaProps()),
        instance_uuid=str(uuid.uuid4()),
        project_id="project",
        user_id="user",
        num_instances=1,
        pci_requests=objects.InstancePCIRequests(requests=pci),
        requested_resources=groups,
        request_level_params=objects.RequestLevelParams(),
        scheduler_hints={},
        is_bfv=False,
        limits=objects.SchedulerLimits(),
    )
    for key, field in spec.fields.items():
        if key not in spec and field.nullable:
            setattr(spec, key, None)
    return spec


def host_states(hosts, nodes, spec):
    """New ones, as Nova makes for each request, with every candidate that Placement could give."""
    service = {"disabled": False, "forced_down": False, "last_seen_up": timeutils.utcnow()}
    states = []
    for host, node in zip(hosts, nodes):
        candidates = _candidates(host, spec)
        if candidates:
            state = host_manager.HostState(host.name, host.name, "cell")
            state._update_from_compute_node(node)
            state.service = service
            state.allocation_candidates = json.loads(json.dumps(candidates))
            states.append(state)
    return states


def _candidates(host, spec):
    flavor = spec.flavor
    own = {"VCPU": flavor.vcpus, "MEMORY_MB": flavor.memory_mb, "DISK_GB": flavor.root_gb}
    if any(host.stock[key].free < amount for key, amount in own.items()):
        return []
    groups = [group.requester_id for group in spec.requested_resources]
    free = [p for p in host.providers.values() if p.used < p.capacity]
    count = len(groups) or int(bool(flavor.extra_specs))
    return [
        {
            "allocations": {
                host.uuid: {"resources": dict(own)},
                **{p.uuid: {"resources": {p.resource_class: 1}} for p in chosen},
            },
            "mappings": {
                "": [host.uuid, *(p.uuid for p in chosen if not groups)],
                **{group: [p.uuid] for group, p in zip(groups, chosen)},
            },
        }
        for chosen in itertools.combinations(free, count)
    ]


def _uuid(generator):
    return str(uuid.UUID(int=generator.getrandbits(128), version=4))
