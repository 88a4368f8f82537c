"""Checks of each line of nova.conf: whether Nova reads it, and whether a later one undoes it."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from typing import Iterator, Sequence

from oslo_config import cfg

from nova_gpu.doctor.finding import Code, Finding, Severity, error, warning
from nova_gpu.doctor.release import NovaRelease, built_in
from nova_gpu.layout import known_options
from nova_gpu.layout.conf_files import Conf, ConfLine, File, odd_character, service_of
from nova_gpu.layout.known_options import MDEV_SECTION, VGPU_SECTION, KnownOption

_PRESENT_NAMES = {
    ("DEFAULT", "pci_alias"): ("pci", "alias"),
    ("DEFAULT", "pci_passthrough_whitelist"): ("pci", "device_spec"),
    ("DEFAULT", "scheduler_available_filters"): ("filter_scheduler", "available_filters"),
    ("DEFAULT", "scheduler_default_filters"): ("filter_scheduler", "enabled_filters"),
    ("DEFAULT", "scheduler_weight_classes"): ("filter_scheduler", "weight_classes"),
    ("pci", "passthrough_whitelist"): ("pci", "device_spec"),
    ("devices", "enabled_vgpu_types"): ("devices", "enabled_mdev_types"),
    (VGPU_SECTION, "device_addresses"): (MDEV_SECTION, "device_addresses"),
}
# No other section has options like these, so they are known for strays wherever they stand.
_GPU_KEYS = (
    *(key for pair in _PRESENT_NAMES.items() for _, key in pair),
    *("mdev_class", "report_in_placement", "pci_in_placement", "max_placement_results"),
)
_SOURCE_SECTION = "gpu_source_NAME"
_COMMON_REFERENCES = ("host", "my_ip", "state_path")
_PCI_ENTRY = re.compile(r'[\[{].*"(vendor_id|product_id|address)"\s*:', re.DOTALL)
_INDENTED = re.compile(rf"\n({'|'.join(_GPU_KEYS)}|max_instances)\s*[=:]")
# Looking for a near name is slow.
_MOST_GUESSES = 200


def check(files: Sequence[File], conf: Conf, nova: NovaRelease) -> Iterator[Finding]:
    """Report the lines of these files that have no effect. `conf` gathers the invalid values."""
    by_option = defaultdict(list)
    unknown = []
    services = {file.path: service_of(file.path) for file in files}
    for setting in (setting for file in files for setting in file.settings):
        known = nova.options.get(_name(setting))
        if known is None:
            unknown.append(setting)
        elif not known.option.multi:
            scope = services[setting.path], _counts_with_dropins(setting)
            by_option[scope, _present_name(setting)].append(setting)
            # A type's section counts only if the type is enabled, and a default may be referred to.
            if known.section not in (MDEV_SECTION, VGPU_SECTION) and "$" not in setting.text:
                is_named = known.section == _SOURCE_SECTION
                conf.value(setting.section if is_named else known.section, known.option)
        if known is not None and _concerns_gpus(known.section, nova):
            yield from _references(setting, nova)
        for swallowed in _INDENTED.findall(setting.text)[:1]:
            yield error(
                Code.OPTION_IGNORED,
                f"{swallowed} is indented, so Nova takes it for more of the value of {setting}",
                "start its line with the option's name",
            )
    for count, setting in enumerate(unknown):
        yield from _unknown(setting, nova, may_guess=count < _MOST_GUESSES)
    for group in by_option.values():
        yield from _replaced(group, nova)


def _name(setting: ConfLine) -> tuple[str, str]:
    section = re.sub("^gpu_source_.*", _SOURCE_SECTION, known_options.section_of(setting))
    return section, setting.key


def _present_name(setting: ConfLine) -> tuple[str, str]:
    own = re.sub("^vgpu_", "mdev_", setting.section), setting.key
    return own if own[0] != setting.section else _PRESENT_NAMES.get(own, own)


def _counts_with_dropins(setting: ConfLine) -> bool:
    """Return whether the line is compared with its service's drop-ins, or else its main files."""
    # For the other sections, `files.overridden` compares nova.conf with its drop-ins.
    is_types = _name(setting)[0] in (MDEV_SECTION, VGPU_SECTION)
    return is_types or setting.path.parent.suffix == ".d"


def _concerns_gpus(section: str, nova: NovaRelease) -> bool:
    return section in built_in(nova.number).whole_sections


def _references(setting: ConfLine, nova: NovaRelease) -> Iterator[Finding]:
    """Report a $name that is no option of Nova's. Setting it in the file does not make it one."""
    for group, name in setting.references[:1]:
        homes = (group.lower(),) if group else ("DEFAULT", _name(setting)[0])
        if name not in _COMMON_REFERENCES and all((h, name) not in nova.options for h in homes):
            yield error(
                Code.OPTION_INVALID,
                f"{setting} refers to ${name[:40]}, which is no option of Nova's, so Nova stops",
                "write the value itself, or $$ for a plain $",
            )


