"""Read and write pools' settings as a YAML file."""

from __future__ import annotations

import difflib
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Collection, Mapping, Sequence

import yaml
from oslo_config import types

from nova_gpu.broker.api.schemas import NEW_POOL, POOL_FIELDS, Schema
from nova_gpu.errors import UsageError
from nova_gpu.layout.file import PASTED
from nova_gpu.model.files import not_yaml, read_limited

MAX_BYTES = 1024 * 1024

_SCRIPTS = ("cloud_init", "handover_hook")
_PROSE = ("description", *_SCRIPTS)
_NOTHING = ("", "~", "null", "Null", "NULL")


class PoolFileError(UsageError):
    code = "bad-pool-file"


@dataclass(frozen=True)
class Entry:
    """One pool of a file, with the line of each of its settings."""

    settings: Mapping[str, Any]
    lines: Mapping[str, int]


class _Script(str):
    """Text that is written as a block, even if it is one line."""


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def text(self, value: str) -> yaml.ScalarNode:
        is_block = "\n" in value or isinstance(value, _Script)
        style = "|" if is_block else "'" if PASTED.search(value) else None
        is_printable = value.replace("\n", "").isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", value, style if is_printable else '"')


for _kind in (str, _Script):
    _Dumper.add_representer(_kind, _Dumper.text)


def dump(pools: Sequence[Mapping[str, Any]]) -> str:
    """Return the file's text. The same settings always give the same text."""
    ordered = [
        {
            key: _Script(pool[key]) if key in _SCRIPTS else pool[key]
            for key in POOL_FIELDS
            if key in pool
        }
        for pool in pools
    ]
    options: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": MAX_BYTES}
    return str(yaml.dump({"pools": ordered}, Dumper=_Dumper, **options))


def load(path: Path) -> list[Entry]:
    """Return the pools in a UTF-8 file."""
    try:
        text = read_limited(path, MAX_BYTES, PoolFileError).decode("utf-8-sig")
        # Nodes keep every value as text. Loaded as YAML 1.1, `off` would be false.
        root = yaml.compose(text, yaml.BaseLoader)
    except RecursionError:
        raise PoolFileError(f"{path} is nested more than a YAML parser can follow") from None
    except yaml.MarkedYAMLError as error:
        message = not_yaml(str(path), error)
        end = error.problem_mark.line + 1 if error.problem_mark else 0
        for line, written in list(enumerate(text.splitlines()[:end], 1))[-2:]:
            if pasted := PASTED.search(written):
                message += f"; line {line} holds the character {_name_of(pasted[0])}"
        raise PoolFileError(message) from error
    except (UnicodeError, yaml.YAMLError):
        raise PoolFileError(f"{path} is not plain UTF-8 text; save it as such") from None
    if root is None:
        raise PoolFileError(f"{path} is empty; `pool export` writes one to start from")
    return _Reader(path).pools(root)


def _name_of(character: str) -> str:
    return repr(unicodedata.name(character).lower())


