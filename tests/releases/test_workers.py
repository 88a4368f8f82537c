"""What the sharing of readings among a scheduler's workers needs of the release."""

from nova import service

from nova_gpu.demo import sysfs
from tests.releases.hosts.libvirt import KvmHost


def test_the_shared_files_are_made_before_nova_forks_its_workers(cloud):
    cloud.start_nova(KvmHost("kvm1", lambda tree: tree.mdev("0000:3b:00.0", sysfs.T4)))
    made = []
    cloud.patch("nova_gpu.scheduler.cache.SharedReader", made.append)

    # nova-scheduler calls this, and then forks workers that each start the service.
    service.Service.create(binary="nova-scheduler", topic="scheduler")

    assert len(made) == 1
