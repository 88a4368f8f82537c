import gc
import os
import threading

from nova_gpu.placement.snapshot import Snapshot
from nova_gpu.scheduler.cache import SnapshotCache
from nova_gpu.scheduler.indexed import DemandTracker
from tests.scheduler.rig import card, gpu_host


def cache_of(read, interval_s=3600):
    return SnapshotCache(read, DemandTracker().digest, interval_s)


def test_a_hung_placement_is_waited_for_only_once():
    release, waits = threading.Event(), []
    cache = cache_of(lambda: release.wait(60) and Snapshot())
    wait_for = cache._changed.wait_for
    cache._changed.wait_for = lambda *arguments: waits.append(1) or wait_for(*arguments)
    assert [cache.get(0.05).age_s for _ in range(3)] == [float("inf")] * 3
    release.set()
    assert len(waits) == 1


def test_a_claim_counts_until_a_reading_that_began_after_it():
    cache = cache_of(Snapshot)
    cache.get(60)
    cache.record_claim({"provider": 1})
    assert cache.get(60).claimed == {"provider": 1}
    assert cache.get(60, fresh=True).claimed == {}


def test_only_a_host_that_has_changed_is_rated_again():
    hosts = {name: gpu_host(name, card()) for name in "ab"}
    cache = cache_of(lambda: Snapshot(hosts))
    before = cache.get(60).snapshot.views
    hosts["b"] = gpu_host("b", card(1))
    after = cache.get(60, fresh=True).snapshot.views
    assert after["a"] is before["a"]
    assert after["b"].free == {"b/0/0": 3}


def test_a_forked_worker_reads_for_itself():
    cache = cache_of(lambda: Snapshot(unreadable={"pid": os.getpid()}))
    child = os.fork()
    if not child:
        os._exit(cache.get(60).snapshot.unreadable != {"pid": os.getpid()})
    assert os.waitpid(child, 0)[1] == 0


def test_the_thread_ends_with_the_cache():
    threads = []
    cache = cache_of(lambda: threads.append(threading.current_thread()) or Snapshot(), 0.01)
    cache.get(60)
    del cache
    gc.collect()
    threads[0].join(60)
    assert not threads[0].is_alive()
