import pytest

from tests.doctor.rig import Clinic


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    monkeypatch.delenv("OS_AUTH_URL", raising=False)
    return Clinic(tmp_path)
