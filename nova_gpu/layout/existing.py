"""Read the configuration that is there before `layout render` writes."""

from __future__ import annotations

import dataclasses
import fnmatch
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterable, Mapping, Sequence

import yaml
from oslo_config import cfg

from nova_gpu.errors import ConfigError
from nova_gpu.layout import novaconf, present, settings
from nova_gpu.layout.novaconf import SchedulerSettings
from nova_gpu.model import resource_names
from nova_gpu.model.card import Card, Mode
from nova_gpu.model.layout import Assignment, Layout, Present
from nova_gpu.model.release import NovaTarget

_OURS = (settings.COMPUTE_FILE, settings.CONTROLLER_FILE, settings.ALIAS_FILE.format(name="*"))
_FILTERS = ("filter_scheduler", novaconf.ENABLED_FILTERS)
_REPORT = cfg.BoolOpt("report_in_placement")
_IN_PLACEMENT = cfg.BoolOpt("pci_in_placement")


@dataclass(frozen=True)
class NovaFiles:
    """Nova's files: the `local` ones under `root`, which plays /etc, and those `given` beside."""

    root: Path
    local: Sequence[Path]
    given: Sequence[Path] = ()

    @property
    def by_hand(self) -> list[Path]:
        """A file that is both local and given counts once."""
        local = {path.resolve() for path in self.local}
        others = (path for path in self.given if path.resolve() not in local)
        return [path for path in (*self.local, *others) if not _is_ours(path)]

    def ours(self, name: str = "*") -> list[Path]:
        """Those that we wrote. A given one is another host's if this host has its own folder."""
        found = filter(_is_ours, self.local or self.given)
        return [path for path in found if fnmatch.fnmatchcase(path.name, Path(name).name)]

    @property
    def every(self) -> list[Path]:
        return in_order([*self.by_hand, *self.ours()])

    def compute(self, cards: Sequence[Card], target: NovaTarget) -> Present:
        """What nova-compute offers of these cards."""
        conf, ours = novaconf.load(self.every), novaconf.load(self.ours(settings.COMPUTE_FILE))
        by_hand = novaconf.load(in_order(self.by_hand))
        effective, written, own = map(novaconf.compute_settings, (conf, ours, by_hand))
        reported = bool(novaconf.value(conf, "pci", _REPORT))
        typed, unmatched_types = present.by_types(cards, effective, target)
        ours_pci, unmatched = present.by_our_specs(cards, written.device_specs, target, reported)
        own_pci = [
            a for c in cards for a in present.by_specs(c, own.device_specs, target, reported)
        ]
        remotefx = [
            Assignment(card, card.mode, None, (card.address,), 0, resource_names.REMOTEFX_CLASS)
            for card in cards
            if card.mode is Mode.REMOTEFX and effective.remotefx
        ]
        limit = cfg.IntOpt("max_instances")
        return Present(
            typed=tuple(typed),
            written=(*ours_pci, *(remotefx if written.remotefx else ())),
            by_hand=(*own_pci, *(remotefx if own.remotefx else ())),
            unmatched=(*unmatched_types, *unmatched),
            has_gpu_settings=bool(
                effective.mdev_types
                or self.ours(settings.COMPUTE_FILE)
                or own_pci
                or remotefx
                or any(present.gpu_specs(cards, own.device_specs, target))
            ),
            types_written=_sets(self.ours(settings.COMPUTE_FILE), "devices", novaconf.MDEV_TYPES),
            types_by_hand=bool(own.mdev_types),
            limited_types=frozenset(
                kind.id for kind in own.mdev_types if novaconf.value(conf, f"mdev_{kind.id}", limit)
            ),
            has_other_devices=any(not spec.get("physical_network") for spec in own.device_specs),
            reported=reported,
            report_written=bool(novaconf.value(ours, "pci", _REPORT)),
            scheduled_in_placement=bool(novaconf.value(conf, "filter_scheduler", _IN_PLACEMENT)),
        )

    def aliases_by_hand(self) -> set[str]:
        found = novaconf.compute_settings(novaconf.load(self.by_hand)).aliases
        return {str(alias.get("name")).strip() for alias in found}

    def scheduler(self, layout: Layout, insisted: bool) -> SchedulerSettings | None:
        """The scheduler's settings, or None if no file tells which filters the cloud has.

        A compute host's nova.conf names no filters, and neither does that of a scheduler with
        Nova's defaults. So only a given file counts as the latter, and one that looks like a
        compute host's only if the operator `insisted`.
        """
        name = Path(settings.CONTROLLER_FILE).name
        ours = [path for path in (*self.local, *self.given) if path.name == name][-1:]
        given = [path for path in self.given if not _is_ours(path)]
        is_schedulers = bool(given) and (insisted or not _is_computes(given))
        if not (is_schedulers or ours or _sets(self.by_hand, *_FILTERS)):
            return None
        # Our file has the only copy of an option that has since been taken out of nova.conf.
        found = novaconf.scheduler_settings(novaconf.load([*ours, *self.by_hand]))
        earlier_conf = novaconf.load(ours)
        earlier = novaconf.scheduler_settings(earlier_conf)
        if ours and not is_schedulers:
            # It may have been rendered from another file than the one that is here.
            found = dataclasses.replace(
                found,
                enabled_filters=_joined(found.enabled_filters, earlier.enabled_filters),
                weight_classes=_joined(found.weight_classes, earlier.weight_classes),
            )
        if layout.max_candidates is not None:
            limit = novaconf.scheduler_settings(novaconf.load(self.by_hand)).max_results
        else:
            limit = max(found.max_results, earlier.max_results if ours else 0)
        in_placement = novaconf.value(earlier_conf, "filter_scheduler", _IN_PLACEMENT)
        return dataclasses.replace(found, max_results=limit, pci_in_placement=in_placement)

    def sets_scheduler_options(self) -> bool:
        return novaconf.scheduler_settings(novaconf.load(self.by_hand)) != SchedulerSettings()

    def with_drafts(self, drafts: Mapping[str, str], folder: Path) -> NovaFiles:
        """The files as they would be with these, which are written under a scratch folder."""
        new = []
        for name, text in drafts.items():
            if _is_ours(Path(name)):
                new.append(folder / name)
                new[-1].parent.mkdir(parents=True, exist_ok=True)
                new[-1].write_text(text, encoding="utf-8")
        kept = [path for path in self.ours() if all(path.name != each.name for each in new)]
        return NovaFiles(folder, [*self.by_hand, *kept, *new])

    def overrider(self, draft: str) -> Path | None:
        """A file that is read after our compute file, and would undo part of this text of it."""
        with tempfile.TemporaryDirectory() as scratch:
            after = self.with_drafts({settings.COMPUTE_FILE: draft}, Path(scratch))
            (ours,) = after.ours(settings.COMPUTE_FILE)
            paths = after.every
            for later in paths[paths.index(ours) + 1 :]:
                if _single_valued([ours, later]) != _single_valued([later, ours]):
                    return later
        return None

    def providers(self) -> tuple[list[Mapping[str, Any]], set[str]]:
        """The entries of our provider file, and the names that the operator's own files use."""
        ours, names = self.root / settings.PROVIDER_FILE, set()
        for path in sorted(ours.parent.glob("*.yaml")):
            if path != ours:
                names |= {str(each["identification"].get("name")) for each in _providers(path)}
        return _providers(ours) if ours.exists() else [], names


