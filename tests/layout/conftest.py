import pytest

from tests.layout.rig import Site


@pytest.fixture
def site(tmp_path, sysfs, monkeypatch):
    """A host of Nova 34, whichever release the tests run beside."""
    monkeypatch.setattr("nova_gpu.layout.novaconf.installed_release", lambda: 34)
    return Site(tmp_path, sysfs.root)
