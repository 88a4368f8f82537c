import os

import pytest
from hypothesis import HealthCheck, settings

from nova_gpu.demo import loopback
from nova_gpu.demo.sysfs import Sysfs
from nova_gpu.layout.novaconf import installed_release
from tests import support

loopback.confine()

if (installed_release() or 0) >= 34:
    # Nova insists on choosing its threads before any library has imported eventlet.
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "1"
    import nova.tests.functional  # noqa: F401

    from nova_gpu.demo import sqlite

    sqlite.keep_connections()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give the tests of one embedded cloud to one worker, so that it is started only once."""
    for item in items:
        if "shared_rig" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("cloud"))


@pytest.fixture(scope="session")
def a2_root(tmp_path_factory):
    return support.make_a2_host(tmp_path_factory.mktemp("a2") / "sys")


@pytest.fixture
def sysfs(tmp_path):
    return Sysfs(tmp_path / "sys")


@pytest.fixture
def placement():
    from tests.fakes.placement import Placement

    with Placement() as service:
        yield service


@pytest.fixture
def newest_nova(monkeypatch):
    """Have nova.conf read as by Nova 34, whichever release the tests run beside."""
    monkeypatch.setattr("nova_gpu.layout.novaconf.installed_release", lambda: 34)
