"""Generate flavors and NUMA hosts, valid and invalid. Case N is made from N alone."""

import random
from dataclasses import dataclass, replace

from nova_gpu.model.flavor import Flavor, Size
from tests.fakes.numa import Cell, even_cells, listed

ALIAS, ALIAS_CLASS = "gpu-a", "CUSTOM_PCI_10DE_20B5"
PCI_POLICIES = ("required", "legacy", "preferred", "socket")
HOST_TRAITS = (
    "COMPUTE_SECURITY_TPM_1_2",
    "COMPUTE_SECURITY_TPM_2_0",
    "COMPUTE_SECURITY_TPM_TIS",
    "COMPUTE_SECURITY_TPM_CRB",
    "COMPUTE_SECURITY_TPM_SECRET_SECURITY_USER",
    "COMPUTE_SECURITY_TPM_SECRET_SECURITY_HOST",
    "COMPUTE_SECURITY_UEFI_SECURE_BOOT",
    "COMPUTE_SOCKET_PCI_NUMA_AFFINITY",
    "COMPUTE_ADDRESS_SPACE_PASSTHROUGH",
    "COMPUTE_ADDRESS_SPACE_EMULATED",
    "COMPUTE_EPHEMERAL_ENCRYPTION",
    "COMPUTE_EPHEMERAL_ENCRYPTION_LUKS",
    "COMPUTE_NET_VIRTIO_PACKED",
    "COMPUTE_SOUND_MODEL_VIRTIO",
    "CUSTOM_FAST",
)
_NUMBERS = ("0", "1", "2", "3", "4", "-1", "+2", " 2", "02", "1.0", "1_0", "two", "", "²")
_CPU_LISTS = ("0", "1", "0-1", "^0", "^0-1", " ^1", "1-3,^2", "0,,1", "0-99", "3-1", "-1", "a", "")
_TRUTHS = ("true", "True", "yes", "1", "on", "false", "no", "maybe", "")
_TRAIT_VALUES = ("required", "required", "forbidden", "Required", "")
_PAGES = ("small", "large", "any", "4", "2048", "2MB", "1GB", "1GiB", "1048576", "16MB")
# What an operator may add to a flavor, with and without a slip.
_ODD_SPECS = {
    "hw:cpu_policy": ("shared", "dedicated", "mixed", "Dedicated", ""),
    "hw:cpu_thread_policy": ("prefer", "isolate", "require", "avoid", ""),
    "hw:emulator_threads_policy": ("share", "isolate", "shared", ""),
    "hw:cpu_dedicated_mask": _CPU_LISTS,
    "hw:cpu_realtime": _TRUTHS,
    "hw:cpu_realtime_mask": _CPU_LISTS,
    "hw:numa_nodes": _NUMBERS,
    "hw:numa_cpus.0": _CPU_LISTS,
    "hw:numa_cpus.1": _CPU_LISTS,
    "hw:numa_mem.0": ("512", "1024", "1GB", ""),
    "hw:numa_mem.2": ("512",),
    "hw:mem_page_size": (*_PAGES, "0", "1G", "2mb", "Large", "1.5KB", "1B", "-2MB", "-1KB", ""),
    "hw:locked_memory": _TRUTHS,
    "hw:pci_numa_affinity_policy": (*PCI_POLICIES, "strict", ""),
    "hw:cpu_sockets": _NUMBERS,
    "hw:cpu_threads": _NUMBERS,
    "hw:cpu_max_sockets": _NUMBERS,
    "hw:cpu_max_cores": _NUMBERS,
    "hw:cpu_max_threads": _NUMBERS,
    "hw:mem_encryption": _TRUTHS,
    "hw:mem_encryption_model": ("amd-sev", "amd-sev-es", "amd-sev-snp", "intel-tdx", "sev", ""),
    "hw:tpm_version": ("1.2", "2.0", "2.0", "2", ""),
    "hw:tpm_model": ("tpm-tis", "tpm-crb", "crb", ""),
    "hw:tpm_secret_security": ("user", "host", "deployment", "nobody", ""),
    "os:secure_boot": ("required", "optional", "disabled", "true", ""),
    "hw:maxphysaddr_mode": ("passthrough", "emulate", "host", ""),
    "hw:ephemeral_encryption": _TRUTHS,
    "hw:ephemeral_encryption_format": ("luks", "plain", "aes", ""),
    "hw:virtio_packed_ring": _TRUTHS,
    "hw:sound_model": ("virtio", "ich9", "hda", ""),
    "hw:usb_model": ("qemu-xhci", "none", "ehci", ""),
    "hw:redirected_usb_ports": (*_NUMBERS, "16"),
    "hw:serial_port_count": _NUMBERS,
    "hw:pmem": ("4GB", "4GB, 4GB,small-1", ",", ""),
    "group_policy": ("none", "isolate", "None", ""),
    "pci_passthrough:alias": (
        *(f"{ALIAS}:{count}" for count in _NUMBERS),
        *(ALIAS, f" {ALIAS} :1", f"{ALIAS}:1,", f"{ALIAS}:1,{ALIAS}:1", f"{ALIAS}:1:1", "x:1", ""),
    ),
    **{
        f"resources{suffix}:{name}": _NUMBERS
        for suffix in ("", "1", "_gpu")
        for name in ("VCPU", "PCPU", "VGPU", "DISK_GB", "CUSTOM_NIC")
    },
    "resources:MEMORY_MB": ("0", "512", "1G"),
    "resources:MEM_ENCRYPTION_CONTEXT": _NUMBERS,
    "resources:FPGA": _NUMBERS,
    "resources:vgpu": _NUMBERS,
    "resources:GPU": _NUMBERS,
    "resource:VGPU": _NUMBERS,
    f"resources{'x' * 65}:VGPU": _NUMBERS,
    **{
        f"trait{suffix}:{name}": _TRAIT_VALUES
        for suffix in ("", "1")
        for name in ("HW_CPU_HYPERTHREADING", "CUSTOM_FAST", "COMPUTE_SECURITY_TPM_2_0")
    },
}


