"""Nova's own verdict on a flavor and a host, from the code that a boot runs through.

Only Placement's sums are done here, since its database would take most of the time.
"""

import contextlib
import functools
import json
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import microversion_parse
import nova.conf
import webob
from nova import objects
from nova.api.openstack.compute.server_topology import ServerTopologyController
from nova.compute.api import API
from nova.pci import request as pci_request
from nova.pci.stats import PciDeviceStats
from nova.scheduler import request_filter, utils
from nova.virt import hardware
from nova.virt.libvirt.driver import LibvirtDriver
from placement import microversion
from placement.handlers import allocation_candidate

from tests.fakes.numa import libvirt_topology
from tests.oracle.flavors import ALIAS

CONF = nova.conf.CONF
DISK_GB, VGPUS_A_CARD = 400, 3
IDS = {"vendor_id": "10de", "product_id": "20b5"}
# These suit every kind of memory encryption, and change nothing else that a flavor decides.
_IMAGE = {"properties": {"hw_firmware_type": "uefi", "hw_video_model": "none"}}
_REQUEST_FILTERS = (
    request_filter.packed_virtqueue_filter,
    request_filter.ephemeral_encryption_filter,
    request_filter.virtio_sound_filter,
    request_filter.tpm_secret_security_filter,
)


class Refused(Exception):
    """Nova takes no server of the flavor."""


def alias_of(case, name=ALIAS):
    policy = {"numa_policy": case.alias_policy} if case.alias_policy else {}
    return {"name": name, **IDS, "device_type": "type-PCI", **policy}


@contextlib.contextmanager
def configured(case, alias_name=ALIAS):
    objects.register_all()
    nova.conf.neutron.register_dynamic_opts(CONF)
    options = {
        **case.host.options,
        ("pci", "alias"): [json.dumps(alias_of(case, alias_name))],
        ("filter_scheduler", "pci_in_placement"): case.pci_in_placement,
    }
    names = [(name, None if section == "DEFAULT" else section) for section, name in options]
    for (name, group), value in zip(names, options.values()):
        CONF.set_override(name, value, group)
    pci_request.get_alias_from_config.cache_clear()
    try:
        yield
    finally:
        pci_request.get_alias_from_config.cache_clear()
        for name, group in names:
            CONF.clear_override(name, group)


class Request:
    """What Nova makes of a flavor. `queries` are those that the scheduler sends to Placement."""

    def __init__(self, flavor, from_volume=False):
        try:
            self._build(flavor, from_volume)
        except Exception as error:  # Some flavors get a bare ValueError, and their user a 500.
            raise Refused(repr(error)) from error

    def _build(self, ours, from_volume):
        flavor = objects.Flavor(
            name=ours.name,
            vcpus=ours.size.vcpus,
            memory_mb=ours.size.ram_mb,
            root_gb=ours.size.disk_gb,
            ephemeral_gb=ours.ephemeral_gb,
            swap=ours.swap_mb,
            extra_specs=dict(ours.extra_specs),
        )
        image = {"properties": dict(_IMAGE["properties"])}
        if flavor.extra_specs.get("hw:mem_encryption_model") in ("amd-sev-snp", "intel-tdx"):
            image["properties"]["hw_firmware_stateless"] = "true"
        meta = objects.ImageMeta.from_dict(image)
        API._validate_flavor_image_numa_pci(image, flavor, validate_numa=False)
        self.topology = hardware.numa_get_constraints(flavor, meta)
        policy = hardware.get_pci_numa_policy_constraint(flavor, meta)
        self.pci = pci_request.get_pci_requests_from_flavor(flavor, policy)
        spec = objects.RequestSpec(
            flavor=flavor,
            image=meta,
            is_bfv=from_volume,
            pci_requests=self.pci,
            requested_resources=[],
            request_level_params=objects.RequestLevelParams(),
            instance_uuid="00000000-0000-0000-0000-000000000001",
        )
        spec.generate_request_groups_from_pci_requests()
        for each in _REQUEST_FILTERS:
            each(None, spec)
        self.queries = [utils.resources_from_request_spec(None, spec, None)]
        if self.queries[0].cpu_pinning_requested:
            self.queries.append(utils.resources_from_request_spec(None, spec, None, False))
        _check_query(self.queries[0].to_querystring())
        hardware.get_best_cpu_topology(flavor, meta)
        hardware.get_usb_model(flavor, meta)
        hardware.get_redirected_usb_ports(flavor, meta)

    @property
    def resources(self):
        return self.queries[0].merged_resources()


class _Accepted(Exception):
    pass


def _check_query(query):
    """Raise what Placement's handler would answer with, before it reaches its database."""
    request = webob.Request.blank(f"/allocation_candidates?{query}", accept="application/json")
    request.environ["placement.context"] = SimpleNamespace(can=lambda _: True)
    request.environ[microversion.MICROVERSION_ENVIRON] = version = microversion_parse.Version(1, 36)
    version.min_version = version.max_version = version
    search = mock.patch.object(allocation_candidate.ac_obj.AllocationCandidates, "get_by_requests")
    with search as found, contextlib.suppress(_Accepted):
        found.side_effect = _Accepted
        allocation_candidate.list_allocation_candidates.func(request)


