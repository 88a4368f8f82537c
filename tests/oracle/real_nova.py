"""Start as much of the installed Nova as reads the GPU settings, and say what it makes of them.

Nova's own option parser, device specs, aliases, libvirt driver, PCI tracker, provider tree and host
manager run. libvirt's node devices are simulated, and there is no database and no Placement; names
are checked against Placement's pattern.
"""

import collections
import contextlib
import dataclasses
import importlib
import logging
import re
import uuid
from types import SimpleNamespace
from unittest import mock

import nova.conf
from nova import objects
from nova.compute import provider_tree
from nova.pci import devspec, manager, request, stats, utils, whitelist
from nova.scheduler import host_manager
from nova.virt.libvirt import driver, host
from oslo_config import cfg

from nova_gpu.layout.novaconf import installed_release
from tests.oracle.hosts import Connection

objects.register_all()

RELEASE = installed_release()
NODE = "gpu-07"
_READERS = [devspec, manager, request, stats, driver, host_manager, objects.request_spec]
if RELEASE >= 26:
    translator = importlib.import_module("nova.compute.pci_placement_translator")
    _READERS.append(translator)
_FROM_THE_DATABASE = ("refresh_cells_caches", "_init_aggregates", "_init_instance_info")
_SPECS = "device_spec" if RELEASE >= 26 else "passthrough_whitelist"
_PLACEMENTS_NAME = re.compile("(?!CUSTOM_$)[A-Z0-9_]{1,255}")


@dataclasses.dataclass
class Outcome:
    """`failure` is what stops a service. The rest is by address, or for `reached` by alias.

    An alias is `bootable` if the scheduler's PCI filter passes a request for it.
    """

    failure: object = None
    devices: dict = dataclasses.field(default_factory=dict)
    unused_specs: int = 0
    refuses_its_pools: bool = False
    pci_providers: dict = dataclasses.field(default_factory=dict)
    mdev_providers: dict = dataclasses.field(default_factory=dict)
    mdev_types: dict = dataclasses.field(default_factory=dict)
    reached: dict = dataclasses.field(default_factory=dict)
    bootable: set = dataclasses.field(default_factory=set)
    filters: list = dataclasses.field(default_factory=list)
    conf: object = None


def parse(paths):
    conf = cfg.ConfigOpts()
    for module in (nova.conf.devices, nova.conf.pci, nova.conf.scheduler):
        module.register_opts(conf)
    arguments = [f"--config-file={path}" for path in paths]
    conf(arguments, default_config_files=[], default_config_dirs=[], use_env=False)
    return conf


def value(conf, group, name):
    """Return an option that this release may lack."""
    return dict(conf[group]).get(name)


def start(paths, functions):
    found = Outcome()
    with contextlib.ExitStack() as patches:
        try:
            found.conf = parse(paths)
        except (cfg.Error, UnicodeError) as error:
            return Outcome(error)
        pfs = {each.address for each in functions if each.total_vfs}
        for target, name, stand_in in (
            *((module, "CONF", found.conf) for module in _READERS if hasattr(module, "CONF")),
            (driver, "libvirt", mock.MagicMock()),
            (utils, "is_physical_function", lambda *parts: "{}:{}:{}.{}".format(*parts) in pfs),
            (objects.PciDeviceList, "get_by_compute_node", lambda *_: objects.PciDeviceList()),
            *((host_manager.HostManager, name, lambda _: None) for name in _FROM_THE_DATABASE),
        ):
            patches.enter_context(mock.patch.object(target, name, stand_in))
        logging.disable(logging.WARNING)
        patches.callback(logging.disable, logging.NOTSET)
        virt = _driver(functions)
        devices = virt._get_pci_passthrough_devices()
        try:
            aliases, tracker, tree = _start_services(found, virt, devices)
        except Exception as error:
            return Outcome(error, conf=found.conf)
        _describe(found, virt, tracker, tree)
        for name in aliases:
            _request(found, name, tracker, tree)
        _forget_aliases()
    return found


def _driver(functions):
    virt = driver.LibvirtDriver.__new__(driver.LibvirtDriver)
    virt._host, connection = host.Host.__new__(host.Host), Connection(functions)
    virt._host.get_connection = lambda: connection
    virt._host._wrap_libvirt_proxy = lambda each: each
    virt._host.has_min_version = lambda *_, **__: True
    virt.pgpu_type_mapping, virt.mdev_type_max_mapping = collections.defaultdict(str), {}
    virt.mdev_class_mapping = collections.defaultdict(lambda: "VGPU")
    virt.mdev_classes, virt.virtual_mdevs, virt.pgpu_type_default = set(), set(), None
    virt._list_devices_supported = True
    return virt


