"""A host's NUMA nodes as Nova offers them, and what its servers take of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping

MAX_CPUS = 16384


@dataclass(frozen=True)
class NumaNode:
    """One NUMA node of a host.

    `cores` has the number of dedicated CPUs in each core that has any, and `threads` the most CPUs
    that Nova offers of one core. A node that `pins_shared` CPUs offers the same ones as both kinds.
    `pages_mb` is the memory in pages of each size in KiB, of which `reserved_mb` is the host's.
    """

    id: int
    memory_mb: int = 0
    shared_cpus: int = 0
    cores: tuple[int, ...] = ()
    threads: int = 1
    pins_shared: bool = False
    socket: int | None = None
    pages_mb: Mapping[int, int] = field(default_factory=dict)
    reserved_mb: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class GuestCell:
    """One NUMA node of a guest. `emulator_cpus` are pinned beside its own.

    `page_size` is in KiB, or is `small`, `large` or `any`.
    """

    memory_mb: int
    shared_cpus: int = 0
    pinned_cpus: int = 0
    emulator_cpus: int = 0
    cpu_policy: str = "shared"
    thread_policy: str = "prefer"
    page_size: int | str | None = None


@dataclass(frozen=True)
class NumaLoad:
    """The cells of a host's servers, each after the ID of its node, and the host's overcommit."""

    cells: tuple[tuple[int, GuestCell], ...] = ()
    cpu_ratio: float | None = None
    ram_ratio: float | None = None


def parse_cpu_set(text: str) -> frozenset[int]:
    """Return the CPUs of a list such as `0-7,^3`. Raise ValueError if Nova would not read it.

    A range ends at `MAX_CPUS`, which is beyond any host or guest.
    """
    named: set[int] = set()
    excluded: set[int] = set()
    for rule in filter(None, map(str.strip, text.split(","))):
        cpus = excluded if rule.startswith("^") else named
        ends = [int(end) for end in rule[cpus is excluded :].split("-", 1)]
        if ends[0] > ends[-1]:
            raise ValueError(f"the range {rule} runs backwards")
        cpus.update(range(min(ends[0], MAX_CPUS), min(ends[-1], MAX_CPUS) + 1))
    return frozenset(named - excluded)
