"""Read the configuration that is there before `layout render` writes."""

from __future__ import annotations

import dataclasses
import fnmatch
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterable, Mapping, Sequence

import yaml
from oslo_config import cfg

from nova_gpu.errors import ConfigError
from nova_gpu.layout import conf_files, known_options, novaconf, present, settings, state
from nova_gpu.layout.conf_files import Conf, File
from nova_gpu.layout.known_options import MAX_INSTANCES
from nova_gpu.layout.novaconf import (
    ENABLED_FILTERS,
    PCI_IN_PLACEMENT,
    REPORT_IN_PLACEMENT,
    SchedulerSettings,
)
from nova_gpu.model import resource_names
from nova_gpu.model.card import Card, Mode, Profile
from nova_gpu.model.layout import Assignment, CardShapes, Layout, Present
from nova_gpu.model.release import NovaTarget

_OURS = (settings.COMPUTE_FILE, settings.CONTROLLER_FILE, settings.ALIAS_FILE.format(name="*"))


@dataclass(frozen=True)
class NovaFiles:
    """Nova's files: the `local` ones under `root`, which plays /etc, and those `given` beside."""

    root: Path
    local: Sequence[File]
    given: Sequence[File] = ()

    @property
    def by_hand(self) -> list[File]:
        """The operator's own files. One that is both local and given counts once."""
        local = {file.path.resolve() for file in self.local}
        others = (file for file in self.given if file.path.resolve() not in local)
        return [file for file in (*self.local, *others) if not _is_named(file, *_OURS)]

    def as_read_by(self, release: int) -> NovaFiles:
        """Return the files without the operator's lines that this release passes over."""

        def read(files: Sequence[File]) -> list[File]:
            pairs = zip(files, known_options.as_read_by(files, release))
            return [whole if _is_named(whole, *_OURS) else rest for whole, rest in pairs]

        return NovaFiles(self.root, read(self.local), read(self.given))

    def ours(self, name: str = "*") -> list[File]:
        """Return the files that we wrote. Where there are local ones, given ones are another's."""
        return [f for f in self.local or self.given if _is_named(f, *_OURS) and _is_named(f, name)]

    @property
    def conf(self) -> Conf:
        """The configuration that all the files make together."""
        return Conf(_in_order([*self.by_hand, *self.ours()]))

    def compute(self, cards: Sequence[Card], target: NovaTarget) -> Present:
        """Return what nova-compute offers of these cards."""
        conf, ours = self.conf, Conf(self.ours(settings.COMPUTE_FILE))
        by_hand = Conf(_in_order(self.by_hand))
        effective, written, own = map(novaconf.compute_settings, (conf, ours, by_hand))
        reported = conf.get("pci", REPORT_IN_PLACEMENT)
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
        shapes = {c.address: found for c in cards if (found := written.shapes_of(c))}
        return Present(
            typed=tuple(typed),
            written=(*ours_pci, *(remotefx if written.remotefx else ())),
            by_hand=(*own_pci, *(remotefx if own.remotefx else ())),
            unmatched=(*unmatched_types, *unmatched),
            has_gpu_settings=bool(
                effective.mdev_types
                or ours.files
                or own_pci
                or remotefx
                or any(present.gpu_specs(cards, own.device_specs, target))
            ),
            types_written=bool(ours.every("devices", novaconf.MDEV_TYPES)),
            types_by_hand=bool(own.mdev_types),
            limited_types=frozenset(
                kind.id for kind in own.mdev_types if conf.get(f"mdev_{kind.id}", MAX_INSTANCES)
            ),
            has_other_devices=any(not spec.get("physical_network") for spec in own.device_specs),
            reported=reported,
            report_written=ours.get("pci", REPORT_IN_PLACEMENT),
            scheduled_in_placement=bool(conf.get("filter_scheduler", PCI_IN_PLACEMENT)),
            live_migration=any(
                "live_migratable" in alias
                for alias in novaconf.compute_settings(Conf(self.ours())).aliases
            ),
            shapes=shapes,
            unlisted={card.address: _unlisted(card, shapes.get(card.address)) for card in cards},
        )

    def aliases_by_hand(self) -> set[str]:
        found = novaconf.compute_settings(Conf(self.by_hand)).aliases
        return {str(alias.get("name")).strip() for alias in found}

    def scheduler(self, layout: Layout, insisted: bool) -> SchedulerSettings | None:
        """Return the scheduler's settings, or None if no file tells which filters it has.

        A compute host's nova.conf names no filters, and neither does that of a scheduler with
        Nova's defaults. So only a given file counts as the latter, and one that looks like a
        compute host's only if the operator `insisted`.
        """
        every = *self.local, *self.given
        ours = [file for file in every if _is_named(file, settings.CONTROLLER_FILE)][-1:]
        given = [file for file in self.given if not _is_named(file, *_OURS)]
        is_schedulers = bool(given) and (insisted or not _is_computes(Conf(given)))
        by_hand = Conf(self.by_hand)
        if not (is_schedulers or ours or by_hand.every("filter_scheduler", ENABLED_FILTERS)):
            return None
        # Our file has the only copy of an option that has since been taken out of nova.conf.
        found = novaconf.scheduler_settings(Conf([*ours, *self.by_hand]))
        earlier = novaconf.scheduler_settings(Conf(ours))
        if ours and not is_schedulers:
            # It may have been rendered from another file than the one that is here.
            found = dataclasses.replace(
                found,
                enabled_filters=_joined(found.enabled_filters, earlier.enabled_filters),
                weight_classes=_joined(found.weight_classes, earlier.weight_classes),
            )
        if layout.max_candidates is not None:
            limit = novaconf.scheduler_settings(by_hand).max_results
        else:
            limit = max(found.max_results, earlier.max_results if ours else 0)
        in_placement = Conf(ours).get("filter_scheduler", PCI_IN_PLACEMENT)
        return dataclasses.replace(found, max_results=limit, pci_in_placement=in_placement)

    def sets_scheduler_options(self) -> bool:
        return novaconf.scheduler_settings(Conf(self.by_hand)) != SchedulerSettings()

    def with_drafts(self, drafts: Mapping[str, str]) -> NovaFiles:
        """Return the files as they would be with these texts, which are by path under `root`."""
        texts = {self.root / name: text for name, text in drafts.items() if name.endswith(".conf")}
        new = [conf_files.parse(path, text) for path, text in texts.items()]
        kept = [file for file in self.ours() if all(file.path.name != path.name for path in texts)]
        return NovaFiles(self.root, [*self.by_hand, *kept, *new])

    def overrider(self, draft: str) -> Path | None:
        """Return a file that is read after our compute file, and would undo part of this draft."""
        after = self.with_drafts({settings.COMPUTE_FILE: draft})
        (ours,), files = after.ours(settings.COMPUTE_FILE), after.conf.files
        for later in files[files.index(ours) + 1 :]:
            if _single_valued(Conf([ours, later])) != _single_valued(Conf([later, ours])):
                return later.path
        return None

    def providers(self) -> tuple[list[Mapping[str, Any]], set[str]]:
        """Return the entries of our provider file, and the names that the operator's files use."""
        ours, names = self.root / settings.PROVIDER_FILE, set()
        for path in sorted(ours.parent.glob("*.yaml")):
            if path != ours:
                names |= {str(each["identification"].get("name")) for each in _providers(path)}
        return _providers(ours) if ours.exists() else [], names


