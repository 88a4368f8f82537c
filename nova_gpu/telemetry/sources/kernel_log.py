"""NVIDIA's Xids, from /dev/kmsg or from a file of the kernel's messages."""

from __future__ import annotations

import os
import re
import stat
import zlib
from typing import BinaryIO, Iterable, Iterator, Sequence

from nova_gpu.hardware import boot
from nova_gpu.model.health import CardStatus
from nova_gpu.model.names import pci_address
from nova_gpu.model.reading import Xid
from nova_gpu.policy.xids import OFF_THE_BUS
from nova_gpu.telemetry.source import Sample, Settings, Source, TelemetryError

_SLOT = r"((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[01][0-9a-f])"
_XID = re.compile(rf"Xid \((?:PCI:)?{_SLOT}(?:\.[0-7])?[^)]*\): *(\d{{1,4}})\b", re.IGNORECASE)
_NAMED = re.compile(rf"(?:The NVIDIA )?GPU (?:at )?(?:PCI:)?{_SLOT}", re.IGNORECASE)
# Only a time, a level and a host may come first, since other messages quote what users wrote.
_DRIVERS_LINE = re.compile(r"[\w :.,+<>-]{0,120}?(?:\[[^\]]{0,40}\] *)?NVRM: (.*)")
_LINE_BYTES = 8192
_HEAD_BYTES = 256


def parse(messages: Iterable[str]) -> list[Xid]:
    """A lost card is reported with an Xid, without one, or both; the last counts once."""
    xids: list[Xid] = []
    named, lines_left = "", 0
    for message in messages:
        lines_left -= 1
        if match := _XID.match(message):
            nonfatal = 144 <= int(match[2]) <= 150 and " Nonfatal " in message
            xids.append(Xid(pci_address(f"{match[1]}.0"), int(match[2]), nonfatal))
            continue
        if match := _NAMED.match(message):
            # When the driver is loaded, it takes three lines from the address to the verdict.
            named, lines_left = pci_address(f"{match[1]}.0"), 3 if message.startswith("The") else 1
        lost = Xid(named, OFF_THE_BUS)
        if lines_left > 0 and "fallen off the bus" in message and xids[-1:] != [lost]:
            xids.append(lost)
    return xids


class KernelLogSource(Source):
    """The bookmark is the log's identity and a place in it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._identity, self._place = "", -1
        self._device: int | None = None

    def resume(self, bookmark: str) -> None:
        identity, _, place = bookmark.rpartition(" ")
        if place.isdecimal():
            self._identity, self._place = identity, int(place)

    def read(self, cards: Sequence[CardStatus]) -> Sample:
        path = self.settings.kernel_log
        try:
            mode = path.stat().st_mode
            if stat.S_ISREG(mode):
                with path.open("rb") as file:
                    xids = parse(self._lines(file))
            elif stat.S_ISCHR(mode):
                xids = parse(self._records())
            else:
                raise TelemetryError(f"{path} is neither /dev/kmsg nor a file")
        except OSError as error:
            self.close()
            hint = "; it takes CAP_SYSLOG" if isinstance(error, PermissionError) else ""
            raise TelemetryError(f"cannot read {path}: {error.strerror}{hint}") from error
        # A bookmark is written to disk, and other messages are harmless to read again.
        return Sample(xids=xids, bookmark=f"{self._identity} {self._place}" if xids else None)

    def close(self) -> None:
        if self._device is not None:
            os.close(self._device)
            self._device = None

    def _records(self) -> Iterator[str]:
        if self._device is None:
            self._device = os.open(self.settings.kernel_log, os.O_RDONLY | os.O_NONBLOCK)
            if self._identity != boot.boot_id():
                self._identity, self._place = boot.boot_id(), -1
        while True:
            try:
                record = os.read(self._device, _LINE_BYTES).decode(errors="replace")
            except BrokenPipeError:
                continue  # The ring overtook us, and the next read gives its oldest record.
            except BlockingIOError:
                return
            head = re.match(r"\d+,(\d+),[^;]*;(.*)", record)
            if not record:
                return
            if head is None:
                raise TelemetryError(f"{self.settings.kernel_log} is not the kernel's log")
            if int(head[1]) > self._place:
                self._place = int(head[1])
                if head[2].startswith("NVRM: "):
                    yield from (part[len("NVRM: ") :] for part in head[2].split(r"\x0a"))

    def _lines(self, file: BinaryIO) -> Iterator[str]:
        # A rotated file has another first line, even if it has the same inode and a greater size.
        identity = f"{zlib.crc32(file.readline(_HEAD_BYTES)):08x}"
        if identity != self._identity or os.fstat(file.fileno()).st_size < self._place:
            self._identity, self._place = identity, 0
        file.seek(self._place)
        while line := file.readline(_LINE_BYTES):
            # The rest of a line may be on its way. An Xid is whole once its number has ended.
            if not (line.endswith(b"\n") or len(line) == _LINE_BYTES or b", " in line):
                return
            self._place += len(line)
            text = line.decode("utf-8-sig", errors="replace") if b"NVRM: " in line else ""
            if match := _DRIVERS_LINE.match(re.sub(r"^\d+,\d+,\d+,[^;]*;", "", text)):
                yield match[1]
