"""Follow nova-compute's GPU settings, which change when a card does."""

from __future__ import annotations

import contextlib
import logging
from pathlib import Path
from typing import Callable, Iterable

from oslo_config import cfg

from nova_gpu.errors import ConfigError
from nova_gpu.layout import conf_files, novaconf
from nova_gpu.layout.novaconf import ComputeSettings

LOG = logging.getLogger(__name__)


class SettingsFiles:
    """Nova's GPU settings, read again with `load` when the files that `paths` gives change."""

    def __init__(
        self, paths: Callable[[], Iterable[str]], load: Callable[[], cfg.ConfigOpts]
    ) -> None:
        self._paths = paths
        self._load = load
        self._contents = self._read()
        self._settings = novaconf.compute_settings(load())

    def current(self) -> ComputeSettings:
        """Return the last valid settings, since nova-compute would not start with others."""
        contents = self._read()
        if contents != self._contents:
            self._contents = contents
            try:
                self._settings = novaconf.compute_settings(self._load())
            except (ConfigError, cfg.Error, OSError) as error:
                LOG.warning("Keeping Nova's earlier settings: %s", error)
        return self._settings

    def _read(self) -> dict[Path, bytes]:
        contents = {}
        for path in map(Path, self._paths()):
            with contextlib.suppress(ConfigError, OSError):
                for file in conf_files.find([path]):
                    contents[file] = file.read_bytes()
        return contents