def _replaced(group: Sequence[ConfLine], nova: NovaRelease) -> Iterator[Finding]:
    in_last_file = [each for each in group if each.path == group[-1].path]
    # Within a file, an option's present name wins over an old one.
    last = max(in_last_file, key=lambda s: (_name(s) not in _PRESENT_NAMES, s.line))
    for setting in group:
        if setting.text.split() != last.text.split():
            # A later file may override on purpose, but people expect lists to add up.
            is_list = isinstance(nova.options[_name(last)].option, cfg.ListOpt)
            is_slip = setting.path == last.path or (is_list and "nova-gpu" not in last.path.name)
            is_slip = is_slip and _concerns_gpus(_name(setting)[0], nova)
            yield Finding(
                Code.OPTION_IGNORED,
                Severity.WARNING if is_slip else Severity.INFO,
                f"{setting} has no effect, because {last.key} at {last.where} replaces it",
                "keep one line; a list takes all its values on one, with commas",
            )


def _unknown(setting: ConfLine, nova: NovaRelease, may_guess: bool) -> Iterator[Finding]:
    """Report a line that sets nothing that we know of, if its section or its key is telling."""
    section, key = _name(setting)
    plain = re.sub("[^!-~]", "", key).lower()
    if other := known_options.of_other_releases(setting, nova.number):
        yield _of_other_releases(setting, other, nova)
    elif plain != key and (plain in _GPU_KEYS or (section, plain) in nova.options):
        cause = odd_character(key) or "the option's name is not in lower case"
        yield Finding(
            Code.OPTION_IGNORED,
            Severity.ERROR if plain in _GPU_KEYS else Severity.WARNING,
            f"Nova ignores {setting.where}: {cause}",
            f"write {plain}",
        )
    elif key in _GPU_KEYS:
        yield Finding(
            Code.OPTION_IGNORED,
            Severity.WARNING if re.fullmatch("[!-~]+", section) else Severity.ERROR,
            f"{setting} is in the wrong section",
            f"write it as {_home(key, nova)}",
        )
    elif _PCI_ENTRY.match(setting.text[:2000]):
        message = f"{setting} has no effect: Nova {nova.number} has no such option"
        meant = _home("alias" if '"name"' in setting.text else "device_spec", nova)
        yield warning(Code.OPTION_IGNORED, message, f"write {meant.replace(f'[{section}] ', '')}")
    elif section in nova.whole_sections:
        near = _near(plain, section, nova) if may_guess else None
        is_gpus = _concerns_gpus(section, nova) or (near and near.split()[-1] in _GPU_KEYS)
        yield Finding(
            Code.OPTION_IGNORED,
            Severity.WARNING if is_gpus else Severity.INFO,
            f"{setting} has no effect: Nova {nova.number} has no such option in that section",
            f"write {near}, if that was meant" if near else "remove the line",
        )
    elif may_guess and (guess := _meant(section, plain, nova)):
        message = f"{setting} has no effect: Nova {nova.number} has no such option"
        yield warning(Code.OPTION_IGNORED, message, f"write {guess}, if that was meant")


def _of_other_releases(setting: ConfLine, known: KnownOption, nova: NovaRelease) -> Finding:
    name = _name(setting)
    if nova.number < known.since:
        cause = f"it came with Nova {known.since}"
        names = [old for old, new in _PRESENT_NAMES.items() if new == name and old in nova.options]
    else:
        cause = f"the last release to read it was {known.until}"
        names = [_PRESENT_NAMES[name]] if name in _PRESENT_NAMES else []
    return warning(
        Code.OPTION_IGNORED,
        f"{setting} has no effect in Nova {nova.number}: {cause}",
        ("write [{}] {}".format(*names[-1]) if names else "remove the line")
        + "; if the cloud runs another release, give --nova-release",
    )


def _home(key: str, nova: NovaRelease) -> str:
    """Return the section and the name under which this release best knows a GPU option."""
    every = [(each.section, key) for each in known_options.OPTIONS if each.option.name == key]
    names = [*(_PRESENT_NAMES.get(name, name) for name in every), *every]
    return "[{}] {}".format(*next((name for name in names if name in nova.options), names[0]))


def _near(key: str, section: str, nova: NovaRelease) -> str | None:
    """Return the option that a key most likely stands for: one of its section, or else any."""
    homes = [home for home, name in nova.options if name == key]
    own = [name for home, name in nova.options if home == section]
    # In a section of many options, something is always fairly near.
    likeness = 0.65 if _concerns_gpus(section, nova) else 0.85
    close = difflib.get_close_matches(key.replace("-", "_"), own, 1, likeness)
    if homes:
        return f"[{homes[-1]}] {key}"
    if close and (section, close[0]) not in _PRESENT_NAMES:
        return close[0]
    return _home(close[0], nova) if close and close[0] in _GPU_KEYS else _meant(section, key, nova)


def _meant(section: str, key: str, nova: NovaRelease) -> str | None:
    """Return the GPU option that a line with a misspelt section or key may stand for."""
    if close := difflib.get_close_matches(key, _GPU_KEYS, 1, 0.85):
        return _home(close[0], nova)
    sections = built_in(nova.number).whole_sections - {section}
    typed = re.sub(r"^(mdev|vgpu)\W.*", r"\1_TYPE", section)
    homes = difflib.get_close_matches(typed, sorted(sections), 1, 0.8)
    return f"[{homes[0]}] {key}" if homes and (homes[0], key) in nova.options else None