def _read_aliases():
    return getattr(request, "get_alias_from_config", None) or request._get_alias_from_config


def _forget_aliases():
    getattr(_read_aliases(), "cache_clear", lambda: None)()


def _start_services(found, virt, devices):
    conf = found.conf
    virt.supported_vgpu_types = virt._get_supported_vgpu_types()
    whitelist.Whitelist(conf.pci[_SPECS])
    _forget_aliases()
    try:
        aliases = _read_aliases()()
    finally:
        _forget_aliases()
    nova.conf.devices.register_dynamic_opts(conf)
    # oslo.service does this as it starts, and so reads every option.
    conf.log_opt_values(logging.getLogger(__name__), logging.DEBUG)

    node = SimpleNamespace(id=1, numa_topology=None)
    tracker = manager.PciDevTracker(None, node if RELEASE >= 23 else 1)
    tracker.update_devices_from_hypervisor_resources(devices)
    tracker.stats.to_device_pools_obj()
    tree = provider_tree.ProviderTree()
    tree.new_root(NODE, str(uuid.uuid4()))
    virt._update_provider_tree_for_vgpu(tree, NODE)
    if RELEASE >= 26:
        translator.update_provider_tree_for_pci(tree, NODE, tracker, {}, [])
    for provider in map(tree.data, tree.get_provider_uuids()):
        for name in (*provider.inventory, *provider.traits):
            if not _PLACEMENTS_NAME.fullmatch(name):
                raise ValueError(f"Placement refuses {name}")

    scheduler = host_manager.HostManager()
    found.filters = [type(each).__name__ for each in scheduler.enabled_filters]
    for weigher in scheduler.weighers:
        assert hasattr(weigher, "weigh_objects")
    return aliases, tracker, tree


def _describe(found, virt, tracker, tree):
    specs = {device.address: tracker.dev_filter.get_devspec(device) for device in tracker.pci_devs}
    found.devices = {address: spec.get_tags() for address, spec in specs.items()}
    found.unused_specs = len(tracker.dev_filter.specs) - len(set(map(id, specs.values())))
    check = getattr(tracker.stats, "_assert_one_pool_per_rp_uuid", None)
    if check and value(found.conf, "filter_scheduler", "pci_in_placement"):
        found.refuses_its_pools = not check(tracker.stats.pools)
    for provider in map(tree.data, tree.get_provider_uuids()):
        name = provider.name[len(NODE) + 1 :]
        for resource_class, inventory in provider.inventory.items():
            if name.startswith("pci_"):
                address = "{}:{}:{}.{}".format(*name.split("_")[1:])
                found.mdev_providers[address] = resource_class, inventory["total"]
                found.mdev_types[address] = virt._get_vgpu_type_per_pgpu(name)
            else:
                traits = set(provider.traits) | {"OWNER_NOVA"}
                found.pci_providers[name.lower()] = resource_class, inventory["total"], traits


def _request(found, name, tracker, tree):
    """Ask for one device of an alias, as nova-api and the scheduler do."""
    found.reached[name] = set()
    (wanted,) = request._translate_alias_to_requests(f"{name}:1")
    choices = [[]]
    if value(found.conf, "filter_scheduler", "pci_in_placement"):
        spec = objects.RequestSpec(pci_requests=objects.InstancePCIRequests(requests=[wanted]))
        spec.requested_resources = []
        with contextlib.suppress(ValueError):
            spec.generate_request_groups_from_pci_requests()
        choices = [
            [provider.uuid]
            for group in spec.requested_resources
            for provider in map(tree.data, tree.get_provider_uuids())
            if group.resources.keys() <= provider.inventory.keys()
            and group.required_traits <= provider.traits
        ]
    for providers in choices:
        more = [providers] if RELEASE >= 27 else []
        if RELEASE >= 23:
            pools = tracker.stats._filter_pools(tracker.stats.pools, wanted, None, *more)
        else:
            pools = tracker.stats._filter_pools_for_spec(tracker.stats.pools, wanted.spec)
            pools = tracker.stats._filter_non_requested_pfs(pools, wanted)
        found.reached[name].update(each.address for pool in pools or () for each in pool["devices"])
        mapping = [{f"{wanted.request_id}-0": providers} if providers else None] if more else []
        if pools and tracker.stats.support_requests([wanted], *mapping):
            found.bootable.add(name)
