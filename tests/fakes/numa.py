"""A machine's NUMA nodes, shown as the kernel's files and as libvirt's capabilities."""

from dataclasses import dataclass, field

from nova_gpu.demo.sysfs import write


@dataclass(frozen=True)
class Cell:
    """`cores` has the CPUs of each core, and `huge_pages` the count of each size in KiB."""

    socket: int
    cores: list
    memory_kb: int
    huge_pages: dict = field(default_factory=dict)

    @property
    def cpus(self):
        return [cpu for core in self.cores for cpu in core]


def even_cells(count, cores, threads, memory_mb, huge_pages=None):
    """One to a socket, and numbered as Linux does: the first threads of all cores come first."""
    total = count * cores
    return [
        Cell(
            node,
            [[node * cores + core + total * t for t in range(threads)] for core in range(cores)],
            memory_mb * 1024,
            huge_pages or {},
        )
        for node in range(count)
    ]


def listed(cpus):
    return ",".join(map(str, sorted(cpus)))


def write_sysfs(root, cells):
    for number, cell in enumerate(cells):
        node = root / f"devices/system/node/node{number}"
        meminfo = f"Node {number} MemTotal:       {cell.memory_kb} kB"
        write(node, cpulist=listed(cell.cpus), meminfo=meminfo)
        for size, count in cell.huge_pages.items():
            write(node / f"hugepages/hugepages-{size}kB", nr_hugepages=count)
        for core in cell.cores:
            for cpu in core:
                folder = root / f"devices/system/cpu/cpu{cpu}/topology"
                write(folder, physical_package_id=cell.socket, thread_siblings_list=listed(core))


def libvirt_topology(cells):
    from nova.tests.fixtures.libvirt import create_mempages
    from nova.virt.libvirt import config

    topology = config.LibvirtConfigCapsNUMATopology()
    for number, cell in enumerate(cells):
        shown = config.LibvirtConfigCapsNUMACell()
        shown.id, shown.memory = number, cell.memory_kb
        small_kb = cell.memory_kb - sum(size * n for size, n in cell.huge_pages.items())
        shown.mempages = create_mempages([(4, small_kb // 4), *cell.huge_pages.items()])
        for core in cell.cores:
            for cpu_id in core:
                cpu = config.LibvirtConfigCapsNUMACPU()
                cpu.id, cpu.socket_id, cpu.siblings = cpu_id, cell.socket, set(core)
                shown.cpus.append(cpu)
        topology.cells.append(shown)
    return topology
