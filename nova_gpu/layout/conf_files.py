"""Find and parse Nova's configuration files, keeping where each value stands.

This decides for every command which files count, in which order, and what is wrong with one that
Nova cannot read. The parser is oslo.config's. Nothing is repaired, since Nova repairs nothing.
"""

from __future__ import annotations

import io
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Sequence

from oslo_config import cfg, iniparser

from nova_gpu.errors import ConfigError
from nova_gpu.model.files import read_limited

MAX_BYTES = 2 * 1024 * 1024

_DROPIN_FOLDERS = ("nova.conf.d", "placement.conf.d")
_GPU_SECTIONS = re.compile("pci|devices|(filter_)?scheduler|(mdev|vgpu)_.*")
_NAME_LISTS = (
    *("enabled_mdev_types", "enabled_vgpu_types", "device_addresses"),
    *("enabled_filters", "weight_classes"),
)
_KEY = re.compile("[a-z][a-z0-9_-]*")
_COMMENT = re.compile(r"\s[#;]")
_REFERENCE = re.compile(r"[$\\]\$|\$(\w+)|\$\{(?:(\w+)\.)?(\w+)\}")
_MOST_REFERENCES = 64
_LONGEST_REFERENCE = 16384
_SAVE_AS_UTF8 = "save it as plain UTF-8 without a byte-order mark, which is all that Nova reads"


@dataclass(frozen=True)
class ConfLine:
    """One `key = text` of a file, and where it stands."""

    path: Path
    line: int
    section: str
    key: str
    text: str

    @property
    def where(self) -> str:
        return f"{self.path} line {self.line}"

    @property
    def references(self) -> list[tuple[str | None, str]]:
        """The options that its text names with a $, each with its section if that is given."""
        return [(m[2], m[1] or m[3]) for m in _REFERENCE.finditer(self.text) if m.lastindex]

    def __str__(self) -> str:
        # Such a key is more likely a secret that has wrapped onto a line of its own.
        is_odd = not _GPU_SECTIONS.fullmatch(self.section) and not _KEY.fullmatch(self.key)
        return f"[{self.section}] {'a key' if is_odd else self.key} at {self.where}"


@dataclass(frozen=True)
class File:
    """A parsed file. One with a `problem` stops a service at its start, and has no settings."""

    path: Path
    settings: tuple[ConfLine, ...] = ()
    problem: str | None = None

    def has(self, section: str, *keys: str) -> bool:
        return any(s.section == section and (not keys or s.key in keys) for s in self.settings)


class Conf:
    """A service's files, in the order that it reads them. `invalid` gathers the bad values."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files = files
        self.invalid: dict[ConfLine, str] = {}
        self._referenced: dict[ConfLine, str] = {}
        self._by_name: list[dict[tuple[str, str], list[ConfLine]]] = [{} for _ in files]
        for index, file in zip(self._by_name, files):
            for setting in file.settings:
                index.setdefault((setting.section, setting.key), []).append(setting)

    def every(self, section: str, option: cfg.Opt) -> list[ConfLine]:
        """Return the lines that set the option. In a file, its present name follows old ones."""
        old = [(o.group or section, o.name or option.dest) for o in option.deprecated_opts]
        names = [(_section(group), key) for group, key in (*reversed(old), (section, option.dest))]
        return [s for index in self._by_name for name in names for s in index.get(name, ())]

    def setting(self, section: str, option: cfg.Opt) -> ConfLine | None:
        return next(reversed(self.every(section, option)), None)

    def get(self, section: str, option: cfg.Opt) -> Any:
        """Return the option's value as Nova takes it. Raise ConfigError if Nova would not."""
        values = []
        for setting in self.every(section, option)[0 if option.multi else -1 :]:
            try:
                values.append(option.type(self._expanded(setting.text, setting.section)))
            except ValueError as error:
                raise ConfigError(f"{setting}: {str(error)[:200]}") from error
        if not values or values[-1] is None:
            return option.default
        return values if option.multi else values[-1]

    def value(self, section: str, option: cfg.Opt) -> Any:
        """Return the option's value as it was meant, and note in `invalid` what is wrong."""
        setting = self.setting(section, option)
        if setting is None:
            return option.default
        text = self.text(setting)
        try:
            value = option.type(text)
        except ValueError as error:
            cause = odd_character(text) or str(error)
            # A URL may hold a password, and so may the next line.
            if "\n" in text:
                cause = "the next line is indented, so Nova takes it for more of this value"
            elif option.secret or "@" in text:
                cause = "Nova refuses its value"
            self.invalid[setting] = cause[:200]
            return option.default
        names = value if isinstance(value, list) and setting.key in _NAME_LISTS else ()
        if odd := odd_character("".join(names)):
            self.invalid[setting] = odd
        return option.default if value is None else value

    def text(self, setting: ConfLine) -> str:
        """Return the line's value as it was meant, without a comment after it."""
        text = setting.text
        comment = _COMMENT.search(text, max(text.rfind("}"), 0))
        if comment and _GPU_SECTIONS.fullmatch(setting.section):
            self.invalid[setting] = "Nova takes a comment after a value for a part of it"
            text = text[: comment.start()].rstrip()
        return self._expanded(text, setting.section)

    def _expanded(self, text: str, section: str) -> str:
        """Return the text with `$name` and `${group.name}` replaced, as oslo.config does."""

        def replacement(match: re.Match[str]) -> str:
            if match.lastindex is None:
                return "$"
            groups, name = ("DEFAULT", match[2] or section), match[1] or match[3]
            lines = [s for g in groups for index in self._by_name for s in index.get((g, name), ())]
            found = lines[-1] if lines else None
            if found and found not in self._referenced:
                self._referenced[found] = match[0]  # For an option that refers to itself.
                self._referenced[found] = self._expanded(found.text, found.section)
            return self._referenced[found][:_LONGEST_REFERENCE] if found else match[0]

        return _REFERENCE.sub(replacement, text, _MOST_REFERENCES)