@dataclass(frozen=True)
class Host:
    """`options` are nova.conf's, by section and name. The cards are given by their NUMA nodes."""

    cells: list
    options: dict
    whole_cards: list
    mdev_cards: list
    cpu_ratio: float = 4.0
    ram_ratio: float = 1.0
    traits: frozenset = frozenset(HOST_TRAITS)


@dataclass(frozen=True)
class Case:
    """The `neighbours` are flavors without a GPU, of which a server each boots first."""

    flavor: Flavor
    host: Host
    alias_policy: str = None
    pci_in_placement: bool = True
    from_volume: bool = False
    neighbours: tuple = ()


def case(number):
    rng = random.Random(number)
    host = _host(rng)
    return Case(
        flavor=_flavor(rng, host),
        host=host,
        alias_policy=rng.choice([None, None, *PCI_POLICIES]),
        pci_in_placement=rng.random() < 0.7,
        from_volume=rng.random() < 0.2,
        neighbours=tuple(_sound_flavor(rng, host) for _ in range(rng.choice([0, 0, 1, 3]))),
    )


def pinned_case(number):
    """Return a case whose host has only dedicated CPUs, and enough of them for its cards."""
    rng = random.Random(number)
    count, pages = rng.choice([2, 2, 4]), rng.choice([{}, {}, {2048: 900}, {1048576: 56}])
    cells = even_cells(count, rng.choice([10, 12]), rng.choice([1, 2]), 65_000, pages)
    cpus = {cpu for cell in cells for cpu in cell.cpus} - set(cells[0].cores[0])
    cards = sorted(rng.choices(range(rng.choice([1, count, count])), k=rng.choice([1, 2, 4, 8])))
    host = Host(cells, {("compute", "cpu_dedicated_set"): listed(cpus)}, cards, [])
    return Case(None, host, rng.choice([None, None, "required", "preferred"]))


def _host(rng):
    count = rng.choice([1, 2, 2, 2, 3, 4])
    cores, threads = rng.choice([3, 4, 5, 6]), rng.choice([1, 2, 2])
    nodes_a_socket, has_pages = rng.choice([1, 1, 2]), rng.random() < 0.5
    cells = [
        replace(
            cell,
            socket=number // nodes_a_socket,
            memory_kb=rng.choice([8, 12, 16]) * 2**20 - rng.choice([0, 4, 70_004]),
            huge_pages={
                2048: rng.choice([0, 512, 1500]) * has_pages,
                1048576: rng.choice([0, 2, 4]) * has_pages,
            },
        )
        for number, cell in enumerate(even_cells(count, cores, threads, 0))
    ]
    options = _cpu_sets(rng, cells)
    if rng.random() < 0.2:
        size, pages = rng.choice([("4", 300_001), ("2048", 100), ("1GB", 1)])
        options["DEFAULT", "reserved_huge_pages"] = [f"node:0,size:{size},count:{pages}"]
    card_nodes = [None] if rng.random() < 0.1 else range(rng.choice([1, count, count]))
    if rng.random() < 0.1:
        cells.append(Cell(0, [], 4 * 2**20))
    return Host(
        cells,
        options,
        whole_cards=sorted(rng.choices(card_nodes, k=rng.choice([1, 4, 6, 8])), key=str),
        mdev_cards=rng.choices(card_nodes, k=2),
        cpu_ratio=rng.choice([1.0, 1.5, 4.0]),
        ram_ratio=rng.choice([1.0, 1.0, 1.5]),
        traits=frozenset(trait for trait in HOST_TRAITS if rng.random() < 0.9),
    )


