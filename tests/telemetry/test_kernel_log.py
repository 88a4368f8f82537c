import contextlib
import os
import socket
import time
from dataclasses import replace
from pathlib import Path

import pytest

from nova_gpu.demo.sysfs import A100
from nova_gpu.model import reading as q
from nova_gpu.model.card import Host, Hypervisor
from nova_gpu.model.reading import Reading, Xid
from nova_gpu.telemetry.source import Settings, TelemetryError
from nova_gpu.telemetry.sources.kernel_log import KernelLogSource
from nova_gpu.telemetry.store import Store
from tests.support import cards_in, shared
from tests.telemetry.rig import CARD, Given, Series, metrics, monitor_of

LINE = "NVRM: Xid (PCI:0000:3b:00): {}, pid=1, name=a\n"
AT_LOADING = """[ 3.1] NVRM: The NVIDIA GPU 0000:3b:00.0
       NVRM: (PCI ID: 10de:26b5) installed in this system has
       NVRM: fallen off the bus and is not responding to commands."""


def source_of(path):
    return KernelLogSource(Settings(kernel_log=path))


def test_a_real_log():
    log = shared("captures/nvidia-xid/dmesg-with-xid-119.log")
    series = metrics("--source", "kernel-log", "--kernel-log", log)
    assert series.value("xid_events_total", address="0000:9b:00.0", xid="119") == 5
    assert series.value("fault", fault="xid-119") == 1


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("[ 12.5] NVRM: Xid (0000:3B:00): 48, An uncorrectable error", [48]),
        ("Feb 23 16:24:18 gpu-1 kernel: [1.0] NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 94, x", [94]),
        ("\ufeff4,17,123,-;NVRM: Xid (PCI:0000:3b:00): 13, x\r", [13]),
        ("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", [79]),
        (LINE.format(79) + "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", [79]),
        (AT_LOADING, [79]),
        ("NVRM: GPU at PCI:0000:3b:00: GPU-5096\nNVRM: has fallen off the bus", []),
        ("NVRM: Xid (PCI:0000:3b:00): 13, name=fallen off the bus", [13]),
        ('audit: apparmor="DENIED" name="NVRM: Xid (PCI:0000:3b:00): 79, "', []),
        ("nvidia-nvswitch3: SXid (PCI:0000:3b:00.0): 12028, Non-fatal", []),
    ],
)
def test_the_forms_of_a_report(tmp_path, text, numbers):
    (tmp_path / "log").write_text(text + "\n", encoding="utf-8")
    assert source_of(tmp_path / "log").read(()).xids == [Xid(CARD, n) for n in numbers]


def test_a_file_is_read_once_across_restarts_and_rotation(tmp_path):
    log = tmp_path / "log"
    log.write_text(LINE.format(13) + "NVRM: Xid (PCI:0000:3b:00): 7")
    first = source_of(log).read(())
    with log.open("a") as file:
        file.write("9, lost\n")
    source = source_of(log)
    source.resume(first.bookmark)
    numbers = [[xid.number for xid in s.xids] for s in (first, source.read(()), source.read(()))]
    assert numbers == [[13], [79], []]
    log.write_text(LINE.format(31) * 3)
    assert len(source.read(()).xids) == 3


@pytest.fixture
def kernel(monkeypatch):
    """Like /dev/kmsg, a datagram socket gives one record to each read."""
    kernel, device = socket.socketpair(type=socket.SOCK_DGRAM)
    device.setblocking(False)
    monkeypatch.setattr(os, "open", lambda *_: os.dup(device.fileno()))
    with kernel, device:
        yield kernel


def test_records_of_the_device(kernel):
    def read(bookmark):
        kernel.send(f"4,7,1,-;{LINE.format(13)} SUBSYSTEM=pci\n".encode())
        kernel.send(f"4,8,1,-;a: {LINE.format(48)}".encode())
        kernel.send(b"4,9,1,-;NVRM: The NVIDIA GPU 0000:3b:00.0\\x0aNVRM: fallen off the bus\n")
        source = source_of(Path(os.devnull))
        source.resume(bookmark)
        sample = source.read(())
        source.close()
        return [xid.number for xid in sample.xids], sample.bookmark

    numbers, bookmark = read("")
    assert (numbers, read(bookmark)[0], read("another-boot 9")[0]) == ([13, 79], [], [13, 79])


@pytest.mark.parametrize(("name", "message"), [("absent", "No such file"), (".", "nor a file")])
def test_a_log_that_cannot_be_read(tmp_path, name, message):
    with pytest.raises(TelemetryError, match=message):
        source_of(tmp_path / name).read(())


