import threading

import pytest

from nova_gpu.changer.journal import JournalFile
from nova_gpu.demo.sysfs import A10, A100, L40S, write
from nova_gpu.errors import ChangeError, CloudError
from nova_gpu.hardware.tools import ToolError
from nova_gpu.model.cloud import ChangeStage, State
from nova_gpu.placement import changes
from nova_gpu.placement.snapshot import SnapshotReader
from tests.apply.kernel import A10_TYPES, A100_TYPES, L40S_TYPES
from tests.changer.rig import CARD, FOUR, NODE, OTHER, SHAPES, SIXTEEN
from tests.fakes.domains import domain

real_placement = pytest.mark.parametrize("rig", ["real Placement"], indirect=True)


def before(monkeypatch, owner, name, action):
    real = getattr(owner, name)

    def hooked(*arguments):
        action(*arguments)
        return real(*arguments)

    monkeypatch.setattr(owner, name, hooked)


@real_placement
def test_a_card_changes_alone_and_no_server_can_get_it_meanwhile(rig, monkeypatch):
    rig.with_t4s()
    rig.add_mdev("idle")
    rig.kernel.define(CARD, "nvidia-232", "inactive")
    kept = rig.add_mdev("busy", OTHER)
    rig.guests(domain("guest", kept, server=rig.claim(OTHER)))
    seen = []
    before(
        monkeypatch,
        rig.kernel,
        "write",
        lambda *_: seen.append((rig.claim(), rig.changer.node.is_barred(), rig.compute.running)),
    )

    assert rig.change("16Q").change is None

    assert seen == [(None, True, False)]
    facts = rig.assert_works("16Q")
    assert [(offer.resource_class, offer.slots) for offer in facts.offers] == [(SIXTEEN, 1)]
    assert (rig.mdevs(), rig.kernel.defined(), rig.compute.stops) == ({kept}, {kept}, 1)
    assert rig.facts(OTHER).shape == "4Q"
    assert SnapshotReader(rig.client).read().hosts[rig.node].changer_heartbeat > 0
    assert rig.claim(CARD, SIXTEEN) and not rig.claim(CARD, FOUR)


@pytest.mark.parametrize(
    ("model", "types", "vendor_vfio", "shapes"),
    [
        (A10, A10_TYPES, False, ["4Q", "8Q", "passthrough"]),
        (L40S, L40S_TYPES, True, ["12Q", "24Q", "passthrough"]),
        (A100, A100_TYPES, False, ["3-40C", "2-20C"]),
    ],
    ids=["mdevs on VFs", "vendor VFIO", "MIG"],
)
def test_cards_with_vfs_go_through_their_shapes(rig, model, types, vendor_vfio, shapes):
    rig.kernel.nvidia(CARD, model.ids, types, vendor_vfio)
    assert rig.kernel.layout("apply", f"cards: [{{profile: {shapes[0]}}}]")[0] == 0
    rig.set_up(f"pci_in_placement: true\ncards: [{{shapes: [{', '.join(shapes)}]}}]")
    for shape in (*shapes[1:], shapes[0]):
        assert rig.change(shape).change is None
        rig.assert_works(shape)


def test_cards_that_are_asked_for_within_moments_share_a_restart(rig):
    rig.with_t4s().ask("16Q")
    rig.service.poll()
    rig.now += 15
    rig.ask("16Q", OTHER)
    rig.service.poll()
    rig.now += 10
    rig.service.poll()
    assert rig.compute.stops == 0
    rig.now += 10
    rig.service.poll()
    rig.assert_works("16Q")
    assert (rig.facts(OTHER).shape, rig.compute.stops) == ("16Q", 1)


def test_a_card_in_use_waits_and_its_request_can_be_withdrawn(rig):
    server = rig.with_t4s().claim()
    assert rig.change("16Q").change.stage is ChangeStage.ASKED
    rig.client.delete(f"/allocations/{server}")
    rig.guests(domain("stopped", rig.add_mdev("its"), running=False, nova=False))
    rig.serve()
    assert changes.withdraw(rig.client, NODE, CARD)
    rig.guests()
    rig.serve()
    assert (rig.assert_works("4Q").change, rig.compute.stops) == (None, 0)

    server = rig.claim()
    rig.change("16Q")
    rig.client.delete(f"/allocations/{server}")
    rig.service.poll()
    rig.assert_works("16Q")