class Compute:
    """A host as the libvirt driver reports it, which fills as servers boot."""

    def __init__(self, host):
        cpus = {cpu for cell in host.cells for cpu in cell.cpus}
        capabilities = SimpleNamespace(host=SimpleNamespace(topology=libvirt_topology(host.cells)))
        driver = SimpleNamespace(
            _host=SimpleNamespace(get_capabilities=lambda: capabilities, get_online_cpus=cpus.copy),
            _has_numa_support=lambda: True,
            _reserved_hugepages=hardware.numa_get_reserved_huge_pages(),
        )
        for name in ("_get_vcpu_available", "_get_pcpu_available"):
            setattr(driver, name, functools.partial(getattr(LibvirtDriver, name), driver))
        self.numa = LibvirtDriver._get_host_numa_topology(driver)
        totals = {
            "VCPU": len(driver._get_vcpu_available()),
            "PCPU": len(driver._get_pcpu_available()),
            "MEMORY_MB": sum(cell.memory_kb for cell in host.cells) // 1024,
            "DISK_GB": DISK_GB,
        }
        ratios = {"VCPU": host.cpu_ratio, "MEMORY_MB": host.ram_ratio}
        self.max_units = {name: total for name, total in totals.items() if total}
        self.capacity = {name: int(n * ratios.get(name, 1)) for name, n in self.max_units.items()}
        self.used = Counter()
        has_threads = any(len(core) > 1 for cell in host.cells for core in cell.cores)
        self.traits = host.traits | ({"HW_CPU_HYPERTHREADING"} if has_threads else set())
        self.vgpus = [VGPUS_A_CARD for _ in host.mdev_cards]
        self.pci = PciDeviceStats(self.numa)
        self.pci.pools = [
            {**IDS, "dev_type": "type-PCI", "numa_node": node, "count": 1, "address": index}
            for index, node in enumerate(host.whole_cards)
        ]
        self.limits = objects.NUMATopologyLimits(
            cpu_allocation_ratio=host.cpu_ratio, ram_allocation_ratio=host.ram_ratio
        )

    def boot(self, request):
        """Return what the API then says of the server's topology, or None if it finds no room."""
        claim = next(filter(None, map(self._candidate, request.queries)), None)
        requests, placed = request.pci.requests, None
        if claim is None or not self.pci.support_requests(requests, {}):
            return None
        if request.topology:
            placed = hardware.numa_fit_instance_to_host(
                self.numa, request.topology.obj_clone(), {}, self.limits, requests, self.pci
            )
            if placed is None:
                return None
            self.numa = hardware.numa_usage_from_instance_numa(self.numa, placed)
        self.pci.apply_requests(requests, {}, placed.cells if placed else None)
        self.used, self.vgpus = claim
        server = SimpleNamespace(numa_topology=placed)
        return ServerTopologyController._get_numa_topology(None, None, server, True)

    def _candidate(self, query):
        """Return the use of the node and its free vGPUs after such a claim, if it is possible."""
        own, vgpus, isolated = Counter(), list(self.vgpus), set()
        groups = sorted(query._rg_by_id.items(), key=lambda g: -g[1].resources.get("VGPU", 0))
        for suffix, group in groups:
            asked = {name: n for name, n in group.resources.items() if name in _OWN_CLASSES}
            own.update(asked)
            on_card = group.resources.get("VGPU", 0)
            if not (asked or on_card or suffix is None):
                continue  # It is for another device.
            traits = self.traits if asked else frozenset()
            required = {trait for trait in group.required_traits if not trait.startswith(_UNSEEN)}
            if (
                required - traits
                or group.forbidden_traits & traits
                or (suffix and asked and on_card)
            ):
                return None
            if on_card:
                isolates = suffix and query.group_policy == "isolate"
                able = [n for n, free in enumerate(vgpus) if free >= on_card]
                able = [n for n in able if not (isolates and n in isolated)]
                if not able:
                    return None
                card = min(able, key=vgpus.__getitem__)
                vgpus[card] -= on_card
                isolated |= {card} if suffix else set()
        for name, amount in own.items():
            if (
                amount > self.max_units.get(name, 0)
                or self.used[name] + amount > self.capacity[name]
            ):
                return None
        return None if query._root_required - self.traits else (self.used + own, vgpus)


_OWN_CLASSES = ("VCPU", "PCPU", "MEMORY_MB", "DISK_GB")
# Memory encryption is a device of its own provider, and only GPUs are counted. The last is the
# image's.
_UNSEEN = ("HW_CPU_X86_AMD_SEV", "HW_CPU_X86_INTEL_TDX", "COMPUTE_SECURITY_STATELESS_FIRMWARE")