def placement_options(paths: Sequence[Path]) -> dict[str, str | None]:
    """Those of our Placement options that are set: as our file has them, or else None."""
    ours = [path for path in paths if path.name == Path(settings.PLACEMENT_FILE).name]
    every, written = novaconf.load(paths), novaconf.load(ours)
    return {
        name: novaconf.value(written, group, cfg.StrOpt(name))
        for group, name in settings.PLACEMENT_DEFAULTS
        if novaconf.value(every, group, cfg.StrOpt(name)) is not None
    }


def in_order(paths: Iterable[Path]) -> list[Path]:
    """As a service reads them by default: the main files, and then the drop-ins by name."""
    return sorted(paths, key=lambda path: path.name if path.parent.suffix == ".d" else "")


def _is_ours(path: Path) -> bool:
    return any(fnmatch.fnmatchcase(path.name, Path(name).name) for name in _OURS)


def _sets(paths: Sequence[Path], group: str, option: cfg.Opt) -> bool:
    as_text = cfg.StrOpt(option.name, deprecated_opts=option.deprecated_opts)
    return novaconf.value(novaconf.load(paths), group, as_text) is not None


def _is_computes(paths: Sequence[Path]) -> bool:
    offered = novaconf.compute_settings(novaconf.load(paths))
    has_driver = _sets(paths, "DEFAULT", cfg.StrOpt("compute_driver"))
    return has_driver or bool(offered.device_specs or offered.mdev_types)


def _joined(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))


def _single_valued(paths: Sequence[Path]) -> object:
    conf = novaconf.load(paths)
    found = novaconf.compute_settings(conf)
    return found.mdev_types, found.remotefx, novaconf.value(conf, "pci", _REPORT)


def _providers(path: Path) -> list[Mapping[str, Any]]:
    try:
        entries = (yaml.safe_load(path.read_bytes()) or {}).get("providers") or []
        return [{**each, "identification": dict(each["identification"])} for each in entries]
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ConfigError(f"{path} is no provider configuration that Nova reads") from error
