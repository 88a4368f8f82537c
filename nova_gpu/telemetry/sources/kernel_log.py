"""NVIDIA's Xids, from /dev/kmsg or from a file of the kernel's messages."""

from __future__ import annotations

import os
import re
import stat
import zlib
from dataclasses import replace
from typing import BinaryIO, Iterable, Iterator, Sequence

from nova_gpu.hardware import processes
from nova_gpu.model.health import CardStatus
from nova_gpu.model.pci_address import pci_address
from nova_gpu.model.reading import Xid
from nova_gpu.telemetry.source import NotInstalled, Sample, Settings, Source, TelemetryError
from nova_gpu.telemetry.xids import OFF_THE_BUS, RECOVERY_CHANGED, RESETS

_SLOT = r"((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[01][0-9a-f])"
_XID = re.compile(rf"Xid \((?:PCI:)?{_SLOT}(?:\.[0-7])?[^)]*\): *(\d{{1,4}})\b", re.IGNORECASE)
_NAMED = re.compile(rf"(?:The NVIDIA )?GPU (?:at )?(?:PCI:)?{_SLOT}", re.IGNORECASE)
_NEW_ACTION = re.compile(r"recovery action changed from .* to 0x([0-9a-f]+) \([^()]*\)\s*$")
# Only a level, a time and a host may come first, since other messages quote what users wrote.
_DRIVERS_LINE = re.compile(
    r"""(?: [0-7],\d+,\d+,[^;]*;                      # a copy of /dev/kmsg
          | <[0-7]> | kern\ *:\w+\ *:\                # dmesg's levels
          | (?:(?:(?!:\ ).){0,120}\ )?kernel:\        # syslog and the journal
        )?
        (?:\d[\dT:.,+-]{0,40}\ )? (?:\[[^\]]{0,40}\]\ *){0,2} \s* NVRM:\ (.*)""",
    re.VERBOSE,
)
# A greater priority has a facility, which the kernel forces on whatever a program writes.
_KERNELS_PRIORITIES = range(8)
_LINE_BYTES = 8192
_HEAD_BYTES = 256


def parse(messages: Iterable[str]) -> list[Xid]:
    """Return the Xids in the driver's messages. A lost card counts once, with or without one."""
    xids: list[Xid] = []
    named, lines_left = "", 0
    for message in messages:
        lines_left -= 1
        if match := _XID.match(message):
            number = int(match[2])
            xid = Xid(pci_address(f"{match[1]}.0"), number, _is_nonfatal(number, message))
            if number == RECOVERY_CHANGED and xid.nonfatal:
                # The driver has taken back what it asked for earlier.
                xids = [xid if each == Xid(xid.address, number) else each for each in xids]
            xids.append(xid)
            continue
        if match := _NAMED.match(message):
            # When the driver is loaded, it takes three lines from the address to the verdict.
            named, lines_left = pci_address(f"{match[1]}.0"), 3 if message.startswith("The") else 1
        lost = Xid(named, OFF_THE_BUS)
        if lines_left > 0 and "fallen off the bus" in message and xids[-1:] != [lost]:
            xids.append(lost)
    return xids


def _is_nonfatal(number: int, message: str) -> bool:
    if number == RECOVERY_CHANGED:
        action = _NEW_ACTION.search(message)
        return action is None or int(action[1], 16) not in RESETS
    return 144 <= number <= 150 and " Nonfatal " in message


def _is_whole(line: bytes) -> bool:
    """Return whether enough of a line is there, since the rest may be on its way."""
    if line.endswith(b"\n") or len(line) == _LINE_BYTES:
        return True
    if b"): 154, " in line:
        return bool(_NEW_ACTION.search(line.decode(errors="replace")))
    return b", " in line  # Any other Xid is whole once its number has ended.


class KernelLogSource(Source):
    """The source of Xids. Its bookmark is the log's identity and a place in it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._identity, self._place = "", -1
        self._device: int | None = None
        self._ever_read = False

    def resume(self, bookmark: str) -> None:
        self._ever_read = True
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
            vendors = {status.card.vendor_id for status in cards if status.card}
            failure = NotInstalled if vendors and "10de" not in vendors else TelemetryError
            raise failure(f"cannot read {path}: {error.strerror}{hint}") from error
        first, self._ever_read = not self._ever_read, True
        # A bookmark is written to disk, and other messages are harmless to read again.
        bookmark = f"{self._identity} {self._place}" if xids or first else None
        return Sample(xids=[replace(xid, old=first) for xid in xids], bookmark=bookmark)

    def close(self) -> None:
        if self._device is not None:
            os.close(self._device)
            self._device = None

    def _records(self) -> Iterator[str]:
        if self._device is None:
            self._device = os.open(self.settings.kernel_log, os.O_RDONLY | os.O_NONBLOCK)
            if self._identity != processes.boot_id():
                self._identity, self._place = processes.boot_id(), -1
        while True:
            try:
                record = os.read(self._device, _LINE_BYTES).decode(errors="replace")
            except BrokenPipeError:
                continue  # The ring overtook us, and the next read gives its oldest record.
            except BlockingIOError:
                return
            head = re.match(r"(\d+),(\d+),[^;]*;(.*)", record)
            if not record:
                return
            if head is None:
                raise TelemetryError(f"{self.settings.kernel_log} is not the kernel's log")
            if int(head[2]) > self._place:
                self._place = int(head[2])
                if int(head[1]) in _KERNELS_PRIORITIES and head[3].startswith("NVRM: "):
                    # It stays one message, since its later lines may be a user's text.
                    yield head[3][len("NVRM: ") :].replace(r"\x0aNVRM:", "")

    def _lines(self, file: BinaryIO) -> Iterator[str]:
        # A rotated file has another first line, even if it has the same inode and a greater size.
        identity = f"{zlib.crc32(file.readline(_HEAD_BYTES)):08x}"
        if identity != self._identity or os.fstat(file.fileno()).st_size < self._place:
            self._identity, self._place = identity, 0
        file.seek(max(self._place - 1, 0))
        at_start = self._place == 0 or file.read(1) == b"\n"
        while line := file.readline(_LINE_BYTES):
            if not _is_whole(line):
                return
            self._place += len(line)
            wanted, at_start = at_start and b"NVRM: " in line, line.endswith(b"\n")
            if wanted and (match := _DRIVERS_LINE.match(line.decode("utf-8-sig", "replace"))):
                yield match[1]