def test_what_the_hosts_own_file_does_not_allow_touches_nothing(rig):
    files = rig.with_t4s().site.files()
    assert "no shape '8Q'" in rig.change("8Q").change.reason
    rig.layout.write_text("cards: [{profile: 4Q}]")
    assert "its shapes are: none" in rig.change("16Q").change.reason
    rig.layout.write_text("cards: [")
    assert "layout.yaml" in rig.change("16Q").change.reason
    rig.layout.write_text(SHAPES)
    rig.layout.chmod(0o666)
    assert "another user can change" in rig.change("16Q").change.reason
    rig.layout.chmod(0o644)
    assert rig.change("4Q").change is None
    rig.assert_works("4Q")
    assert (rig.site.files(), rig.kernel.log, rig.compute.stops) == (files, [], 0)


def test_a_program_on_the_host_keeps_a_card_from_passthrough_but_the_agent_does_not(
    rig, monkeypatch
):
    process = rig.with_t4s().folder / "proc/70"
    write(process.parent / "driver/nvidia/gpus" / CARD, information="Device Minor: 0")
    write(process, comm="Xorg")
    (process / "fd").mkdir()
    (process / "fd/3").symlink_to("/dev/nvidia0")
    assert "process 70 (Xorg)" in rig.change("passthrough").change.reason
    assert rig.compute.stops == 0

    write(process, comm="nova-gpu-agent")
    before(monkeypatch, rig.compute, "stop", (process / "fd/3").unlink)
    assert rig.change("passthrough").shape == "passthrough"


def test_a_nova_compute_that_was_stopped_on_purpose_stays_so(rig):
    rig.with_t4s().compute.stop()
    assert "nova-compute is not running" in rig.change("16Q").change.reason
    assert not rig.compute.running


@real_placement
def test_a_server_that_slips_in_at_the_last_moment_keeps_the_card(rig, monkeypatch):
    files = rig.with_t4s().site.files()
    before(monkeypatch, rig.compute, "stop", rig.claim)
    assert "has taken a slot" in rig.change("16Q").change.reason
    rig.assert_works("4Q")
    assert rig.site.files() == files


def test_a_build_on_another_card_ends_before_nova_compute_stops(rig, monkeypatch):
    server = rig.with_t4s().claim(OTHER)
    running = []

    def build(_):
        running.append(rig.compute.stops == 0)
        rig.guests(domain("new", server=server))

    before(monkeypatch, rig, "sleep", build)
    rig.restart_service()
    rig.change("16Q")
    assert running[0]
    rig.assert_works("16Q")


def test_a_card_that_fails_goes_back_and_its_neighbour_still_changes(rig, monkeypatch):
    def refuse(name, value):
        if (name, value) == (f"bus/pci/devices/{CARD}/driver_override", "vfio-pci"):
            raise ToolError("Input/output error")

    before(monkeypatch, rig.with_t4s().kernel, "write", refuse)
    rig.ask("16Q", OTHER)
    assert rig.change("passthrough").change.reason == "bind: Input/output error"
    rig.assert_works("4Q")
    assert (rig.facts(OTHER).shape, rig.compute.stops) == ("16Q", 1)


def test_settings_with_which_nova_compute_does_not_start_are_taken_back(rig):
    files = rig.with_t4s().site.files()
    rig.compute.can_start = lambda: rig.site.files() == files
    assert "nova-compute is not up" in rig.change("16Q").change.reason
    rig.assert_works("4Q")


def test_a_change_that_the_agent_does_not_report_is_taken_back(rig):
    rig.with_t4s().agent_runs = False
    assert f"the agent reports 4 {FOUR}" in rig.change("16Q").change.reason
    rig.assert_works("4Q")


