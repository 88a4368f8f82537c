import pytest

from nova_gpu.operations.smoke import SmokeOptions, SmokeTest


@pytest.fixture(autouse=True)
def no_broker(monkeypatch):
    """This cloud's catalogue lists one, which would never answer."""
    monkeypatch.setattr("nova_gpu.clients.broker.SERVICE_TYPE", "absent")


def smoke(rig, cloud="nova-gpu-admin", **wishes):
    flavors, outcomes = [flavor.name for flavor in rig.admin.flavors()], []
    test = SmokeTest(rig.embedded.connect(cloud), SmokeOptions(**wishes))
    test.run(outcomes.append)
    assert (rig.servers(), [flavor.name for flavor in rig.admin.flavors()]) == ([], flavors)
    return {outcome.check: outcome for outcome in outcomes}


def test_it_passes_on_the_smallest_flavor_and_leaves_nothing(rig):
    found = smoke(rig)
    passed = {name for name, outcome in found.items() if outcome.result == "passed"}
    assert passed == {"agents", "flavor", "validators", "filter", "boot", "clean-up"}, found
    assert found["flavor"].detail.startswith("vgpu.t4-4q,")
    assert ", card 0000:" in found["boot"].detail


def test_a_flavor_that_is_not_there_is_named(rig):
    found = smoke(rig, "nova-gpu-demo", flavor="vgpu.t4-5q")
    assert found["flavor"].result == "failed"
    assert "did you mean vgpu.t4-4q" in found["flavor"].detail
    assert found["boot"].result == "skipped"
