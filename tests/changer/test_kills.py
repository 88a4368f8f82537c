"""Kill the changer, or nova-compute, before each thing that a change does."""

import itertools
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from nova_gpu.changer import change, host
from nova_gpu.changer.journal import JournalFile
from nova_gpu.changer.node import Node
from nova_gpu.layout import dropins
from nova_gpu.model.cloud import State
from nova_gpu.placement import changes
from tests.apply.kernel import Crash

TYPES = {"4Q": "nvidia-232", "16Q": "nvidia-234"}


@pytest.fixture
def steps(rig, monkeypatch):
    """`steps.before` is called with the name of each step."""
    steps = SimpleNamespace(before=lambda name: None)

    def hook(owner, name):
        real = getattr(owner, name)

        def hooked(*arguments, **options):
            steps.before(name)
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, hooked)

    def in_this_thread(_name, call):
        future = Future()
        future.set_result(call())
        return future

    rig.with_t4s()
    monkeypatch.setattr(host, "threads", SimpleNamespace(start=in_this_thread))
    for owner, names in (
        (changes, ("start", "finish")),
        (Node, ("bar", "fence", "delete_left_over")),
        (rig.compute, ("stop", "start")),
        (rig.kernel, ("_change",)),
        (dropins, ("write",)),
        (change._Change, ("check",)),
        (JournalFile, ("clear",)),
    ):
        for name in names:
            hook(owner, name)
    return steps


def at_each_step(rig, steps, kill):
    """Change the card back and forth, with a kill one step later each time."""
    killed = []
    for number, (old, new) in enumerate(itertools.cycle([("4Q", "16Q"), ("16Q", "4Q")])):
        counter = itertools.count()

        def before(name, number=number, counter=counter):
            if next(counter) == number:
                killed.append(name)
                kill()

        rig.add_mdev("idle", type_id=TYPES[old])
        rig.ask(new)
        steps.before = before
        try:
            rig.serve()
        except Crash:
            rig.assert_every_slot_has_a_gpu()
            rig.restart_service()
            rig.serve()
        assert rig.assert_works(new).change is None, killed
        assert rig.mdevs() == rig.kernel.defined() == set()
        if len(killed) == number:
            break
    return killed


def crash():
    raise Crash


def test_a_changer_that_is_killed_at_any_step_finishes_when_it_starts_again(rig, steps):
    killed = at_each_step(rig, steps, crash)
    assert len(set(killed)) == 10, killed


def test_nova_compute_may_be_killed_at_any_step_at_which_it_runs(rig, steps):
    rig.ask("16Q")
    steps.before = lambda name: name == "start" and rig.compute.stop()
    rig.serve()
    assert "nova-compute is not running" in rig.facts().change.reason
    steps.before = lambda name: None
    rig.compute.start()
    rig.assert_works("4Q")

    for step, shape in (("bar", "16Q"), ("check", "4Q")):
        steps.before = lambda name, step=step: name == step and rig.compute.stop()
        rig.change(shape)
        rig.assert_works(shape)


def test_a_host_that_reboots_in_the_middle_starts_nova_compute_first(rig, steps):
    writes = itertools.count()
    steps.before = lambda name: name == "delete_left_over" and not next(writes) and crash()
    with pytest.raises(Crash):
        rig.change("16Q")
    rig.compute.start()
    rig.assert_every_slot_has_a_gpu()
    assert rig.facts().state is State.CHANGING
    rig.restart_service()
    rig.service.poll()
    rig.assert_works("16Q")


def test_a_change_that_kills_its_changer_every_time_ends_with_the_card_as_it_was(rig, steps):
    files = rig.site.files()
    steps.before = lambda name: name == "write" and crash()
    rig.ask("16Q")
    for _ in range(change.MAX_RESTARTS):
        with pytest.raises(Crash):
            rig.serve()
    rig.serve()
    assert "cut short too often" in rig.assert_works("4Q").change.reason
    assert rig.site.files() == files
