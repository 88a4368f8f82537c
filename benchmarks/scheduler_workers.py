"""Scheduler workers as real processes, forked after the filter is built, as Nova forks them."""

import logging
import multiprocessing
import sys
import time

from benchmarks import scheduler_hosts as simulated
from nova_gpu.scheduler.filter import GpuFilter

REFRESHES = 3
_TIMEOUT_S = 900
_STAGGER_S = 0.5


def run(nova_conf, hosts, workers):
    """Return the CPU time of this process, which serves Placement, and the time between readings.

    It lasts until each worker, with the default settings, has had `REFRESHES` snapshots.
    """
    # This process has threads, and so must not fork.
    context = multiprocessing.get_context("spawn")
    periods = context.Array("d", workers)
    scheduler = context.Process(target=_scheduler, args=(nova_conf, hosts, periods))
    began = time.process_time()
    scheduler.start()
    scheduler.join()
    if scheduler.exitcode:
        raise RuntimeError("a worker did not get its snapshots")
    return time.process_time() - began, max(periods)


def _scheduler(nova_conf, hosts, periods):
    simulated.configure_nova(nova_conf)
    logging.basicConfig()
    plugin, context = GpuFilter(), multiprocessing.get_context("fork")
    workers = [
        context.Process(target=_worker, args=(plugin, hosts, periods, number))
        for number in range(len(periods))
    ]
    for worker in workers:
        worker.start()
        time.sleep(_STAGGER_S)
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))


def _worker(plugin, hosts, periods, number):
    deadline, last, read_at = time.monotonic() + _TIMEOUT_S, None, []
    while len(read_at) < REFRESHES:
        if time.monotonic() > deadline:
            sys.exit(1)
        # This is the call that an ordinary request makes.
        got = plugin._cache.get(_TIMEOUT_S)
        if got.snapshot is not last and len(got.snapshot.views) == hosts:
            last = got.snapshot
            read_at.append(time.monotonic() - got.age_s)
        time.sleep(0.1)
    periods[number] = (read_at[-1] - read_at[0]) / (REFRESHES - 1)
