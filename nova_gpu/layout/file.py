"""Read the operator's layout file."""

from __future__ import annotations

import dataclasses
import difflib
import re
import unicodedata
from pathlib import Path
from typing import Any, Callable, Collection

import yaml
from oslo_config import types

from nova_gpu.errors import LayoutError
from nova_gpu.model.card import Mode
from nova_gpu.model.files import not_yaml, read_limited
from nova_gpu.model.layout import SHAPE_NAME, Layout, Rule, Use
from nova_gpu.model.model_names import slug
from nova_gpu.model.pci_address import pci_address

DEFAULT_PATH = Path("/etc/nova-gpu/layout.yaml")
MAX_BYTES = 256 * 1024
MAX_SHAPES = 8

_TOP_KEYS = ("cards", "pci_in_placement", "max_candidates", "live_migration")
_SERVING_KEYS = ("mode", "profile", "slots", "resource_class")
_RULE_KEYS = ("host", "model", "address", *_SERVING_KEYS, "shapes")
_SHAPE_KEYS = ("name", *_SERVING_KEYS)
_USES = {**{use.value: use for use in Use}, Mode.REMOTEFX.value: Use.VGPU}
# What a word processor or a web page leaves in pasted text. YAML takes it for part of a value.
PASTED = re.compile("[\xa0\u200b\u2010-\u2014\u2018\u2019\u201c\u201d\u202f\u2212\ufeff]")
_HOST = re.compile(r"[\w.*?!\[\]-]+")
# Ranges and regular expressions of other tools, such as gpu-[01-08], gpu-01..08 and gpu-.*
_FOREIGN_PATTERN = re.compile(r"\[[^\]]*(\d\d-|-\d\d)|\.\.|(^|[-_])\.|\[[^\]]*$|^!|^(all|any)$")
_SEVERAL_MODELS = re.compile(r",(?! inc\b)|[;|#]| (or|and) ")


def load_layout(path: Path) -> Layout:
    """Return the layout in a UTF-8 file."""
    try:
        text = read_limited(path, MAX_BYTES, LayoutError).decode("utf-8-sig")
    except UnicodeError:
        raise LayoutError(f"{path} is not UTF-8 text; save it as such") from None
    return parse_layout(text, str(path))


def parse_layout(text: str, name: str = "layout") -> Layout:
    """Return the layout in this text. Errors call it by `name`."""
    reader = _Reader(name)
    for line, written in enumerate(text.splitlines(), 1):
        if pasted := PASTED.search(written.partition("#")[0]):
            what = unicodedata.name(pasted[0]).lower()
            article = "an" if what.startswith("e") else "a"
            raise LayoutError(f"{name} line {line}: it holds {article} {what}; type the line again")
    try:
        # Nodes keep every value as text. Loaded as YAML 1.1, `08:00.0` would be a number.
        root = yaml.compose(text, yaml.BaseLoader)
    except RecursionError:
        raise LayoutError(f"{name} is nested more than a YAML parser can follow") from None
    except yaml.MarkedYAMLError as error:
        raise LayoutError(not_yaml(name, error)) from error
    except yaml.YAMLError as error:
        raise LayoutError(f"{name} is not UTF-8 text: {str(error).splitlines()[0]}") from error
    return Layout() if root is None or _is_empty(root) else reader.layout(root)


def _is_empty(node: yaml.Node | None) -> bool:
    return node is None or (isinstance(node, yaml.ScalarNode) and node.value in ("", "~", "null"))


