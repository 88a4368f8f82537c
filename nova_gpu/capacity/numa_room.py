"""What is left of one NUMA node, and whether a guest's cell fits in it."""

from __future__ import annotations

from collections import Counter

from nova_gpu.model.numa import GuestCell, NumaLoad, NumaNode


class NodeRoom:
    """A node with the cells that `load` puts on it. `cores` has each core's free dedicated CPUs."""

    def __init__(self, node: NumaNode, load: NumaLoad) -> None:
        self.node = node
        self.cores = list(node.cores)
        self.shared_used = 0
        self.used_mb: Counter[int] = Counter()
        self._load = load
        self._small_kb = min(node.pages_mb, default=0)
        for node_id, cell in load.cells:
            if node_id == node.id:
                self.take(cell)

    @property
    def free_mb(self) -> int:
        return self.node.memory_mb - sum(self.used_mb.values())

    def page_kb_for(self, cell: GuestCell) -> int | None:
        """Return the largest size of page that the cell accepts and has room in."""
        sizes = sorted(self.node.pages_mb, reverse=True)
        by_word: dict[object, list[int]] = {"small": sizes[-1:], "large": sizes[:-1], "any": sizes}
        accepted = by_word.get(cell.page_size, [size for size in sizes if size == cell.page_size])
        return next((size for size in accepted if self._has_pages(size, cell)), None)

    def lacks(self, cell: GuestCell) -> str | None:
        """Return what the cell needs and the node cannot give."""
        node, pins = self.node, cell.cpu_policy != "shared"
        if cell.page_size:
            if self.page_kb_for(cell) is None:
                size = f"{cell.page_size}{' KiB' if isinstance(cell.page_size, int) else ''}"
                return f"{cell.memory_mb} MiB in pages of size {size}"
        elif not self._has_small_pages(cell, pins):
            return f"{cell.memory_mb} MiB in small pages"
        if pins and not self._can_pin(cell):
            policy = "" if cell.thread_policy == "prefer" else f" ({cell.thread_policy} threads)"
            return f"{cell.pinned_cpus + cell.emulator_cpus} pinned CPUs{policy}"
        if cell.cpu_policy == "dedicated":
            return None
        cpu_ratio, ram_ratio = self._load.cpu_ratio, self._load.ram_ratio
        if cell.shared_cpus > node.shared_cpus or (
            cpu_ratio and self.shared_used + cell.shared_cpus > node.shared_cpus * cpu_ratio
        ):
            return f"{cell.shared_cpus} shared CPUs"
        if ram_ratio and sum(self.used_mb.values()) + cell.memory_mb > node.memory_mb * ram_ratio:
            return f"{cell.memory_mb} MiB"
        return None

    def take(self, cell: GuestCell) -> None:
        page_kb = cell.page_size if isinstance(cell.page_size, int) else self.page_kb_for(cell)
        self.used_mb[page_kb or self._small_kb] += cell.memory_mb
        self.shared_used += cell.shared_cpus
        whole = cell.thread_policy == "isolate"
        threads = 1 if whole else self._threads_for(cell.pinned_cpus)
        least = self.node.threads if whole else threads
        left = self._pin(cell.pinned_cpus, threads, least, whole)
        self._pin(left + cell.emulator_cpus, 1 if whole else self.node.threads, 1, whole)

    def _has_small_pages(self, cell: GuestCell, pins: bool) -> bool:
        """Return whether a cell with no page size fits. One that floats may overcommit them."""
        if pins:
            return self._has_pages(self._small_kb, cell)
        return cell.memory_mb <= self.node.pages_mb.get(self._small_kb, 0)

    def _has_pages(self, size_kb: int, cell: GuestCell) -> bool:
        offered_mb = self.node.pages_mb.get(size_kb, 0) - self.node.reserved_mb.get(size_kb, 0)
        is_whole = size_kb > 0 and cell.memory_mb * 1024 % size_kb == 0
        return is_whole and cell.memory_mb <= offered_mb - self.used_mb[size_kb]

    def _can_pin(self, cell: GuestCell) -> bool:
        node, count = self.node, cell.pinned_cpus
        if count + cell.emulator_cpus > sum(self.cores):
            return False
        # Nova finds an emulator's CPU, or whole cores, only beside a CPU of the guest's.
        if not count and (cell.emulator_cpus or cell.thread_policy == "isolate"):
            return False
        if cell.thread_policy == "require":
            return self._threads_for(count) > 1
        if cell.thread_policy == "isolate":
            is_allowed = node.threads == 1 or node.pins_shared
            has_cores = count + cell.emulator_cpus <= sum(map(bool, self.cores))
            return is_allowed and has_cores and count <= self.cores.count(node.threads)
        return True

    def _threads_for(self, count: int) -> int:
        """Return the most CPUs of each core with which `count` can be pinned."""
        for threads in range(max(self.cores, default=1), 1, -1):
            if threads * sum(free >= threads for free in self.cores) >= count:
                return threads
        return 1

    def _pin(self, count: int, threads: int, least: int, whole: bool) -> int:
        """Pin `threads` CPUs of each core that has `least` free. Return how many find none."""
        for index in sorted(range(len(self.cores)), key=self.cores.__getitem__):
            if count and self.cores[index] >= least:
                pinned = min(count, threads, self.cores[index])
                self.cores[index] = 0 if whole else self.cores[index] - pinned
                count -= pinned
        return count
