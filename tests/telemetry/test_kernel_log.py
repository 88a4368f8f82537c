import os
import socket
from pathlib import Path

import pytest

from nova_gpu.model.reading import Xid
from nova_gpu.telemetry.source import Settings, TelemetryError
from nova_gpu.telemetry.sources.kernel_log import KernelLogSource
from tests.support import shared
from tests.telemetry.rig import CARD, metrics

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


def test_records_of_the_device(monkeypatch):
    """Like /dev/kmsg, a datagram socket gives one record to each read."""
    kernel, device = socket.socketpair(type=socket.SOCK_DGRAM)
    device.setblocking(False)
    monkeypatch.setattr(os, "open", lambda *_: os.dup(device.fileno()))

    def read(bookmark):
        kernel.send(f"4,7,1,-;{LINE.format(13)} SUBSYSTEM=pci\n".encode())
        kernel.send(f"4,8,1,-;a: {LINE.format(48)}".encode())
        kernel.send(b"4,9,1,-;NVRM: The NVIDIA GPU 0000:3b:00.0\\x0aNVRM: fallen off the bus\n")
        source = source_of(Path(os.devnull))
        source.resume(bookmark)
        sample = source.read(())
        source.close()
        return [xid.number for xid in sample.xids], sample.bookmark

    with kernel, device:
        numbers, bookmark = read("")
        assert (numbers, read(bookmark)[0], read("another-boot 9")[0]) == ([13, 79], [], [13, 79])


@pytest.mark.parametrize(("name", "message"), [("absent", "No such file"), (".", "nor a file")])
def test_a_log_that_cannot_be_read(tmp_path, name, message):
    with pytest.raises(TelemetryError, match=message):
        source_of(tmp_path / name).read(())