class _Reader:
    def __init__(self, name: str) -> None:
        self._name = name
        self._notes: list[str] = []

    def layout(self, root: yaml.Node) -> Layout:
        top = self._mapping(root, _TOP_KEYS)
        cards = top.get("cards")
        if cards is not None and not isinstance(cards, yaml.SequenceNode):
            raise self._error(cards, "`cards` must be a list, each rule starting with `- `")
        rules = tuple(map(self._rule, cards.value)) if cards else ()
        tracked, migrates = (
            self._typed(top.get(key), types.Boolean(), "true or false")
            for key in ("pci_in_placement", "live_migration")
        )
        most = self._count(top.get("max_candidates"))
        return Layout(rules, tracked, most, tuple(self._notes), migrates)

    def _rule(self, node: yaml.Node) -> Rule:
        fields = self._mapping(node, _RULE_KEYS)
        if "shapes" not in fields:
            return self._serving(node, fields)
        for key in (key for key in _SERVING_KEYS if key in fields):
            raise self._error(
                fields[key], f"`{key}` cannot stand beside `shapes`; put it in a shape"
            )
        shapes = self._shapes(fields["shapes"])
        return dataclasses.replace(self._serving(node, fields), shapes=shapes)

    def _shapes(self, node: yaml.Node) -> tuple[Rule, ...]:
        if not isinstance(node, yaml.SequenceNode) or not node.value:
            raise self._error(node, "`shapes` must be a list, each shape starting with `- `")
        if len(node.value) > MAX_SHAPES:
            raise self._error(node, f"a card can have {MAX_SHAPES} shapes at most")
        shapes: dict[str, Rule] = {}
        for item in node.value:
            shape = self._shape(item)
            if other := shapes.get(str(shape.name).lower()):
                raise self._error(
                    item, f"the shape at {other.where} is {shape.name!r} too; give one a `name`"
                )
            shapes[str(shape.name).lower()] = shape
        if len(shapes) == 1:
            self._note(node, "with only one shape, the card has nothing to change to")
        return tuple(shapes.values())

    def _shape(self, node: yaml.Node) -> Rule:
        """Return a shape. One word stands for `mode: passthrough`, or else for a profile."""
        if isinstance(node, yaml.ScalarNode):
            word = self._text(node)
            if re.search("[:=,;]", word):
                raise self._error(node, f"{word!r} is not one shape; write `- profile: 4Q`")
            fields: dict[str, yaml.Node] = {"mode" if word.lower() in _USES else "profile": node}
        else:
            fields = self._mapping(node, _SHAPE_KEYS)
        shape = self._serving(node, fields)
        if not shape.profiles and shape.use is not Use.PASSTHROUGH:
            raise self._error(node, "a shape needs a `profile`, or `mode: passthrough`")
        several = len(shape.profiles) > 1
        words = (f"{n}x{slug(name)}" if several else slug(name) for name, n in shape.profiles)
        name = self._text(fields["name"]) if "name" in fields else "-".join(words) or "passthrough"
        if not SHAPE_NAME.fullmatch(name):
            raise self._error(
                fields.get("name", node),
                f"{name[:80]!r} cannot name a shape; give it a `name` of at most 48 letters, "
                "digits, dots, dashes and underscores that starts with a letter or a digit",
            )
        return dataclasses.replace(shape, name=name)

    def _serving(self, node: yaml.Node, fields: dict[str, yaml.Node]) -> Rule:
        use = self._use(fields["mode"]) if "mode" in fields else None
        profiles = self._profiles(fields["profile"]) if "profile" in fields else ()
        if profiles or "slots" in fields:
            if use not in (None, Use.VGPU):
                raise self._error(node, "`profile` and `slots` go with `mode: vgpu` only")
            use = Use.VGPU
        if len(profiles) > 1 and {"slots", "resource_class"} & set(fields):
            raise self._error(node, "`slots` and `resource_class` go with a single profile only")
        if use is Use.OFF and "resource_class" in fields:
            self._note(fields["resource_class"], "`resource_class` has no effect with `mode: off`")
        if "slots" in fields and any(count for _, count in profiles):
            self._note(fields["slots"], "`slots` repeats the profile's own count; keep only one")
        return Rule(
            where=self._where(node),
            host=self._host(fields["host"]) if "host" in fields else None,
            model=self._model(fields["model"]) if "model" in fields else None,
            addresses=self._addresses(fields["address"]) if "address" in fields else (),
            use=use,
            profiles=profiles,
            slots=self._count(fields.get("slots")),
            resource_class=self._resource_class(fields.get("resource_class")),
            remotefx="mode" in fields and self._text(fields["mode"]).lower() == Mode.REMOTEFX.value,
        )

    def _host(self, node: yaml.Node) -> str:
        """Return one name or pattern. A list or a range would silently match no host."""
        advice = "write a rule for each host"
        text = self._text(node, advice)
        if not _HOST.fullmatch(text) or _FOREIGN_PATTERN.search(text.lower()):
            raise self._error(node, f"host {text!r} is not one name, with * and ?; {advice}")
        return text

    def _model(self, node: yaml.Node) -> str:
        advice = "write a rule for each model"
        text = self._text(node, advice)
        if not slug(text):
            raise self._error(node, f"{text!r} names no model; omit it to match all")
        if _SEVERAL_MODELS.search(text.lower()):
            raise self._error(node, f"{text!r} is not one model; {advice}, and a space before a #")
        return text

    def _use(self, node: yaml.Node) -> Use:
        text = self._text(node)
        if text.lower() not in _USES:
            raise self._error(node, f"mode {text!r} is not one of passthrough, vgpu, remotefx, off")
        return _USES[text.lower()]

    def _profiles(self, node: yaml.Node) -> tuple[tuple[str, int | None], ...]:
        if not (isinstance(node, yaml.MappingNode) and node.value):
            return ((self._text(node, "give several with their counts, as {4Q: 2, 8Q: 1}"), None),)
        profiles = tuple((self._text(name), self._count(slots)) for name, slots in node.value)
        if len({name.upper() for name, _ in profiles}) < len(profiles):
            raise self._error(node, "a profile is given twice")
        return profiles

    def _addresses(self, node: yaml.Node) -> tuple[str, ...]:
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not items:
            raise self._error(node, "the list of addresses is empty")
        try:
            listed = ",".join(map(self._text, items))
            return tuple(map(pci_address, re.split(r"[\s,;]+", listed.strip(",;"))))
        except ValueError as error:
            raise self._error(node, str(error)) from None

    def _resource_class(self, node: yaml.Node | None) -> str | None:
        if node is None:
            return None
        text = self._text(node).upper()
        if not re.fullmatch("VGPU|PGPU|CUSTOM_[A-Z0-9_]{1,180}", text):
            raise self._error(node, f"{text!r} is not VGPU, PGPU or a class like CUSTOM_MY_GPU")
        return text

    def _count(self, node: yaml.Node | None) -> Any:
        return self._typed(node, types.Integer(1, 9999999), "a whole number from 1 to 9999999")

    def _typed(self, node: yaml.Node | None, kind: Callable[[str], Any], expected: str) -> Any:
        if node is None:
            return None
        try:
            return kind(self._text(node))
        except ValueError:
            raise self._error(node, f"{self._text(node)!r} is not {expected}") from None

    def _text(self, node: yaml.Node, advice: str = "no list, and no further keys") -> str:
        if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
            raise self._error(node, f"expected one value here; {advice}")
        last = node.end_mark.line + 1
        if not node.style and last > node.start_mark.line + 1 and not node.value.count(","):
            raise self._error(node, f"its value runs on to line {last}; is a `: ` missing there?")
        return str(node.value).strip()

    def _mapping(self, node: yaml.Node, known: Collection[str]) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            keys = ", ".join(known)
            raise self._error(node, f"expected `key: value` lines, with that space, of {keys}")
        fields = {}
        for key_node, value in node.value:
            key = self._text(key_node).lower().replace("-", "_")
            if key not in known:
                near = difflib.get_close_matches(key, known, n=1)
                hint = f"did you mean {near[0]}?" if near else f"use {', '.join(known)}"
                if key in _RULE_KEYS and known is _SHAPE_KEYS:
                    hint = "it belongs to the rule, so indent it as far as `shapes`"
                elif key == "name":
                    hint = "only a shape has one, under `shapes`"
                elif key in _RULE_KEYS:
                    hint = "it belongs to a rule, so indent it under `cards`"
                elif key in _TOP_KEYS:
                    hint = "it is for the whole cloud, so do not indent it"
                raise self._error(key_node, f"unknown key {key!r}; {hint}")
            if key in fields:
                raise self._error(key_node, f"{key!r} is given twice; is a `- ` missing?")
            if _is_empty(value) and key != "cards":
                raise self._error(key_node, f"{key!r} has no value")
            fields[key] = value
        return {key: value for key, value in fields.items() if not _is_empty(value)}

    def _where(self, node: yaml.Node) -> str:
        return f"{self._name} line {node.start_mark.line + 1}"

    def _note(self, node: yaml.Node, message: str) -> None:
        self._notes.append(f"{self._where(node)}: {message}")

    def _error(self, node: yaml.Node, message: str) -> LayoutError:
        return LayoutError(f"{self._where(node)}: {message}")
