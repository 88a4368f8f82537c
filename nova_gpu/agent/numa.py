"""Read this host's NUMA nodes, as nova-compute would offer them with its settings."""

from __future__ import annotations

import mmap
import re
from collections import Counter
from pathlib import Path
from typing import AbstractSet, Mapping

from oslo_config import cfg, types
from oslo_utils import strutils

from nova_gpu.errors import ConfigError
from nova_gpu.layout.conf_files import Conf
from nova_gpu.model.files import text_or_empty
from nova_gpu.model.numa import NumaNode, parse_cpu_set

_SMALL_PAGE_KB = mmap.PAGESIZE // 1024
_RESERVED_PAGES = cfg.MultiStrOpt("reserved_huge_pages", default=[])


def read_nodes(sysfs_root: Path, conf: Conf) -> tuple[NumaNode, ...]:
    """Return no nodes if the kernel shows none, or if Nova would not start with these settings."""
    system = sysfs_root / "devices/system"
    try:
        online = {
            int(path.name[4:]): parse_cpu_set(text_or_empty(path / "cpulist"))
            for path in system.glob("node/node[0-9]*")
        }
        shared, dedicated = _cpu_sets(conf, frozenset().union(*online.values()))
        reserved = _reserved_pages(conf)
        return tuple(
            _node(system, node_id, cpus, shared, dedicated, reserved.get(node_id, {}))
            for node_id, cpus in sorted(online.items())
        )
    except (ConfigError, KeyError, ValueError):
        return ()


def _cpu_sets(conf: Conf, online: frozenset[int]) -> tuple[frozenset[int], frozenset[int]]:
    """Return the shared CPUs and the dedicated ones. Without either set, every CPU is both."""
    old, shared, dedicated = (
        parse_cpu_set(conf.get(section, cfg.StrOpt(name)) or "")
        for section, name in (
            ("DEFAULT", "vcpu_pin_set"),
            ("compute", "cpu_shared_set"),
            ("compute", "cpu_dedicated_set"),
        )
    )
    if old:
        return old, dedicated or old
    return (shared, dedicated) if shared or dedicated else (online, online)


def _reserved_pages(conf: Conf) -> dict[int, dict[int, int]]:
    """Return, by node and by size in KiB, how many pages the host keeps."""
    reserved: dict[int, dict[int, int]] = {}
    for entry in map(types.Dict(), conf.get("DEFAULT", _RESERVED_PAGES)):
        size = entry["size"]
        size_kb = int(size) if size.isdigit() else int(strutils.string_to_bytes(size)) // 1024
        reserved.setdefault(int(entry["node"]), {})[size_kb] = int(entry["count"])
    return reserved


def _node(
    system: Path,
    node_id: int,
    online: frozenset[int],
    shared: AbstractSet[int],
    dedicated: AbstractSet[int],
    reserved: Mapping[int, int],
) -> NumaNode:
    folder = system / f"node/node{node_id}"
    # With cpu_power_management, Nova offers dedicated CPUs that it has taken offline.
    cpus = online.union(int(path.name[3:]) for path in folder.glob("cpu[0-9]*"))
    cores, threads = _cores(system, online, cpus & shared, cpus & dedicated)
    sockets = {int(_topology(system, cpu, "physical_package_id") or 0) for cpu in online}
    total = re.search(r"MemTotal:\s*(\d+)", text_or_empty(folder / "meminfo"))
    if total is None:
        raise ValueError(f"{folder} does not give its memory")
    pages = {
        int(path.name[len("hugepages-") : -len("kB")]): int(text_or_empty(path / "nr_hugepages"))
        for path in folder.glob("hugepages/hugepages-*kB")
    }
    small_kb = int(total[1]) - sum(size * count for size, count in pages.items())
    pages[_SMALL_PAGE_KB] = small_kb // _SMALL_PAGE_KB
    pages_mb = {size: size * count // 1024 for size, count in pages.items()}
    kept_mb = {
        size: pages_mb[size] - size * (count - reserved.get(size, 0)) // 1024
        for size, count in pages.items()
    }
    return NumaNode(
        id=node_id,
        memory_mb=int(total[1]) // 1024,
        shared_cpus=len(cpus & shared),
        cores=cores,
        threads=threads,
        pins_shared=bool(cores) and cpus & shared == cpus & dedicated,
        socket=max(sockets.pop(), 0) if len(sockets) == 1 else None,
        pages_mb={size: mb for size, mb in pages_mb.items() if mb > 0},
        reserved_mb={size: mb for size, mb in kept_mb.items() if mb > 0},
    )


def _cores(
    system: Path, online: frozenset[int], shared: frozenset[int], dedicated: frozenset[int]
) -> tuple[tuple[int, ...], int]:
    """Return the dedicated CPUs in each core, and the most CPUs that Nova offers of one core."""
    siblings = {cpu: _topology(system, cpu, "thread_siblings_list") or cpu for cpu in online}
    offered = Counter(siblings[cpu] for cpu in (shared | dedicated) & online)
    threads = max(offered.values(), default=1)
    if dedicated <= online:
        return tuple(sorted(Counter(map(siblings.get, dedicated)).values())), threads
    # The kernel hides the core of a CPU that is offline, so the cores are taken to be whole.
    threads = max(threads, 2 if text_or_empty(system / "cpu/smt/active").strip() == "1" else 1)
    whole, rest = divmod(len(dedicated), threads)
    return (rest,) * bool(rest) + (threads,) * whole, threads


def _topology(system: Path, cpu: int, name: str) -> str:
    return text_or_empty(system / f"cpu/cpu{cpu}/topology/{name}").strip()