@pytest.mark.parametrize(
    ("before", "heeded"),
    [
        ("", True),
        ("<4>[ 1.5] ", True),
        ("[Sun Feb 23 16:24:18 2025] ", True),
        ("kern  :warn  : 2025-02-23T16:24:18,123456+00:00 ", True),
        ("2025-02-23T16:24:18.1+01:00 gpu-1.example kernel: ", True),
        ("Feb  3 16:24:18 gpu-1 kernel: [ 1.5] [ T123] ", True),
        ("Feb 23 16:24:18 gpu-1 alice: ", False),
        ("Feb 23 16:24:18 gpu-1 alice: kernel: ", False),
        ("Feb 23 16:24:18 gpu-1 sshd: Invalid user ", False),
        ("Feb 23 16:24:18 gpu-1 kernel: usb 1-1: Product: ", False),
        ("12,17,123,-;", False),
        ("<12>[ 1.5] ", False),
    ],
)
def test_only_the_kernels_own_lines_count(tmp_path, before, heeded):
    (tmp_path / "log").write_text(before + LINE.format(79))
    assert bool(source_of(tmp_path / "log").read(()).xids) is heeded


def test_the_end_of_a_long_line_is_not_a_line(tmp_path):
    (tmp_path / "log").write_text("alice: ".ljust(8192) + LINE.format(79))
    assert source_of(tmp_path / "log").read(()).xids == []


@pytest.mark.parametrize(
    "record",
    [
        f"12,7,1,-;{LINE.format(79)}",
        f"4,7,1,-;NVRM: VM name: a\\x0a{LINE.format(79)}",
        "4,7,1,-;NVRM: VM name: a\\x0aNVRM: GPU 0000:3b:00.0: GPU has fallen off the bus",
    ],
)
def test_records_that_a_program_wrote_or_that_quote_one(kernel, record):
    kernel.send(record.encode())
    with contextlib.closing(source_of(Path(os.devnull))) as source:
        assert source.read(()).xids == []


def test_only_records_from_before_the_first_start_are_old(kernel):
    with contextlib.closing(source_of(Path(os.devnull))) as source:
        kernel.send(f"4,7,1,-;{LINE.format(79)}".encode())
        first = source.read(())
        kernel.send(f"4,8,2,-;{LINE.format(79)}".encode())
        assert [xid.old for xid in (*first.xids, *source.read(()).xids)] == [True, False]


@pytest.mark.parametrize(
    ("values", "faults"),
    [
        ({q.TEMPERATURE: 40}, ()),
        ({}, ("xid-119",)),
        ({q.TEMPERATURE: 40, q.RESET_REQUIRED: 1}, ("reset-required",)),
    ],
)
def test_at_the_first_start_an_old_xid_spares_a_card_that_works(tmp_path, values, faults):
    (tmp_path / "log").write_text(LINE.format(119))
    slower = Given(Reading(CARD, values), before=lambda: time.sleep(0.05))
    monitor = monitor_of(source_of(tmp_path / "log"), slower)
    monitor.poll()
    assert monitor.faults("", CARD) == faults
    assert Series.of(monitor).value("xid_events_total") == 1


@pytest.mark.parametrize("first", ["", "[ 0.0] Linux\n"])
def test_an_xid_while_the_agent_was_down_is_not_old(tmp_path, first):
    for text in (first, first + LINE.format(119)):
        (tmp_path / "log").write_text(text)
        sources = source_of(tmp_path / "log"), Given(Reading(CARD, {q.TEMPERATURE: 40}))
        monitor = monitor_of(*sources, store=Store(tmp_path / "health.json"))
        monitor.poll()
    assert monitor.faults("", CARD) == ("xid-119",)


@pytest.mark.parametrize(("vendor", "up"), [("10de", 0), ("1002", None)])
def test_the_log_is_missed_only_by_nvidias_cards(tmp_path, sysfs, vendor, up):
    sysfs.passthrough(CARD, A100, driver=None)
    cards = tuple(replace(card, vendor_id=vendor) for card in cards_in(sysfs.root))
    monitor = monitor_of(source_of(tmp_path / "absent"))
    monitor.discovered(Host(Hypervisor.KVM, cards))
    monitor.poll()
    assert Series.of(monitor).value("source_up") == up


def recovery(action):
    return f"NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x9 () to {action}\n"


@pytest.mark.parametrize(
    ("actions", "sick"),
    [
        (["0x1 (GPU Reset Required)"], True),
        (["0x4 (Drain and Reset)"], True),
        (["0x0 (None)", "0x2 (Node Reboot Required)"], True),
        (["0x0 (None)"], False),
        (["0x3 (Drain P2P)"], False),
        (["0x5 (Recover IMEX Domain)"], False),
        (["0x1 (GPU Reset Required)", "0x0 (None)"], False),
    ],
)
def test_xid_154_is_a_fault_while_it_asks_for_a_reset(tmp_path, actions, sick):
    (tmp_path / "log").write_text("".join(map(recovery, actions)))
    monitor = monitor_of(source_of(tmp_path / "log"))
    monitor.poll()
    assert monitor.faults("", CARD) == (("reset-required",) if sick else ())
    assert Series.of(monitor).value("xid_events_total") == len(actions)


def test_xid_154_is_not_judged_by_half_a_line(tmp_path):
    source, line = source_of(tmp_path / "log"), recovery("0x2 (Node Reboot Required)")
    (tmp_path / "log").write_text(line[:60])
    assert source.read(()).xids == []
    (tmp_path / "log").write_text(line)
    assert source.read(()).xids == [Xid(CARD, 154)]