def _cpu_sets(rng, cells):
    cores = [core for cell in cells for core in cell.cores]
    everything = {cpu for core in cores for cpu in core}
    some = {cpu for core in rng.sample(cores, len(cores) // 2) for cpu in core}
    most = everything - rng.choice([set(), {0}, set(cores[0])])
    dedicated, shared = ("compute", "cpu_dedicated_set"), ("compute", "cpu_shared_set")
    return rng.choice(
        [
            {},
            {shared: listed(most)},
            {("DEFAULT", "vcpu_pin_set"): listed(most)},
            {dedicated: listed(most)},
            {dedicated: f"0-{max(everything)},^0"},
            {dedicated: listed(some), shared: listed(everything - some)},
            {dedicated: listed(some), shared: listed(everything - some)},
            {dedicated: listed(everything - {1}), shared: "1"},
        ]
    )


def _flavor(rng, host):
    flavor = _sound_flavor(rng, host)
    specs = {**flavor.extra_specs, **_gpus(rng)}
    if rng.random() < 0.3:
        specs["hw:pci_numa_affinity_policy"] = rng.choice(PCI_POLICIES)
    for key in rng.sample(sorted(_ODD_SPECS), rng.choice([0, 0, 0, 1, 1, 2, 4])):
        # Many specs count only beside their own kind.
        kin = [other for other in sorted(_ODD_SPECS) if other[:9] == key[:9]]
        for each in [key, *rng.sample(kin, min(len(kin), rng.choice([0, 0, 2])))]:
            specs[each] = rng.choice(_ODD_SPECS[each])
    return replace(
        flavor,
        size=replace(flavor.size, disk_gb=rng.choice([0, 1, 40])),
        extra_specs=specs,
        ephemeral_gb=rng.choice([0, 0, 10]),
        swap_mb=rng.choice([0, 0, 1, 1024, 1025]),
    )


def _gpus(rng):
    if rng.random() < 0.65:
        return {"pci_passthrough:alias": f"{ALIAS}:{rng.choice([1, 1, 1, 2, 2, 4])}"}
    if rng.random() < 0.7:
        return {rng.choice(["resources:VGPU", "resources1:VGPU", "resources_a-b:VGPU"]): "1"}
    policy = rng.choice([{}, {"group_policy": "none"}, {"group_policy": "isolate"}])
    return {"resources1:VGPU": "1", "resources2:VGPU": rng.choice("110"), **policy}


def _policies(host):
    """Return the CPU policies for which the host has CPUs."""
    sets = {name for _, name in host.options}
    if "cpu_dedicated_set" not in sets:
        return [""] if "cpu_shared_set" in sets else ["dedicated", ""]
    return ["dedicated", "class", *(["mixed", "realtime", ""] if "cpu_shared_set" in sets else [])]


def _sound_flavor(rng, host):
    """Return a flavor without GPUs that Nova nearly always accepts, and the host often fits."""
    suits = rng.random() < 0.85
    count = min(rng.choice([1, 1, 1, 2, 2, 3]), len(host.cells) if suits else 3)
    vcpus, ram_mb = count * rng.choice([1, 2, 2, 3, 4]), count * rng.choice([513, 1024, 2048, 4096])
    specs = {"hw:numa_nodes": str(count)} if count > 1 or rng.random() < 0.3 else {}
    policy = rng.choice(
        _policies(host) if suits else ["dedicated", "mixed", "realtime", "class", ""]
    )
    isolates = bool(policy) and rng.random() < 0.3
    if isolates:
        specs["hw:emulator_threads_policy"] = "isolate"
    if policy and rng.random() < 0.3:
        specs["hw:cpu_thread_policy"] = rng.choice(["prefer", "isolate", "require"])
    specs |= {
        "": {},
        "dedicated": {"hw:cpu_policy": "dedicated"},
        "mixed": {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": rng.choice(["0", "^0", "^1"])},
        "realtime": {
            "hw:cpu_policy": "mixed",
            "hw:cpu_realtime": "1",
            "hw:cpu_realtime_mask": "^0",
        },
        "class": {"resources:PCPU": str(vcpus + isolates)},
    }[policy]
    if rng.random() < (0.5 if any(host.cells[0].huge_pages.values()) else 0.1):
        specs["hw:mem_page_size"] = rng.choice(_PAGES)
    if count == 2 and rng.random() < 0.3:
        specs |= {"hw:numa_cpus.0": "0", "hw:numa_cpus.1": f"1-{vcpus - 1}"}
        specs |= {"hw:numa_mem.0": "1024", "hw:numa_mem.1": str(ram_mb - 1024)}
    return Flavor("f", Size(vcpus, ram_mb, 0), specs)
