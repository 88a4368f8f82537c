"""Each service's way of saying that a project is over its quota."""

import pytest
from nova import exception
from novaclient import exceptions
from oslo_limit.exception import OverLimitInfo, ProjectOverLimit

from nova_gpu.broker.db.tables import Harvested
from nova_gpu.broker.openstack.nova import _refusals
from nova_gpu.errors import ApiError
from tests.broker.lending import Lending

UNIFIED = ProjectOverLimit("physics", [OverLimitInfo("class:VGPU", 1, 1, 1)])
VOLUMES = "Maximum number of volumes allowed (10) exceeded for quota 'volumes'."
GIGABYTES = (
    "Requested volume or snapshot exceeds allowed gigabytes quota. Requested 9G, quota is 1G"
)


def aborted(reason):
    return exception.BuildAbortException(instance_uuid="x", reason=reason).format_message()


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (exception.TooManyInstances(overs="cores", req=4, used=20, allowed=20), "over-quota"),
        (exception.TooManyInstances(str(UNIFIED)), "over-quota"),
        (exception.PortLimitExceeded(), "over-quota"),
        (
            exception.PortLimitExceeded("The number of defined ports: 9 is over the limit: 8"),
            "over-quota",
        ),
        (exception.MetadataLimitExceeded(allowed=128), "over-quota"),
        (exception.PolicyNotAuthorized(action="os_compute_api:servers:create"), "refused"),
        (exception.BootFromVolumeRequiredForZeroDiskFlavor(), "refused"),
    ],
)
def test_novas_own_refusals(error, code):
    with pytest.raises(ApiError) as raised, _refusals():
        raise exceptions.Forbidden(403, error.format_message())
    assert raised.value.code == code


@pytest.mark.parametrize("fault", [aborted(VOLUMES), aborted(GIGABYTES), "ProjectOverLimit"])
def test_a_job_waits_for_a_quota_that_is_met_during_the_build(world, fault):
    world = Lending(world.broker)
    world.submit()
    for _ in range(5):
        world.db.clock.now += 1000
        world.go_round()
        world.nova.change(*world.nova.servers, status="ERROR", task=None, fault=fault)
        world.run(3)
        (row,) = world.rows(Harvested)
        assert (row.phase, world.nova.servers) == ("queued", {}) and fault in row.reason
    world.run(4, after_minutes=16)
    assert world.phases() == ["running"]


def test_a_job_whose_build_was_refused_by_every_host_is_tried_again(world):
    world = Lending(world.broker)
    world.submit()
    world.go_round()
    fault = exception.MaxRetriesExceeded(reason="Exhausted all hosts").format_message()
    world.nova.change(*world.nova.servers, status="ERROR", task=None, fault=fault)
    world.run(3)
    assert (world.phases(), world.nova.servers) == (["queued"], {})


def test_a_pool_waits_for_a_quota_that_is_met_during_the_build(world):
    world.nova.fault = aborted(VOLUMES)
    world.open_pool(rounds=3)
    assert world.pool.waiting_for == "over-quota"
