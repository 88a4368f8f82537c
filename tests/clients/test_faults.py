import time
from types import SimpleNamespace

import pytest

from nova_gpu.broker.openstack import nova
from nova_gpu.model.times import timestamp
from nova_gpu.operations import launch

NO_HOST = {"fault": {"message": "No valid host was found."}}


def shown(age_s=0, **facts):
    failed = {
        "id": "1",
        "name": "desk",
        "status": "ERROR",
        "updated": timestamp(time.time() - age_s),
    }
    return SimpleNamespace(to_dict=lambda: {**failed, **facts})


def test_launch_waits_for_the_reason():
    answers = iter([shown(), shown(**NO_HOST)])
    cloud = SimpleNamespace(
        nova=SimpleNamespace(servers=SimpleNamespace(get=lambda _: next(answers)))
    )
    with pytest.raises(launch.LaunchError, match="no host has a free GPU"):
        launch.wait(cloud, "1", 60, lambda _: None)


def test_the_broker_judges_a_failed_boot_only_with_its_reason_or_after_a_while():
    has_run = {"OS-SRV-USG:launched_at": "2027-01-01T00:00:00"}
    servers = shown(), shown(**NO_HOST), shown(60), shown(**has_run)
    assert [nova._server_of(each).status for each in servers] == [
        "BUILD",
        "ERROR",
        "ERROR",
        "ERROR",
    ]
