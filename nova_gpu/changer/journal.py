"""The record on disk from which a change is resumed, wherever it was cut short."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import fcntl
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator

from nova_gpu.errors import ChangeError
from nova_gpu.model.layout import Layout, Rule, Use


class Stage(str, enum.Enum):
    WAITING = "waiting"  # Nothing on the host has been touched.
    CHANGING = "changing"  # nova-compute may be stopped.
    CHECKING = "checking"
    ENDING = "ending"


class Busy(ChangeError):
    code = "change-under-way"


@dataclass
class Entry:
    """One card of a change. With a `reason` it is going back, and if it is `stuck` it could not.

    `slots_before` are what Nova offered from it, by class. It is `touched` from just before its
    first step.
    """

    address: str
    shape: str
    wanted: Rule
    before: Rule
    slots_before: dict[str, int]
    touched: bool = False
    reason: str = ""
    stuck: bool = False

    @property
    def result(self) -> str:
        if not self.reason:
            return "done"
        return "cordoned" if self.stuck else "undone" if self.touched else "refused"


@dataclass
class Journal:
    """Cards that share a restart.

    `writes` has the path, the old text and the new text of each write to Nova's files that may
    have happened. `barred` is whether we told the scheduler to avoid the host.
    """

    entries: list[Entry]
    pci_in_placement: bool | None = None
    live_migration: bool | None = None
    by_hand: bool = False
    stage: Stage = Stage.WAITING
    writes: list[tuple[str, str | None, str]] = field(default_factory=list)
    barred: bool = False
    restarts: int = 0

    @property
    def layout(self) -> Layout:
        """The layout's settings for the whole host, as they were when the change began."""
        return Layout(pci_in_placement=self.pci_in_placement, live_migration=self.live_migration)


class JournalFile:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "journal.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only one to change this host. The kernel drops the lock with the process."""
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self.path.parent, os.O_RDONLY)
        except OSError as error:
            raise ChangeError(
                f"cannot use {self.path.parent}: {error.strerror}; run this as root"
            ) from error
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Busy("another change is under way on this host; try again after it") from None
            yield
        finally:
            os.close(descriptor)

    def load(self) -> Journal | None:
        try:
            data = json.loads(self.path.read_bytes())
            entries = [
                Entry(**{**each, "wanted": _rule(each["wanted"]), "before": _rule(each["before"])})
                for each in data["entries"]
            ]
            return Journal(**{**data, "entries": entries, "stage": Stage(data["stage"])})
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ChangeError(
                f"cannot read {self.path} ({error}); delete it, see that nova-compute runs, and "
                "change its cards again"
            ) from error

    def save(self, journal: Journal) -> None:
        draft = self.path.with_suffix(".new")
        try:
            with draft.open("w") as file:
                json.dump(dataclasses.asdict(journal), file, indent=1)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise ChangeError(f"cannot write {self.path}: {error.strerror}") from error

    def clear(self) -> None:
        self.path.unlink(missing_ok=True)


def _rule(data: dict[str, Any]) -> Rule:
    typed = {
        "addresses": tuple(data["addresses"]),
        "use": data["use"] and Use(data["use"]),
        "profiles": tuple(map(tuple, data["profiles"])),
        "shapes": tuple(map(_rule, data["shapes"])),
    }
    return Rule(**{**data, **typed})
