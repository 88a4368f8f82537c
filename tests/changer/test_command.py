"""nova-gpu layout change"""

import pytest

from nova_gpu.changer import main
from nova_gpu.changer.journal import Busy, JournalFile
from nova_gpu.cli.change import ChangeLayout
from nova_gpu.errors import ChangeError, LayoutError
from nova_gpu.model.cloud import State
from tests.changer.rig import CARD, OTHER
from tests.doctor.rig import run


@pytest.fixture
def change(rig, monkeypatch):
    monkeypatch.setattr(main, "build", lambda *arguments: rig.build(*arguments[:3]))

    def command(*words):
        status, rows, command.notes = run(ChangeLayout, *words, "--config-file", rig.conf)
        assert status == any(row["reason"] for row in rows)
        command.reason = rows[0]["reason"]
        return [row["result"] for row in rows]

    return command


def test_an_edited_layout_reaches_the_named_card_alone(rig, change):
    mdev = rig.with_t4s("cards: [{profile: 4Q}]").add_mdev("idle")
    files = rig.site.files()
    rig.layout.write_text("cards: [{profile: 8Q}]")

    assert change("17:00.0", "--dry-run") == ["planned"]
    assert f"remove-vgpu {CARD} {mdev}" in change.notes
    assert (rig.site.files(), rig.kernel.log, rig.compute.stops) == (files, [], 0)

    assert change(CARD) == ["done"]
    rig.assert_works(None)
    assert [offers[0][0] for offers in rig.site.offers()] == ["T4-8Q", "T4-4Q"]
    assert (change(CARD), rig.compute.stops) == (["unchanged"], 1)

    rig.layout.write_text("cards: [{mode: 'off'}]")
    assert change(f"{CARD},{OTHER}") == ["done", "done"]
    assert (rig.inventories(), rig.compute.stops) == ({}, 2)


def test_a_card_in_use_is_refused_or_waited_for(rig, change, monkeypatch):
    server = rig.with_t4s().claim()
    assert change(CARD, "16Q") == ["refused"]
    assert server in change.reason
    assert change(CARD, "16Q", "--wait", "200") == ["refused"]
    rig.assert_works("4Q")

    states, sleep = [], rig.sleep

    def leave(seconds):
        states.append(rig.facts().state)
        if len(states) == 3:
            rig.client.delete(f"/allocations/{server}")
        sleep(seconds)

    monkeypatch.setattr(rig, "sleep", leave)
    assert change(CARD, "16q", "--wait", "3600") == ["done"]
    assert states[:3] == [State.CHANGING] * 3
    rig.assert_works("16Q")


def test_mistakes_are_named_before_anything_is_touched(rig, change):
    rig.with_t4s()
    with pytest.raises(LayoutError, match="its shapes are: 4Q, 16Q, passthrough"):
        change(CARD, "8Q")
    with pytest.raises(ChangeError, match=f"its cards are: {CARD}, {OTHER}"):
        change("99:00.0", "16Q")
    with JournalFile(rig.journal.parent).locked(), pytest.raises(Busy):
        change(CARD, "16Q")
    rig.layout.write_text("")
    with pytest.raises(ChangeError, match="add a rule"):
        change(CARD)
    assert (rig.assert_works("4Q").change, rig.compute.stops) == (None, 0)
