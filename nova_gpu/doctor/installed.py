"""Ask the Nova in this environment for its options, filters and weighers."""

from __future__ import annotations

import functools
import importlib
import logging
import warnings
from typing import Any, Iterable, Iterator

from oslo_config import cfg
from stevedore import NamedExtensionManager

from nova_gpu.doctor import release
from nova_gpu.doctor.release import NovaRelease
from nova_gpu.layout.known_options import KnownOption

# The libraries that have options in Nova's sections.
_LIBRARIES = (
    "castellan.config",
    "oslo.cache",
    "oslo.concurrency",
    "oslo.db",
    "oslo.log",
    "oslo.messaging",
    "oslo.service.periodic_task",
    "oslo.service.service",
)


@functools.lru_cache(maxsize=None)
def ask(number: int) -> NovaRelease:
    """Return the installed release. Whatever importing Nova raises is the caller's to handle."""
    # Nova's libraries log and warn as they load.
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _ask(number)
    finally:
        logging.disable(disabled)


def _ask(number: int) -> NovaRelease:
    recorded = release.built_in(number)
    own = list(_options(importlib.import_module("nova.conf.opts").list_opts()))
    libraries: NamedExtensionManager[Any] = NamedExtensionManager("oslo.config.opts", _LIBRARIES)
    others = [each for library in libraries for each in _options(library.plugin())]
    # Each of keystoneauth's plugins brings options of its own.
    open_ended = {each.section for each in (*own, *others) if each.option.dest == "auth_type"}
    sections = {each.section for each in own}
    options = {name: o for name, o in recorded.options.items() if name[0] not in sections}
    for each in (*others, *own):
        for old in each.option.deprecated_opts:
            section = each.section if old.group is None else _section(old.group)
            options.setdefault((section, old.name or each.option.dest), each)
    options.update(((each.section, each.option.dest), each) for each in (*others, *own))
    filters = importlib.import_module("nova.scheduler.filters").all_filters()
    weighers = importlib.import_module("nova.scheduler.weights").all_weighers()
    whole = recorded.whole_sections | (sections - open_ended)
    return NovaRelease(number, _paths(filters), _paths(weighers), options, whole)


def _options(groups: Iterable[tuple[Any, Iterable[cfg.Opt]]]) -> Iterator[KnownOption]:
    return (KnownOption(_section(group), option) for group, each in groups for option in each)


def _section(group: cfg.OptGroup | str | None) -> str:
    name = group.name if isinstance(group, cfg.OptGroup) else group or "DEFAULT"
    return name if name == "DEFAULT" else name.lower()


def _paths(classes: Iterable[type]) -> dict[str, str]:
    return {each.__name__: f"{each.__module__}.{each.__name__}" for each in classes}
