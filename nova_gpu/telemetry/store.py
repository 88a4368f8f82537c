"""Keep the health of cards, and each source's bookmark, across restarts."""

from __future__ import annotations

import dataclasses
import json
import logging
import os
from pathlib import Path
from typing import Any, Dict, Mapping, Tuple

from nova_gpu.model.health import Fault, Health

LOG = logging.getLogger(__name__)

# The member of a pool, or nothing, and the card's address.
Key = Tuple[str, str]
Bookmarks = Dict[str, str]


class Store:
    """The file of cards' health. If it cannot be used, the agent says so once and goes on."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._saved: dict[str, Any] | None = None
        self._failing = False

    def load(self) -> tuple[dict[Key, Health], Bookmarks]:
        if self._path is None:
            return {}, {}
        try:
            kept = json.loads(self._path.read_bytes())
            cards = {(str(c["host"]), str(c["address"])): _health(c) for c in kept["cards"]}
            return cards, {name: str(mark) for name, mark in kept["bookmarks"].items()}
        except FileNotFoundError:
            pass
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as e:
            LOG.warning("Cannot read %s, so faults are taken from Placement: %r", self._path, e)
        return {}, {}

    def save(self, cards: Mapping[Key, Health], bookmarks: Bookmarks) -> None:
        """Write only on a change."""
        if self._path is None:
            return
        entries = [_entry(key, health) for key, health in sorted(cards.items())]
        kept = {"cards": entries, "bookmarks": dict(bookmarks)}
        if kept == self._saved:
            return
        draft = self._path.with_suffix(".new")
        try:
            self._path.parent.mkdir(exist_ok=True)
            with draft.open("w", encoding="utf-8") as file:
                json.dump(kept, file, indent=1)
                file.flush()
                # A host with a failing card is likely to lose power next.
                os.fsync(file.fileno())
            os.replace(draft, self._path)
        except OSError as error:
            if not self._failing:
                LOG.warning(
                    "Cannot write %s: %s. Faults outlast a restart in Placement, but recoveries "
                    "do not; make the folder, or set [gpu_telemetry] state_dir",
                    self._path,
                    error.strerror,
                )
            self._failing = True
        else:
            self._saved, self._failing = kept, False


def _entry(key: Key, health: Health) -> dict[str, Any]:
    return {
        "host": key[0],
        "address": key[1],
        "uuid": health.uuid,
        "faults": [dataclasses.asdict(fault) for fault in health.faults],
        "accepted_errors": health.accepted_errors,
        "was_cleared": health.was_cleared,
    }


def _health(entry: Any) -> Health:
    return Health(
        tuple(Fault(str(f["code"]), float(f["since"]), str(f["boot"])) for f in entry["faults"]),
        entry["uuid"] and str(entry["uuid"]),
        float(entry["accepted_errors"]),
        bool(entry["was_cleared"]),
    )
