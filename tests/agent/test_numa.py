"""What the agent reads of NUMA nodes. The oracle's tests compare the usual hosts with Nova."""

from pathlib import Path

import pytest

from nova_gpu.agent.numa import read_nodes
from nova_gpu.demo.sysfs import write
from nova_gpu.layout import conf_files
from tests.fakes.numa import even_cells, write_sysfs


def read(root, text=""):
    return read_nodes(root, conf_files.Conf([conf_files.parse(Path("nova.conf"), text)]))


def test_dedicated_cpus_that_nova_has_powered_down_still_count(tmp_path):
    write_sysfs(tmp_path, even_cells(1, cores=4, threads=2, memory_mb=4096))
    settings = "[compute]\ncpu_shared_set = 0,4\ncpu_dedicated_set = 1-3,5-7"
    before = read(tmp_path, settings)
    node = tmp_path / "devices/system/node/node0"
    write(node, cpulist="0,4", **{f"cpu{n}": "" for n in range(8)})
    write(tmp_path / "devices/system/cpu/smt", active=1)
    assert read(tmp_path, settings) == before and before[0].cores == (2, 2, 2)


@pytest.mark.parametrize(
    "text", ["[compute]\ncpu_dedicated_set = 3-1", "[DEFAULT]\nreserved_huge_pages = node:0"]
)
def test_settings_that_nova_refuses_give_no_nodes(tmp_path, text):
    write_sysfs(tmp_path, even_cells(1, cores=4, threads=2, memory_mb=4096))
    assert read(tmp_path) and not read(tmp_path, text)


def test_a_tree_without_nodes_gives_none(tmp_path):
    assert read(tmp_path) == ()
