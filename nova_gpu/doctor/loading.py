"""Checks of whether nova-scheduler can load the filters and weighers that it is given."""

from __future__ import annotations

import difflib
from typing import Iterator, Mapping

from nova_gpu.doctor.finding import Code, Finding, Severity, error
from nova_gpu.doctor.release import LAST_WITH_FILTER, NovaRelease
from nova_gpu.layout.conf_files import Conf, ConfLine
from nova_gpu.layout.novaconf import AVAILABLE_FILTERS, ENABLED_FILTERS, WEIGHT_CLASSES

_SECTION = "filter_scheduler"
_NOVAS_FILTERS = "nova.scheduler.filters.all_filters"
_OUR_FILTERS = "nova_gpu.scheduler.all_filters"
_GPU_FILTER = {"GpuFilter": "nova_gpu.scheduler.filter.GpuFilter"}
_WEIGHERS = (
    "nova.scheduler.weights.all_weighers",
    "nova_gpu.scheduler.all_weighers",
    "nova_gpu.scheduler.weigher.GpuWeigher",
)
# Each of these takes a search for a near name.
_MOST_NAMES = 256


def check(conf: Conf, nova: NovaRelease) -> Iterator[Finding]:
    """Report what stops nova-scheduler. Other packages' classes are never imported to tell."""
    classes = {**nova.filters, **_GPU_FILTER}
    brings = {path: {name} for name, path in classes.items()}
    brings.update({_NOVAS_FILTERS: set(nova.filters), _OUR_FILTERS: set(_GPU_FILTER)})
    lines = conf.every(_SECTION, AVAILABLE_FILTERS)[:_MOST_NAMES]
    wrong = [f for line in lines for f in _path(line, conf.text(line), brings, nova)]
    yield from wrong
    if line := conf.setting(_SECTION, WEIGHT_CLASSES):
        known = dict.fromkeys((*_WEIGHERS, *nova.weighers.values()))
        for path in conf.value(_SECTION, WEIGHT_CLASSES)[:_MOST_NAMES]:
            yield from _path(line, path, known, nova)
    if wrong:
        return
    paths = list(map(conf.text, lines)) or [_NOVAS_FILTERS]
    available = {name for path in paths for name in brings.get(path, ())}
    has_others = any(path not in brings for path in paths)
    where = conf.setting(_SECTION, ENABLED_FILTERS) or "Nova's default enabled_filters"
    lacking = [n for n in conf.value(_SECTION, ENABLED_FILTERS)[:_MOST_NAMES] if n not in available]
    for package, names in ((_OUR_FILTERS, _GPU_FILTER), (_NOVAS_FILTERS, nova.filters)):
        for name in [name for name in lacking if name in names][:1]:
            yield _stops(
                f"{where} has {name}, and available_filters lacks {package}",
                "give each package an available_filters line, as `nova-gpu layout render` does",
            )
    for name in (name for name in lacking if name not in classes):
        near = _near(name, classes)
        if not name.isidentifier():
            problem = f"{where} holds {name[:60]!r}, which is no filter's name"
            yield _stops(problem, "leave only the filters' names, with commas between them")
        elif near or name in LAST_WITH_FILTER or not has_others:
            remedy = f"write {near}, if that was meant" if near else "remove it"
            if name in LAST_WITH_FILTER:
                remedy = f"remove it; the last release to have it was {LAST_WITH_FILTER[name]}"
            yield Finding(
                Code.FILTER_UNAVAILABLE,
                Severity.WARNING if has_others else Severity.ERROR,
                f"{where} has {name}, which Nova {nova.number} lacks, so nova-scheduler does not "
                f"start{' unless another package brings it' if has_others else ''}",
                remedy,
            )


def _path(
    line: ConfLine, path: str, known: Mapping[str, object], nova: NovaRelease
) -> Iterator[Finding]:
    words = path.split(".")
    is_path = len(words) > 1 and all(word.isidentifier() for word in words)
    if "," in path:
        yield _stops(f"{line} holds a comma", "repeat the option, with one path on each line")
    elif path not in known and (not is_path or words[0].lower() in ("nova", "nova_gpu", "novagpu")):
        near = _near(path, known) or next((k for k in known if k.endswith(f".{path}")), None)
        yield _stops(
            f"{line} holds {path[:80]!r}, which names no such class in Nova {nova.number}",
            f"write {near}, if that was meant" if near else "give a class's whole path",
        )


def _near(name: str, known: Mapping[str, object]) -> str | None:
    by_lower = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name[:200].lower(), by_lower, 1, 0.85)
    return by_lower[close[0]] if close else None


def _stops(problem: str, remedy: str) -> Finding:
    return error(Code.FILTER_UNAVAILABLE, f"nova-scheduler cannot start: {problem}", remedy)
