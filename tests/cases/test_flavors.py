"""The cases about flavors."""

import json

from nova_gpu.capacity.fitting import demand_of
from nova_gpu.model.flavor import Flavor, Size
from tests.support import shared


def test_an_isolated_emulator_thread_takes_a_cpu():
    facts = json.loads(shared("cases/flavor-cpus-miscounted/flavor.json").read_text())
    size = Size(facts["vcpus"], facts["ram_mb"], facts["disk_gb"])
    demand = demand_of(Flavor("f", size, facts["extra_specs"]))
    assert demand.own == {"PCPU": 5, "MEMORY_MB": 8192, "DISK_GB": 40}
    assert demand.resources == {**demand.own, "VGPU": 1}
