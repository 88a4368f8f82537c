import pytest

from tests.layout.rig import Site


@pytest.fixture
def site(tmp_path, sysfs, newest_nova):
    return Site(tmp_path, sysfs.root)