def test_a_card_that_cannot_go_back_is_cordoned(rig, monkeypatch):
    def refuse(name, _value):
        if name.endswith("drivers_probe"):
            raise ToolError("No such device")

    rig.kernel.nvidia(CARD, A10.ids, A10_TYPES)
    rig.kernel.layout("apply", "cards: [{profile: 4Q}]")
    rig.set_up("pci_in_placement: true\ncards: [{shapes: [4Q, passthrough]}]")
    before(monkeypatch, rig.kernel, "write", refuse)
    facts = rig.change("passthrough")
    assert facts.state is State.CORDONED
    assert facts.cordon_reason.startswith("bind: No such device; going back, ")
    assert rig.compute.running and not rig.journal.exists()
    assert not any(rig.inventories().values())


def test_a_driver_that_hangs_does_not_keep_nova_compute_stopped(rig, monkeypatch):
    rig.configure(step_timeout=1)
    rig.with_t4s().add_mdev("idle")
    released = threading.Event()
    before(monkeypatch, rig.kernel, "run", lambda words: "mdevctl" in words and released.wait())
    try:
        facts = rig.change("16Q")
    finally:
        released.set()
    assert facts.state is State.CORDONED and "within 1 s" in facts.cordon_reason
    assert rig.compute.running


def test_a_stop_that_fails_leaves_the_host_open(rig, monkeypatch):
    def refuse():
        raise ChangeError("access denied")

    monkeypatch.setattr(rig.with_t4s().compute, "stop", refuse)
    assert rig.change("16Q").change.reason == "access denied"
    rig.assert_works("4Q")


def test_a_change_outlasts_an_outage_of_placement(rig, monkeypatch):
    rig.with_t4s()
    real_call, real_start, down = type(rig.client)._call, rig.compute.start, []

    def call(*arguments, **options):
        if down:
            raise CloudError("cannot reach Placement")
        return real_call(*arguments, **options)

    monkeypatch.setattr(type(rig.client), "_call", call)
    monkeypatch.setattr(rig.compute, "start", lambda: (real_start(), down.append(True)))
    with pytest.raises(CloudError):
        rig.change("16Q")
    assert rig.compute.running
    down.clear()
    rig.service.poll()
    assert (rig.assert_works("16Q").change, rig.compute.stops) == (None, 1)


def test_a_started_change_whose_journal_is_lost_is_made_again(rig):
    rig.with_t4s().ask("16Q")
    assert changes.start(rig.client, NODE, CARD, "16Q", 1e9)
    with JournalFile(rig.journal.parent).locked():
        rig.serve()
    assert rig.facts().state is State.CHANGING
    rig.serve()
    rig.assert_works("16Q")


def test_an_idle_poll_is_one_call(rig, monkeypatch):
    rig.with_t4s().service.poll()
    calls, real = [], type(rig.client)._call
    monkeypatch.setattr(
        type(rig.client), "_call", lambda *a, **options: calls.append(a) or real(*a, **options)
    )
    rig.service.poll()
    assert len(calls) == 1


def test_a_change_waits_for_the_card_that_is_being_emptied_beside_it(rig):
    server = rig.with_t4s().claim(OTHER)
    rig.guests(domain("job", server=server))
    rig.ask("16Q", OTHER)
    assert rig.change("16Q").change.stage is ChangeStage.ASKED
    rig.client.delete(f"/allocations/{server}")
    rig.serve()
    rig.assert_works("16Q")
    assert (rig.facts(OTHER).shape, rig.compute.stops) == ("16Q", 1)


@pytest.mark.parametrize("work", ["snapshot", "migration"])
def test_a_change_is_put_off_for_a_while_by_work_that_a_restart_would_cut_short(rig, work):
    rig.with_t4s()
    if work == "snapshot":
        rig.site.put(f"[DEFAULT]\nstate_path = {rig.folder}\n", "nova/nova.conf.d/10-state.conf")
        (rig.folder / "instances/snapshots/tmp1a2b").mkdir(parents=True)
    else:
        rig.claim(OTHER)
        rig.changer.node.bar(True)
    assert rig.change("16Q").change.stage is ChangeStage.ASKED
    rig.now += 900
    rig.service.poll()
    rig.assert_works("16Q")
