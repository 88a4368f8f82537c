import pytest

from tests.layout.rig import Site


@pytest.fixture
def site(tmp_path, sysfs):
    return Site(tmp_path, sysfs.root)
