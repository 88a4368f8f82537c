"""Workers are real processes here, forked after the cache is made, as Nova forks them."""

import errno
import fcntl
import multiprocessing
import os
import signal
import stat
import subprocess
import sys
import time

import pytest

from nova_gpu.errors import CloudError
from nova_gpu.placement.snapshot import Snapshot
from nova_gpu.scheduler import sharing
from tests.scheduler.test_cache import cache_of

FORK = multiprocessing.get_context("fork")


class Workers:
    """Each reading has a number. `trouble` maps a number to what that reading does first."""

    def __init__(self, interval_s=3600, trouble=()):
        self._trouble = dict(trouble)
        self._count = FORK.Value("i", 0)
        self.cache = cache_of(self._read, interval_s)
        self.processes = []

    @property
    def readings(self):
        return self._count.value

    def _read(self):
        with self._count.get_lock():
            number = self._count.value = self._count.value + 1
        self._trouble.get(number, lambda: None)()
        return Snapshot(unreadable={"number": number})

    def start(self):
        ours, theirs = FORK.Pipe()
        self.processes.append(FORK.Process(target=self._serve, args=[theirs]))
        self.processes[-1].start()
        return ours

    def _serve(self, pipe):
        while True:
            got = self.cache.get(60, fresh=pipe.recv())
            pipe.send((got.snapshot.unreadable.get("number"), got.failure))


@pytest.fixture
def make_workers(monkeypatch):
    # However busy the machine is, no worker is passed over unless a test wants that.
    monkeypatch.setattr(sharing.Attempt, "patience_s", 3600)
    made = []
    yield lambda **options: made.append(Workers(**options)) or made[-1]
    for process in (process for workers in made for process in workers.processes):
        process.kill()
        process.join()


def answer(pipe):
    assert pipe.poll(90)
    return pipe.recv()


def ask(*pipes, fresh=False):
    for pipe in pipes:
        pipe.send(fresh)
    return [answer(pipe) for pipe in pipes]


def fail():
    raise CloudError("Placement is down")


def test_eight_workers_make_one_reading(make_workers):
    workers = make_workers()
    assert ask(*[workers.start() for _ in range(8)]) == [(1, None)] * 8
    assert workers.readings == 1


def test_they_make_no_background_reading_before_it_is_due(make_workers):
    began = FORK.Array("d", 6)
    note = {n + 1: lambda n=n: began.__setitem__(n, time.monotonic()) for n in range(6)}
    workers = make_workers(interval_s=0.1, trouble=note)
    pipes = [workers.start() for _ in range(8)]
    while min(number for number, _ in ask(*pipes)) < 6:
        time.sleep(0.05)
    assert all(later - earlier >= 0.1 for earlier, later in zip(began, began[1:]))


def test_a_fresh_snapshot_is_never_another_workers_earlier_one(make_workers):
    workers = make_workers()
    one, other = workers.start(), workers.start()
    assert [ask(each, fresh=True) for each in (one, other, one)] == [[(n, None)] for n in (1, 2, 3)]


def test_a_new_worker_gets_what_was_last_known_while_placement_is_down(make_workers):
    workers = make_workers(trouble={2: fail})
    first = workers.start()
    ask(first)
    assert ask(first, fresh=True) == ask(workers.start()) == [(1, "Placement is down")]
    assert workers.readings == 2


def test_another_worker_reads_when_the_reader_dies(make_workers):
    workers = make_workers(trouble={1: lambda: os.kill(os.getpid(), signal.SIGKILL)})
    workers.start().send(False)
    workers.processes[0].join()
    assert ask(workers.start(), workers.start()) == [(2, None)] * 2


def test_a_hung_reader_is_passed_over_once_and_its_late_reading_is_dropped(
    make_workers, monkeypatch
):
    workers = make_workers(trouble={1: lambda: signal.raise_signal(signal.SIGSTOP)})
    hung = workers.start()
    hung.send(False)
    os.waitpid(workers.processes[0].pid, os.WUNTRACED)
    patient = workers.start()
    with monkeypatch.context() as patch:
        patch.setattr(sharing.Attempt, "patience_s", 0.05)
        assert ask(workers.start()) == [(2, None)]
    assert ask(patient, fresh=True) == [(3, None)]
    os.kill(workers.processes[0].pid, signal.SIGCONT)
    assert [answer(hung)] == ask(workers.start()) == [(3, None)]


@pytest.mark.parametrize(
    ("took_s", "failure", "patience_s"), [(3, None, 8), (100, None, 30), (0, "refused", 30)]
)
def test_a_reader_is_given_longer_than_the_last_reading_took(took_s, failure, patience_s):
    assert sharing.Attempt(1, 0, took_s, failure).patience_s == patience_s


@pytest.mark.parametrize("file", [0, 1])
def test_a_half_written_file_is_read_again_from_placement(make_workers, file):
    workers = make_workers()
    ask(workers.start())
    os.pwrite(workers.cache._reader._files[file]._fd, b"\xff" * 4, 16)
    assert ask(workers.start()) == [(2, None)]


@pytest.mark.parametrize("has_memfd", [True, False])
def test_the_files_have_no_name_and_are_private(make_workers, monkeypatch, has_memfd):
    if not has_memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    workers = make_workers()
    assert ask(workers.start(), workers.start()) == [(1, None)] * 2
    for file in workers.cache._reader._files:
        found = os.fstat(file._fd)
        assert (found.st_nlink, stat.S_IMODE(found.st_mode)) == (0, 0o600)
        assert not os.get_inheritable(file._fd)


@pytest.mark.parametrize("call", [(os, "fchmod"), (os, "pwrite"), (os, "pread"), (fcntl, "lockf")])
def test_each_worker_reads_for_itself_if_the_files_fail(make_workers, monkeypatch, caplog, call):
    def refuse(*_):
        raise OSError(errno.EIO, "broken")

    monkeypatch.setattr(*call, refuse)
    workers = make_workers()
    assert ask(workers.start()) == [(1, None)]
    assert workers.cache.get(60).snapshot.unreadable == {"number": 2}
    assert "Cannot share readings" in caplog.text


UNDER_EVENTLET = """
import eventlet
eventlet.monkey_patch()
import os
from nova_gpu.placement.snapshot import Snapshot
from nova_gpu.scheduler.cache import SnapshotCache
from nova_gpu.scheduler.indexed import DemandTracker

reading, waiting = os.pipe(), os.pipe()

def read():
    os.write(reading[1], b".")
    os.read(waiting[0], 1)
    return Snapshot(unreadable={"reader": os.getpid()})

cache = SnapshotCache(read, DemandTracker().digest, 3600)
child = os.fork()
if not child:
    cache.get(60)
    os._exit(0)
os.read(reading[0], 1)
# The child ends its reading only if this green thread runs while we wait for it.
eventlet.spawn_after(0.1, os.write, waiting[1], b".")
assert cache.get(60).snapshot.unreadable == {"reader": child}
"""


def test_under_eventlet_a_worker_serves_others_while_it_waits_for_the_reader():
    subprocess.run([sys.executable, "-W", "ignore", "-c", UNDER_EVENTLET], check=True, timeout=120)
