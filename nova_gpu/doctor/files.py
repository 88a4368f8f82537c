"""Checks of whether a service reads its files, and in the order that they were meant."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath
from typing import Iterator, Sequence

from nova_gpu.doctor.finding import Code, Finding, error, info, some
from nova_gpu.layout.conf_files import Conf, ConfLine, File

# These add up over the files, so that their order does not matter.
_REPEATED = ("available_filters", "alias", "device_spec", "passthrough_whitelist")
# The program that acts on each section.
_READERS = {
    "filter_scheduler": "nova-scheduler",
    "scheduler": "nova-scheduler",
    "pci": "nova-compute",
    "devices": "nova-compute",
    "placement": "placement-api",
    "workarounds": "placement-api",
}
_OPTION = re.compile(r"--config-(file|dir)[= ](\S+)")


def unreadable(files: Sequence[File]) -> Iterator[Finding]:
    for file in files:
        if file.problem:
            yield error(
                Code.CONFIG_UNREADABLE,
                f"Nova cannot read {file.path}: {file.problem}",
                "correct it before the service next starts",
            )


def invalid(conf: Conf) -> Iterator[Finding]:
    for setting, problem in conf.invalid.items():
        yield error(Code.OPTION_INVALID, f"{setting}: {problem}", "correct it")


def overridden(files: Sequence[File], commands: Sequence[Sequence[str]]) -> Iterator[Finding]:
    """Report the options in a main file that win over its drop-ins."""
    # oslo.config reads NAME.conf.d first, and then each `--config-file`, unless told otherwise.
    for position, main in enumerate(files):
        folder = f"{main.path.name}.d"
        dropins = [file for file in files if file.path.resolve().parent.name == folder]
        ours = {(s.section, s.key): s for file in dropins for s in file.settings}
        own = {(s.section, s.key): s for s in main.settings}
        clashes = [
            setting
            for name, setting in own.items()
            if name in ours and name[0] in _READERS and name[1] not in _REPEATED
            if _plain(setting) != _plain(ours[name])
        ]
        if not clashes:
            continue
        what = f"{some(s.key for s in clashes)} in {main.path}"
        remedy = (
            f"start the service with --config-dir {dropins[0].path.resolve().parent} after "
            f"--config-file, or take these options out of {main.path.name}"
        )
        readers = {_READERS[setting.section] for setting in clashes}
        running = [(r, c) for r in sorted(readers) for c in commands if _runs(c, r)]
        wrong = [reader for reader, command in running if _lets_win(command, main.path)]
        if wrong:
            message = f"{what} wins over {folder}, because of how {some(wrong)} was started"
            yield error(Code.DROPIN_OVERRIDDEN, message, remedy)
        elif any(files.index(file) < position for file in dropins):
            message = f"{what} wins over {folder}, which was given before it"
            yield error(Code.DROPIN_OVERRIDDEN, message, remedy)
        elif not running:
            message = f"{what} wins over {folder} if the service gets --config-file alone"
            yield info(Code.DROPIN_OVERRIDDEN, message, remedy)


def _plain(setting: ConfLine) -> str:
    return "".join(setting.text.lower().split())


def _runs(command: Sequence[str], program: str) -> bool:
    """Return whether the command runs the program, by itself or under its interpreter."""
    names = [PurePosixPath(word).name.rstrip(":") for word in command[:3]]
    return program in names and (names[0] == program or names[0].startswith("python"))


def _lets_win(command: Sequence[str], main: Path) -> bool:
    names = [PurePosixPath(path).name for _, path in _OPTION.findall(" ".join(command))]
    if main.name not in names:
        return False
    return f"{main.name}.d" not in names[names.index(main.name) :]
