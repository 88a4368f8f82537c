"""How a host's NUMA nodes are written as the numbers of its provider."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import Iterable, Mapping

from nova_gpu.model.numa import NumaNode
from nova_gpu.model.resource_names import PREFIX

_NAME = re.compile(PREFIX + r"NODE(\d+)_([A-Z_]+?)(?:_(\d+))?")


def encode_nodes(nodes: Iterable[NumaNode]) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for node in nodes:
        own = {
            "MEMORY_MB": node.memory_mb,
            "SHARED_CPUS": node.shared_cpus,
            "THREADS": node.threads,
            "PINS_SHARED": int(node.pins_shared),
            "SOCKET_PLUS_ONE": 0 if node.socket is None else node.socket + 1,
            **{f"CORES_OF_{cpus}": count for cpus, count in Counter(node.cores).items()},
            **{f"MB_IN_PAGES_OF_{size}": mb for size, mb in node.pages_mb.items()},
            **{f"MB_RESERVED_OF_{size}": mb for size, mb in node.reserved_mb.items()},
        }
        numbers.update((f"{PREFIX}NODE{node.id}_{name}", total) for name, total in own.items())
    return numbers


def decode_nodes(numbers: Mapping[str, int]) -> tuple[NumaNode, ...]:
    # By node, then by name, then by the number that ends the name.
    found: dict[int, dict[str, dict[int, int]]] = defaultdict(lambda: defaultdict(dict))
    for name, total in numbers.items():
        if match := _NAME.fullmatch(name):
            found[int(match[1])][match[2]][int(match[3] or 0)] = total
    return tuple(
        NumaNode(
            id=node_id,
            memory_mb=own["MEMORY_MB"].get(0, 0),
            shared_cpus=own["SHARED_CPUS"].get(0, 0),
            cores=tuple(sorted(Counter(own["CORES_OF"]).elements())),
            threads=own["THREADS"].get(0, 1),
            pins_shared=bool(own["PINS_SHARED"]),
            socket=own["SOCKET_PLUS_ONE"][0] - 1 if own["SOCKET_PLUS_ONE"] else None,
            pages_mb=own["MB_IN_PAGES_OF"],
            reserved_mb=own["MB_RESERVED_OF"],
        )
        for node_id, own in sorted(found.items())
    )
