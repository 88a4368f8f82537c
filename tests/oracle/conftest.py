import functools

import pytest

from nova_gpu.discovery.machine import read_sysfs
from tests.oracle import hosts

_HOSTS = 300


@pytest.fixture(scope="session")
def host_of(tmp_path_factory):
    """A call gives a case's host: its description, and what discovery makes of its sysfs."""

    @functools.lru_cache(maxsize=None)
    def make(seed):
        functions = hosts.generate(seed)
        return functions, read_sysfs(hosts.write_sysfs(functions, tmp_path_factory.mktemp("sys")))

    return lambda case: make(case % _HOSTS)
