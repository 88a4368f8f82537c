"""The NUMA cells that Nova gives a guest of a flavor, with an image that sets no property."""

from __future__ import annotations

import contextlib
import itertools
import re
from typing import Callable, Mapping, TypeVar

from oslo_utils import strutils

from nova_gpu.capacity.spec_values import choice, is_true, parsed
from nova_gpu.errors import ExtraSpecError
from nova_gpu.model.flavor import Flavor
from nova_gpu.model.numa import MAX_CPUS, GuestCell, parse_cpu_set

_T = TypeVar("_T")
_MAX_LISTED_CELLS = 128
_CPU_LIST = "a list of CPUs such as 0-3,^2"
# By the numbers under which Nova keeps them.
_PAGE_WORDS = {-1: "small", -2: "large", -3: "any"}
_THREAD_POLICY_OF_TRAIT = {"required": "require", "forbidden": "isolate"}


def cells_of(flavor: Flavor) -> tuple[GuestCell, ...]:
    """Return no cells for a guest that floats. Raise ExtraSpecError where Nova refuses it."""
    specs = flavor.extra_specs
    policy, threads = _cpu_policy(flavor), _thread_policy(specs)
    pinned = pinned_cpus(flavor, policy)
    emulator = emulator_cpus(specs)
    if policy == "shared" and (threads or emulator):
        asked = "a CPU thread policy" if threads else "hw:emulator_threads_policy=isolate"
        raise ExtraSpecError(f"{asked} needs hw:cpu_policy=dedicated or mixed")
    count = parsed(specs, "hw:numa_nodes", _cell_count, "a whole number from 1, such as 2")
    page_size = _page_size(specs)
    if not (count or page_size or pmem_labels(specs) or policy != "shared"):
        return ()
    if specs.get("hw:cpu_thread_policy") == "":
        raise ExtraSpecError("hw:cpu_thread_policy is empty; unset it")
    return tuple(
        GuestCell(
            memory_mb=memory_mb,
            shared_cpus=len(cpus - pinned),
            pinned_cpus=len(cpus & pinned),
            emulator_cpus=0 if index else emulator,
            cpu_policy=policy,
            thread_policy=threads or "prefer",
            page_size=page_size if isinstance(page_size, str) else int(page_size or 0) or None,
        )
        for index, (cpus, memory_mb) in enumerate(_parts(flavor, count or 1))
    )


def pinned_cpus(flavor: Flavor, policy: str) -> frozenset[int]:
    """Return the guest's CPUs that this CPU policy pins."""
    realtime, masked = _realtime_cpus(flavor), _mask(flavor, "hw:cpu_dedicated_mask")
    if masked is not None and (policy != "mixed" or masked == _all_cpus(flavor)):
        raise ExtraSpecError("hw:cpu_dedicated_mask needs hw:cpu_policy=mixed and a CPU left over")
    if policy == "shared" and realtime:
        raise ExtraSpecError("hw:cpu_realtime needs hw:cpu_policy=dedicated or mixed")
    if policy == "mixed" and bool(realtime) == bool(masked):
        raise ExtraSpecError(
            "hw:cpu_policy=mixed needs either hw:cpu_dedicated_mask or hw:cpu_realtime"
        )
    return _all_cpus(flavor) if policy == "dedicated" else masked or realtime


def emulator_cpus(specs: Mapping[str, str]) -> int:
    return int(choice(specs, "hw:emulator_threads_policy") == "isolate")


def pmem_labels(specs: Mapping[str, str]) -> list[str]:
    return list(filter(None, map(str.strip, specs.get("hw:pmem", "").split(","))))


def _all_cpus(flavor: Flavor) -> frozenset[int]:
    if flavor.size.vcpus > MAX_CPUS:
        raise ExtraSpecError(f"no guest can have over {MAX_CPUS} vCPUs")
    return frozenset(range(flavor.size.vcpus))


def _cpu_policy(flavor: Flavor) -> str:
    specs = flavor.extra_specs
    policy = choice(specs, "hw:cpu_policy")
    shared, pinned = _asked_by_class(specs, "VCPU"), _asked_by_class(specs, "PCPU")
    if sum(map(bool, (policy, shared, pinned))) > 1:
        raise ExtraSpecError(
            "only one of hw:cpu_policy, resources:VCPU and resources:PCPU may be set"
        )
    needed = flavor.size.vcpus + emulator_cpus(specs)
    if pinned and pinned != needed:
        raise ExtraSpecError(f"resources:PCPU is {pinned}, and the guest pins {needed} CPUs")
    return "dedicated" if pinned else policy or "shared"


