import pytest

from tests.apply.kernel import Kernel


@pytest.fixture
def kernel(sysfs):
    return Kernel(sysfs)