def placement_options(conf: Conf) -> dict[str, str | None]:
    """Return our Placement options that are set, with None for those that the operator set."""
    written = Conf([file for file in conf.files if _is_named(file, settings.PLACEMENT_FILE)])
    return {
        name: written.get(group, cfg.StrOpt(name))
        for group, name in settings.PLACEMENT_DEFAULTS
        if conf.every(group, cfg.StrOpt(name))
    }


def _unlisted(card: Card, shapes: CardShapes | None) -> tuple[Profile, ...]:
    if shapes and shapes.slicing and not card.profiles:
        card = dataclasses.replace(card, mode=shapes.slicing.mode, profiles=shapes.slicing.profiles)
    return tuple(state.unlisted(card))


def _in_order(files: Iterable[File]) -> list[File]:
    """Return the files as a service reads them: the main ones, and then the drop-ins by name."""
    return sorted(files, key=lambda file: file.path.name if file.path.parent.suffix == ".d" else "")


def _is_named(file: File, *patterns: str) -> bool:
    return any(fnmatch.fnmatchcase(file.path.name, Path(each).name) for each in patterns)


def _is_computes(conf: Conf) -> bool:
    offered = novaconf.compute_settings(conf)
    has_driver = conf.every("DEFAULT", cfg.StrOpt("compute_driver"))
    return bool(has_driver or offered.device_specs or offered.mdev_types)


def _joined(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))


def _single_valued(conf: Conf) -> object:
    found = novaconf.compute_settings(conf)
    return found.mdev_types, found.remotefx, conf.get("pci", REPORT_IN_PLACEMENT)


def _providers(path: Path) -> list[Mapping[str, Any]]:
    try:
        entries = (yaml.safe_load(path.read_bytes()) or {}).get("providers") or []
        return [{**each, "identification": dict(each["identification"])} for each in entries]
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ConfigError(f"{path} is no provider configuration that Nova reads") from error