def read(paths: Sequence[Path]) -> list[File]:
    """Return these files and those in these folders, parsed. A repeat counts where it is last."""
    found: dict[Path, Path] = {}
    for path in (file for given in paths for file in _files(given)):
        found.pop(path.resolve(), None)
        found[path.resolve()] = path
    return list(map(_read, found.values()))


def service_of(path: Path) -> Path:
    """Return the main file of the service that reads this file or drop-in."""
    path = path.resolve()
    if path.parent.suffix == ".d":
        path = path.parent.with_suffix("")
    return path.with_name("nova.conf") if path.name == "nova-compute.conf" else path


def _files(path: Path) -> Iterator[Path]:
    try:
        if not path.is_dir():
            yield path
            return
        for folder in (path, *(path / name for name in _DROPIN_FOLDERS)):
            for entry in sorted(folder.iterdir()) if folder.is_dir() else ():
                if entry.suffix == ".conf" and not entry.name.startswith("."):
                    yield entry
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error


def _read(path: Path) -> File:
    data = read_limited(path, MAX_BYTES, ConfigError)
    try:
        return parse(path, data.decode("utf-8"))
    except UnicodeError:
        return File(path, problem=f"it is not UTF-8; {_SAVE_AS_UTF8}")


def parse(path: Path, text: str) -> File:
    """Return what a service would read from this text, if it were the file at that path."""
    lines = io.StringIO(text, newline=None).readlines()
    parser = _Parser(path, lines)
    try:
        parser.parse(lines)
    except iniparser.ParseError as error:
        # The line itself may hold a password.
        line = lines[error.lineno - 1]
        if text.startswith("\ufeff") or "\0" in text:
            return File(path, problem=f"it has a byte-order mark or is UTF-16; {_SAVE_AS_UTF8}")
        if line.lstrip().startswith(("{%", "{#")):
            cause = "it is a template's line; give the file that the template makes"
        elif line.startswith((" ", "\t")):
            cause = "it is indented, and continues nothing"
        else:
            cause = odd_character(re.split("[=:]", line.rstrip())[0]) or error.msg
        return File(path, problem=f"line {error.lineno}: {cause}")
    return File(path, tuple(parser.settings))


def odd_character(text: str) -> str | None:
    """Return a sentence that names the first character that pasting may have left in the text."""
    odd = re.search(r"[^ -~\t\n]", text)
    if odd is None:
        return None
    name = unicodedata.name(odd[0], "a control character").lower()
    return f"it holds U+{ord(odd[0]):04X} ({name}), where Nova needs plain ASCII"


def _section(name: str) -> str:
    return name if name == "DEFAULT" else name.lower()


class _Parser(iniparser.BaseParser):
    def __init__(self, path: Path, lines: Sequence[str]) -> None:
        self.settings: list[ConfLine] = []
        self._path = path
        self._section: str | None = None
        # The parser tells of an option only once it has passed the option's last line.
        self._first_lines = (
            number
            for number, line in enumerate(lines, 1)
            if line.strip() and line[0] not in " \t[#;"
        )

    def new_section(self, section: str) -> None:
        self._section = _section(section)

    def assignment(self, key: str, value: list[str]) -> None:
        line = next(self._first_lines)
        if self._section is None:
            raise iniparser.ParseError("an option stands before any [section]", line, "")
        self.settings.append(ConfLine(self._path, line, self._section, key, "\n".join(value)))
