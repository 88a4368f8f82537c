import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nova_gpu.errors import CloudError
from nova_gpu.model.cloud import State, Stock
from nova_gpu.placement.holds import Hold
from nova_gpu.scheduler import sharing
from tests.scheduler.rig import VGPU, Scheduler, card, gpu_host, host_state, request
from tests.scheduler.test_filter import WHOLE, pool

HARVEST = {**VGPU, "gpu:priority": "harvest"}


def holding(host, until_s=600, **amounts):
    scheduler = Scheduler(host)
    scheduler.tries()  # Its first snapshot has no hold.
    scheduler.holds = {host.uuid: Hold(amounts, time.time() + until_s)}
    return scheduler


def test_a_held_slot_is_refused_to_harvest_alone_and_at_once():
    scheduler = holding(gpu_host("a", card(3), card(0, state=State.SICK)), VGPU=1)
    assert (scheduler.tries(request(HARVEST)), scheduler.tries()) == ([], ["a/0"])


def test_a_multi_create_gets_only_what_is_not_held():
    assert holding(gpu_host("a", card(1)), VGPU=1).create(3, request(HARVEST)) == ["a/0"] * 2


@pytest.mark.parametrize(("ram_mb", "tries"), [(8, []), (9, ["a/0"])])
def test_the_desktops_ram_is_held_too(ram_mb, tries):
    host = gpu_host("a", card(0), stock={"MEMORY_MB": Stock(ram_mb)})
    assert holding(host, VGPU=1, MEMORY_MB=8).tries(request(HARVEST)) == tries


def test_a_hold_lapses():
    assert holding(gpu_host("a", card(3)), until_s=-1, VGPU=1).tries(request(HARVEST)) == ["a/0"]


@pytest.mark.parametrize(("free", "tries"), [(1, []), (2, ["a"])])
def test_cards_outside_placement_are_counted_from_novas_pools(free, tries):
    host = gpu_host("a", card(**WHOLE), card(**WHOLE), in_placement=False)
    spec = request({"pci_passthrough:alias": "a2:1", "gpu:priority": "harvest"}, "a2")
    scheduler = holding(host, CUSTOM_PCI_10DE_25B6=1)
    assert scheduler.tries(spec, [host_state(host, pools=[pool(free)])]) == tries


class SlowReading:
    """A scheduler with a reading under way that has seen no hold, and ends when it is told to."""

    def __init__(self, host):
        self.scheduler = Scheduler(host)
        self.scheduler.tries()
        began, self.end = threading.Event(), threading.Event()
        self.scheduler.on_reading = lambda: began.set() or self.end.wait(60)
        cache = self.scheduler.filter._cache
        cache.get(0, fresh=True)
        assert began.wait(60)
        self._waiting, wait_for = threading.Semaphore(0), cache._changed.wait_for
        cache._changed.wait_for = lambda *until: self._waiting.release() or wait_for(*until)

    def harvest(self, requests):
        """End the reading once all of these requests wait, and return the tries of each."""
        with ThreadPoolExecutor(requests) as threads:
            asked = [
                threads.submit(self.scheduler.tries, request(HARVEST)) for _ in range(requests)
            ]
            assert all(self._waiting.acquire(timeout=60) for _ in asked)
            self.end.set()
            return [each.result() for each in asked]


def test_a_reading_that_began_before_a_harvest_request_does_not_judge_it(configure):
    configure(snapshot_wait=60)
    slow = SlowReading(gpu_host("a", card(3)))
    slow.scheduler.holds = {"a": Hold({"VGPU": 1}, time.time() + 600)}
    assert slow.harvest(1) == [[]]


def test_harvest_requests_that_arrive_together_share_one_reading(configure):
    configure(snapshot_wait=60)
    slow = SlowReading(gpu_host("a", card(3)))
    before = slow.scheduler.readings
    assert slow.harvest(20) == [["a/0"]] * 20
    assert slow.scheduler.readings == before + 1


@pytest.mark.parametrize("ranking_fails", [False, True])
def test_harvest_alone_is_refused_when_no_new_reading_comes(
    configure, monkeypatch, caplog, ranking_fails
):
    slow = SlowReading(gpu_host("a", card(3)))
    configure(snapshot_wait=0)
    monkeypatch.setattr(sharing, "_MOST_PATIENCE_S", 0.01)
    if ranking_fails:
        monkeypatch.setattr(slow.scheduler.filter, "_filter", lambda *_: 1 / 0)
    assert (slow.scheduler.tries(request(HARVEST)), slow.scheduler.tries()) == ([], ["a/0"])
    assert "Harvest servers are refused" in caplog.text
    slow.end.set()


def test_so_it_is_when_the_reading_fails():
    scheduler = holding(gpu_host("a", card(3)))
    scheduler.failure = CloudError("Placement is down")
    assert (scheduler.tries(request(HARVEST)), scheduler.tries()) == ([], ["a/0"])


def test_harvest_waits_for_a_reading_that_another_request_gave_up_on(configure):
    slow = SlowReading(gpu_host("a", card(3)))
    assert not slow.scheduler.filter._cache.get(0.01, fresh=True).is_fresh
    slow._waiting.acquire()
    configure(snapshot_wait=60)
    assert slow.harvest(1) == [["a/0"]]


def test_shadow_mode_judges_harvest_by_the_last_reading(configure, caplog):
    slow = SlowReading(gpu_host("a", card(3)))
    configure(shadow=True)
    with caplog.at_level("INFO"):
        slow.scheduler.tries(request(HARVEST))
    slow.end.set()
    assert "would choose a" in caplog.text
