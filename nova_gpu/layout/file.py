"""Read the operator's layout file."""

from __future__ import annotations

import difflib
import re
from pathlib import Path
from typing import Collection

import yaml

from nova_gpu.errors import LayoutError
from nova_gpu.model.card import Mode
from nova_gpu.model.layout import Layout, Rule, Use
from nova_gpu.model.model_names import slug
from nova_gpu.model.nesting import is_deeper_than
from nova_gpu.model.pci_address import pci_address
from nova_gpu.model.text import decode, plain_lines

DEFAULT_PATH = Path("/etc/nova-gpu/layout.yaml")
MAX_BYTES = 256 * 1024
MAX_DEPTH = 8

_TOP_KEYS = ("cards", "pci_in_placement", "max_candidates")
_RULE_KEYS = ("host", "model", "address", "mode", "profile", "slots", "resource_class")
_USES = {
    **{mode.value: Use.VGPU for mode in Mode},
    **{use.value: use for use in Use},
    # A tool that rewrites YAML 1.1 turns `off` into `false`.
    "false": Use.OFF,
}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def load_layout(path: Path) -> Layout:
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise LayoutError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise LayoutError(f"{path} is over the limit of {MAX_BYTES // 1024} KiB for a layout")
    try:
        text = decode(data, strict=True)
    except UnicodeError:
        raise LayoutError(f"{path} is not UTF-8 text; save it as such") from None
    return parse_layout("\n".join(plain_lines(text)), str(path))


def parse_layout(text: str, name: str = "layout") -> Layout:
    reader = _Reader(name)
    try:
        if is_deeper_than(text, MAX_DEPTH):
            raise LayoutError(f"{name} is nested more than {MAX_DEPTH} levels deep")
        # Nodes keep every value as text. Loaded as YAML 1.1, `08:00.0` would be a number.
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        raise LayoutError(f"{name} line {line}: not YAML: {error.problem}{hint}") from error
    except yaml.YAMLError as error:
        raise LayoutError(f"{name} is not text: {str(error).splitlines()[0]}") from error
    return Layout() if root is None or _is_empty(root) else reader.layout(root)


def _is_empty(node: yaml.Node | None) -> bool:
    return node is None or (isinstance(node, yaml.ScalarNode) and node.value in ("", "~", "null"))


class _Reader:
    def __init__(self, name: str) -> None:
        self._name = name

    def layout(self, root: yaml.Node) -> Layout:
        top = self._mapping(root, _TOP_KEYS)
        cards = top.get("cards")
        if cards is not None and not isinstance(cards, yaml.SequenceNode):
            raise self._error(cards, "`cards` must be a list, each rule starting with `- `")
        rules = tuple(map(self._rule, cards.value)) if cards else ()
        return Layout(
            rules=rules,
            pci_in_placement=self._boolean(top.get("pci_in_placement")),
            max_candidates=self._count(top.get("max_candidates")),
        )

    def _rule(self, node: yaml.Node) -> Rule:
        fields = self._mapping(node, _RULE_KEYS)
        use = self._use(fields["mode"]) if "mode" in fields else None
        profiles = self._profiles(fields["profile"]) if "profile" in fields else ()
        if profiles or "slots" in fields:
            if use not in (None, Use.VGPU):
                raise self._error(node, "`profile` and `slots` go with `mode: vgpu` only")
            use = Use.VGPU
        if len(profiles) > 1 and {"slots", "resource_class"} & set(fields):
            raise self._error(node, "`slots` and `resource_class` go with a single profile only")
        model = self._text(fields["model"]) if "model" in fields else None
        if model is not None and not slug(model):
            raise self._error(fields["model"], f"{model!r} names no model; omit it to match all")
        return Rule(
            where=self._where(node),
            host=self._host(fields["host"]) if "host" in fields else None,
            model=model,
            addresses=self._addresses(fields["address"]) if "address" in fields else (),
            use=use,
            profiles=profiles,
            slots=self._count(fields.get("slots")),
            resource_class=self._resource_class(fields.get("resource_class")),
            remotefx="mode" in fields and self._text(fields["mode"]).lower() == Mode.REMOTEFX.value,
        )

    def _host(self, node: yaml.Node) -> str:
        """A list or a range would match no host, and leave the cards to other rules."""
        text = self._text(node)
        if not re.fullmatch(r"[\w.*?!\[\]-]+", text):
            raise self._error(
                node, f"host {text!r} is not one name, with * and ?; write a rule for each host"
            )
        return text

    def _use(self, node: yaml.Node) -> Use:
        text = self._text(node)
        if text.lower() not in _USES:
            raise self._error(node, f"mode {text!r} is not one of passthrough, vgpu, remotefx, off")
        return _USES[text.lower()]

    def _profiles(self, node: yaml.Node) -> tuple[tuple[str, int | None], ...]:
        if isinstance(node, yaml.MappingNode):
            return tuple((self._text(name), self._count(slots)) for name, slots in node.value)
        return ((self._text(node), None),)

    def _addresses(self, node: yaml.Node) -> tuple[str, ...]:
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not items:
            raise self._error(node, "the list of addresses is empty")
        try:
            return tuple(pci_address(a) for item in items for a in self._text(item).split(","))
        except ValueError as error:
            raise self._error(node, str(error)) from None

    def _resource_class(self, node: yaml.Node | None) -> str | None:
        if node is None:
            return None
        text = self._text(node).upper()
        if not re.fullmatch("VGPU|PGPU|CUSTOM_[A-Z0-9_]{1,180}", text):
            raise self._error(node, f"{text!r} is not VGPU, PGPU or a class like CUSTOM_MY_GPU")
        return text

    def _count(self, node: yaml.Node | None) -> int | None:
        if node is None:
            return None
        text = self._text(node)
        if not re.fullmatch("[1-9][0-9]{0,6}", text):
            raise self._error(node, f"{text!r} is not a whole number from 1 to 9999999")
        return int(text)

    def _boolean(self, node: yaml.Node | None) -> bool | None:
        if node is None:
            return None
        text = self._text(node)
        if text.lower() not in _BOOLEANS:
            raise self._error(node, f"{text!r} is not true or false")
        return _BOOLEANS[text.lower()]

    def _text(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
            raise self._error(node, "expected one value here")
        return str(node.value).strip()

    def _mapping(self, node: yaml.Node, known: Collection[str]) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, f"expected `key: value` lines with {', '.join(known)}")
        fields = {}
        for key_node, value in node.value:
            key = self._text(key_node).lower().replace("-", "_")
            if key not in known:
                near = difflib.get_close_matches(key, known, n=1)
                hint = f"did you mean {near[0]}?" if near else f"use {', '.join(known)}"
                raise self._error(key_node, f"unknown key {key!r}; {hint}")
            if key in fields:
                raise self._error(key_node, f"{key!r} is given twice; is a `- ` missing?")
            if _is_empty(value) and key != "cards":
                raise self._error(key_node, f"{key!r} has no value")
            fields[key] = value
        return {key: value for key, value in fields.items() if not _is_empty(value)}

    def _where(self, node: yaml.Node) -> str:
        return f"{self._name} line {node.start_mark.line + 1}"

    def _error(self, node: yaml.Node, message: str) -> LayoutError:
        return LayoutError(f"{self._where(node)}: {message}")