def _is_empty(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NOTHING


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        # An alias repeats what it names, so a small file can stand for a huge one.
        self._room = 4 * MAX_BYTES

    def pools(self, root: yaml.Node) -> list[Entry]:
        top = self._mapping(root, ("pools",))
        if "pools" not in top:
            raise self._error(root, "it lacks `pools:`")
        entries: dict[str, Entry] = {}
        for node in self._items("pools", top["pools"][1]):
            entry = self._pool(node)
            name = entry.settings["name"]
            if (first := entries.setdefault(name.lower(), entry)) is not entry:
                raise self._error(node, f"the pool {name} is on line {first.lines['name']} too")
        return list(entries.values())

    def _pool(self, node: yaml.Node) -> Entry:
        fields = self._mapping(node, POOL_FIELDS)
        if lacking := [key for key in NEW_POOL["required"] if key not in fields]:
            raise self._error(node, f"this pool lacks {', '.join(lacking)}")
        return Entry(
            {key: self._value(key, value, POOL_FIELDS[key]) for key, (_, value) in fields.items()},
            {key: line for key, (line, _) in fields.items()},
        )

    def _value(self, key: str, node: yaml.Node, schema: Schema) -> Any:
        kind = schema.get("type")
        if kind == "array":
            items = self._items(key, node)
            if len(items) > schema["maxItems"]:
                raise self._error(node, f"`{key}` takes {schema['maxItems']} items at most")
            return [self._value(key, item, schema["items"]) for item in items]
        text = self._text(key, node)
        if not text and schema.get("minLength") != 0:
            raise self._error(node, f"`{key}` has no value")
        if kind == "string":
            if len(text) > schema["maxLength"]:
                raise self._error(node, f"`{key}` may have {schema['maxLength']} characters")
            if not re.fullmatch(schema.get("pattern", "(?s).*"), text):
                raise self._error(node, f"{text!r} is no {key}. {schema['description']}")
            return text
        parse: Any
        if kind == "integer":
            least, most = schema["minimum"], schema["maximum"]
            parse, expected = types.Integer(least, most), f"a whole number from {least} to {most}"
        elif kind == "boolean":
            parse, expected = types.Boolean(), "true or false"
        else:
            parse = types.String(choices=schema["enum"])
            expected = f"one of {', '.join(schema['enum'])}"
        try:
            if (value := parse(text.lower())) is not None:
                return value
        except ValueError:
            pass
        raise self._error(node, f"`{key}` is {text[:40]!r}, which is not {expected}")

    def _items(self, key: str, node: yaml.Node) -> list[yaml.Node]:
        if _is_empty(node):
            return []
        if not isinstance(node, yaml.SequenceNode):
            raise self._error(node, f"`{key}` must be a list, each item starting with `- `")
        return list(node.value)

    def _text(self, key: str, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self._error(node, f"`{key}` takes one value here; put it in quotes")
        text = str(node.value)
        self._room -= len(text) + 8
        if self._room < 0:
            raise self._error(node, "with its aliases written out, the file is too large")
        if node.tag != yaml.BaseLoader.DEFAULT_SCALAR_TAG:
            raise self._error(node, "a value starts with !; put it in quotes")
        if re.search("[\ud800-\udfff]", text):
            raise self._error(node, "an escape names half a character; type the character itself")
        last = node.end_mark.line + 1
        runs_on = not node.style and last > node.start_mark.line + 1
        if key in _SCRIPTS and node.style == ">":
            raise self._error(node, f"this would join the script's lines; write `{key}: |`")
        if key in _SCRIPTS and not node.style:
            # Without `|`, YAML takes a script's first line for a comment.
            raise self._error(node, f"write `{key}: |` above the script's text, or '' for none")
        if key not in _PROSE and runs_on:
            raise self._error(node, f"its value runs on to line {last}; is a `: ` missing there?")
        if key not in _PROSE and not node.style and (pasted := PASTED.search(text)):
            what = _name_of(pasted[0])
            raise self._error(node, f"it holds the character {what}; type it again, or quote it")
        return "" if _is_empty(node) else text

    def _mapping(self, node: yaml.Node, known: Collection[str]) -> dict[str, tuple[int, yaml.Node]]:
        """Return each key's line and value."""
        if not isinstance(node, yaml.MappingNode):
            example = "name: lab" if "name" in known else "pools:"
            raise self._error(node, f"expected lines such as `{example}`, with a space after `:`")
        fields = {}
        for key_node, value in node.value:
            key = self._text("a key", key_node).lower().replace("-", "_")
            if key not in known:
                raise self._error(key_node, f"unknown key {key[:40]!r}; {_hint(key, known)}")
            if key in fields:
                raise self._error(key_node, f"{key!r} is given twice; is a `- ` missing?")
            fields[key] = key_node.start_mark.line + 1, value
        return fields

    def _error(self, node: yaml.Node, message: str) -> PoolFileError:
        return PoolFileError(f"{self._path} line {node.start_mark.line + 1}: {message}")


def _hint(key: str, known: Collection[str]) -> str:
    if key == "<<":
        return "pools cannot be merged, but an alias can repeat a single value"
    if key in POOL_FIELDS:
        return "it belongs to a pool, so indent it under `pools`"
    near = difflib.get_close_matches(key[:40], known, n=1)
    return f"did you mean {near[0]}?" if near else f"use {', '.join(known)}"
