"""Read configuration files by oslo.config's rules, keeping where each value stands.

oslo.config itself merges the files beyond telling apart, and stops at a byte-order mark.
"""

from __future__ import annotations

import re
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Sequence

from oslo_config import cfg, iniparser

from nova_gpu.errors import ConfigError
from nova_gpu.model.text import decode, plain_lines

MAX_BYTES = 2 * 1024 * 1024

_DROPIN_FOLDERS = ("nova.conf.d", "placement.conf.d")
_GPU_SECTIONS = re.compile("pci|devices|(filter_)?scheduler|(mdev|vgpu)_.*")
_COMMENT = re.compile(r"\s[#;]")
_MOST_REFERENCES = 64
_LONGEST_REFERENCE = 16384
_TEMPLATE_LINE = re.compile(r"\s*(\{%.*%\}|\{#.*#\})")


@dataclass(frozen=True)
class Setting:
    path: Path
    line: int
    section: str
    key: str
    text: str

    @property
    def where(self) -> str:
        return f"{self.path} line {self.line}"

    def __str__(self) -> str:
        return f"[{self.section}] {self.key} at {self.where}"


@dataclass(frozen=True)
class File:
    """`problem` stopped the reading. `blemish` is one that Nova would trip on and we read past."""

    path: Path
    settings: tuple[Setting, ...] = ()
    problem: str | None = None
    blemish: str | None = None

    def has(self, section: str, *keys: str) -> bool:
        return any(s.section == section and (not keys or s.key in keys) for s in self.settings)


class Conf:
    """Files in the order of a service's command line. `invalid` gathers the values that fail."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files = files
        self.invalid: dict[Setting, str] = {}
        self._by_name: list[dict[tuple[str, str], list[Setting]]] = [{} for _ in files]
        for index, file in zip(self._by_name, files):
            for setting in file.settings:
                index.setdefault((setting.section, setting.key), []).append(setting)

    def every(self, section: str, option: cfg.Opt) -> list[Setting]:
        """Under all its names. Within a file the present name comes last, and so wins."""
        old = [(o.group or section, o.name or option.name) for o in option.deprecated_opts]
        names = [(_section(group), key) for group, key in (*reversed(old), (section, option.name))]
        return [s for index in self._by_name for name in names for s in index.get(name, ())]

    def setting(self, section: str, option: cfg.Opt) -> Setting | None:
        return next(reversed(self.every(section, option)), None)

    def value(self, section: str, option: cfg.Opt) -> Any:
        setting = self.setting(section, option)
        if setting is None:
            return option.default
        try:
            value = option.type(self.text(setting))
        except ValueError as error:
            self.invalid[setting] = str(error)[:200]
            return option.default
        return option.default if value is None else value

    def text(self, setting: Setting) -> str:
        """With `$name` replaced by that option of its section, or of [DEFAULT]."""
        text = setting.text
        comment = _COMMENT.search(text, max(text.rfind("}"), 0))
        if comment and _GPU_SECTIONS.fullmatch(setting.section):
            self.invalid[setting] = "Nova takes a comment after a value for a part of it"
            text = text[: comment.start()].rstrip()
        if not 0 < text.count("$") <= _MOST_REFERENCES:
            return text
        known = {
            name: found[-1].text[:_LONGEST_REFERENCE]
            for name in set(re.findall(r"\$\{?(\w+)", text))
            for section in ("DEFAULT", setting.section)
            for index in self._by_name
            if (found := index.get((section, name)))
        }
        return string.Template(text.replace("\\$", "$$")).safe_substitute(known)


def read(paths: Sequence[Path]) -> list[File]:
    """A file that is named twice counts where it is named last."""
    found: dict[Path, Path] = {}
    for path in (file for given in paths for file in _files(given)):
        found.pop(path.resolve(), None)
        found[path.resolve()] = path
    return [_read(path) for path in found.values()]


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
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a configuration")
    parser = _Parser(path)
    try:
        parser.parse(parser.tidied(data))
    except iniparser.ParseError as error:
        # The line itself may hold a password.
        return File(path, problem=f"line {error.lineno}: {error.msg}")
    return File(path, tuple(parser.settings), blemish=next(iter(parser.blemishes), None))


def _section(name: str) -> str:
    return name if name == "DEFAULT" else name.lower()


class _Parser(iniparser.BaseParser):
    def __init__(self, path: Path) -> None:
        self.settings: list[Setting] = []
        self.blemishes: list[str] = []
        self._path = path
        self._section: str | None = None
        self._first_lines: list[int] = []

    def tidied(self, data: bytes) -> Iterator[str]:
        text = decode(data)
        if text.encode() != data:
            self.blemishes.append("it is not plain UTF-8 without a byte-order mark")
        # The indent of the option whose value a deeper line would continue.
        margin: int | None = None
        for number, raw in enumerate(re.split("\r\n?|\n", text), 1):
            line = " ".join(plain_lines(raw))
            bare = line.lstrip()
            indent = len(line) - len(bare)
            is_comment = bare.startswith(("#", ";"))
            if line != raw.rstrip() and not is_comment and self._matters(bare):
                self.blemishes.append(f"line {number} has curly quotes or an invisible character")
            if _TEMPLATE_LINE.fullmatch(line):
                self.blemishes.append(f"line {number} is a template's, and every branch was read")
                margin, bare = None, ""
            elif bare and margin is not None and indent > margin:
                yield line
                continue
            elif bare and indent:
                self.blemishes.append(f"line {number} is indented, and continues nothing")
            margin = indent if bare and not is_comment and not bare.startswith("[") else None
            if margin is not None:
                self._first_lines.append(number)
            yield bare

    def _matters(self, line: str) -> bool:
        """Elsewhere such a character may be meant, as in a password."""
        return bool(_GPU_SECTIONS.fullmatch(self._section or "")) or not re.search("[=:]", line)

    def new_section(self, section: str) -> None:
        if section != section.strip():
            self.blemishes.append(f"line {self.lineno} has spaces inside its brackets")
        self._section = _section(section.strip())

    def assignment(self, key: str, value: list[str]) -> None:
        line = self._first_lines[len(self.settings)]
        if self._section is None:
            raise iniparser.ParseError("an option stands before any [section]", line, "")
        if key != key.lower() and _GPU_SECTIONS.fullmatch(self._section):
            self.blemishes.append(f"line {line} has capitals in the option's name")
        self.settings.append(
            Setting(self._path, line, self._section, key.lower(), "\n".join(value))
        )
