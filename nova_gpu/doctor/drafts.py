"""Run the doctor's checks on settings that are not written yet."""

from __future__ import annotations

import dataclasses
from typing import Sequence

from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor.examine import DoctorInputs, examine
from nova_gpu.doctor.finding import Code, Finding, Severity
from nova_gpu.doctor.release import built_in
from nova_gpu.errors import ConfigError
from nova_gpu.layout.conf_files import File

# With an error of these kinds a service does not start. The others are mostly of hardware that
# `layout apply` has yet to change.
_FATAL = (Code.CONFIG_UNREADABLE, Code.OPTION_INVALID)


def check_sources(files: Sequence[File]) -> None:
    """Raise ConfigError for a file whose meaning is unsure, so that nothing is built on it."""
    for file in files:
        found = examine(DoctorInputs([file]))
        _refuse([each for each in found if each.code is Code.CONFIG_UNREADABLE])
        _refuse([each for each in found if each.code is Code.OPTION_IGNORED])
        for setting in file.settings:
            if setting.key == "enabled_filters":
                names = [name.strip() for name in setting.text.split(",")]
                for odd in (name for name in names if name and not name.isidentifier()):
                    raise ConfigError(
                        f"{setting} holds {odd[:60]!r}, which is no filter's name; leave only "
                        "names and commas on the line"
                    )


def check(
    files: Sequence[File], drafted: Sequence[File], machine: Machine | None, release: int
) -> list[Finding]:
    """Return the errors and warnings once `files` are as `drafted`, or raise for a fatal one."""
    hardware = dataclasses.replace(machine, domains=None) if machine else None
    after = examine(DoctorInputs(drafted, machine=hardware, release=built_in(release)))
    before = examine(DoctorInputs(files, release=built_in(release)))
    fatal = list(_FATAL)
    # A compute host's nova.conf may have the filters of long ago, which no service reads.
    if any(file.has("filter_scheduler") and file not in files for file in drafted):
        fatal.append(Code.FILTER_UNAVAILABLE)
        # The draft has the same names as the operator's file, which is the one to correct.
        if any(each.code is Code.FILTER_UNAVAILABLE for each in after):
            own = (f for f in before if f.code is Code.FILTER_UNAVAILABLE)
            hint = "; or give --nova-release, or --role compute if no scheduler reads that file"
            _refuse([dataclasses.replace(each, remedy=each.remedy + hint) for each in own])
    # Such a host starts, and then gets no server with a PCI device.
    if all(each.code is not Code.PCI_NOT_REPORTED for each in before):
        fatal.append(Code.PCI_NOT_REPORTED)
    _refuse([each for each in after if each.code in fatal])
    return [each for each in after if each.severity is not Severity.INFO]


def _refuse(findings: Sequence[Finding]) -> None:
    errors = [f"{f.message}; {f.remedy}" for f in findings if f.severity is Severity.ERROR]
    if errors:
        raise ConfigError("nothing was written, because Nova would fail: " + "\n".join(errors))