def _asked_by_class(specs: Mapping[str, str], name: str) -> int:
    """Return the sum of the groups with a number. Nova overlooks those with a name here."""
    total = 0
    for key, value in specs.items():
        if re.match(f"resources([1-9][0-9]*)?:{name}", key):
            with contextlib.suppress(ValueError):
                total += int(value)
    return total


def _thread_policy(specs: Mapping[str, str]) -> str | None:
    policy = choice(specs, "hw:cpu_thread_policy")
    traits = (
        v for k, v in specs.items() if re.match("trait([1-9][0-9]*)?:HW_CPU_HYPERTHREADING", k)
    )
    trait = next(traits, "")
    if policy and trait:
        raise ExtraSpecError(
            "only one of hw:cpu_thread_policy and trait:HW_CPU_HYPERTHREADING may be set"
        )
    return policy or _THREAD_POLICY_OF_TRAIT.get(trait)


def _realtime_cpus(flavor: Flavor) -> frozenset[int]:
    specs = flavor.extra_specs
    if not is_true(specs, "hw:cpu_realtime"):
        return frozenset()
    cpus = _mask(flavor, "hw:cpu_realtime_mask") or _all_cpus(flavor)
    if cpus == _all_cpus(flavor) and not choice(specs, "hw:emulator_threads_policy"):
        raise ExtraSpecError(
            "hw:cpu_realtime needs hw:emulator_threads_policy, or a hw:cpu_realtime_mask that "
            "leaves a CPU over"
        )
    return cpus


def _mask(flavor: Flavor, key: str) -> frozenset[int] | None:
    text, last = flavor.extra_specs.get(key), flavor.size.vcpus - 1
    if not text:
        return None
    start = f"0-{last}," if text.strip().startswith("^") else ""
    cpus = parsed(flavor.extra_specs, key, lambda mask: parse_cpu_set(start + mask), _CPU_LIST)
    if not cpus or max(cpus) > last:
        raise ExtraSpecError(f"{key}={text!r} must name some of the guest's CPUs, 0 to {last}")
    return cpus


def _cell_count(text: str) -> int | None:
    if text and (str(int(text)) != text or int(text) < 1):
        raise ValueError(text)
    return int(text) if text else None


def _page_size(specs: Mapping[str, str]) -> float | str | None:
    def size(text: str) -> float | str:
        if text in _PAGE_WORDS.values():
            return text
        if text.isdigit():
            return int(text)
        size_kb = float(strutils.string_to_bytes(text, return_int=True) / 1024)
        return _PAGE_WORDS.get(int(size_kb), size_kb)

    if specs.get("hw:mem_page_size"):
        return parsed(specs, "hw:mem_page_size", size, "small, large, any or a size such as 1GB")
    if is_true(specs, "hw:locked_memory"):
        raise ExtraSpecError("hw:locked_memory needs hw:mem_page_size")
    return None


def _parts(flavor: Flavor, count: int) -> list[tuple[frozenset[int], int]]:
    """Return the CPUs and the memory of each cell."""
    size, specs, everything = flavor.size, flavor.extra_specs, _all_cpus(flavor)
    cpus = _listed(specs, "hw:numa_cpus", parse_cpu_set, _CPU_LIST)
    memory = _listed(specs, "hw:numa_mem", int, "a whole number of MiB")
    if not cpus and not memory:
        if size.vcpus % count or size.ram_mb % count:
            raise ExtraSpecError(
                f"hw:numa_nodes={count} does not divide {size.vcpus} vCPUs and {size.ram_mb} MiB"
            )
        step = size.vcpus // count
        starts = range(0, size.vcpus, step)
        return [(frozenset(range(at, at + step)), size.ram_mb // count) for at in starts]
    if not len(cpus) == len(memory) == count:
        raise ExtraSpecError(f"hw:numa_cpus.N and hw:numa_mem.N must be set for {count} node(s)")
    if sorted(itertools.chain(*cpus)) != sorted(everything):
        raise ExtraSpecError(f"hw:numa_cpus.N must name each CPU from 0 to {size.vcpus - 1} once")
    if sum(memory) != size.ram_mb:
        raise ExtraSpecError(f"hw:numa_mem.N add up to {sum(memory)} of {size.ram_mb} MiB")
    return list(zip(cpus, memory))


def _listed(
    specs: Mapping[str, str], name: str, parse: Callable[[str], _T], expected: str
) -> list[_T]:
    """Return the values of `name.0`, `name.1` and so on, as far as the first gap."""
    keys = itertools.takewhile(
        specs.__contains__, (f"{name}.{n}" for n in range(_MAX_LISTED_CELLS))
    )
    values = (parsed(specs, key, parse, expected) for key in keys)
    return [value for value in values if value is not None]
