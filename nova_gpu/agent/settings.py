"""Follow nova-compute's GPU settings, which change when a card does."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Callable, Sequence

from nova_gpu.errors import ConfigError
from nova_gpu.layout import novaconf
from nova_gpu.layout.novaconf import ComputeSettings

LOG = logging.getLogger(__name__)


class SettingsFiles:
    """Nova's GPU settings, as they are now in the files and folders that `paths` gives.

    `conf` has the files from which the settings were last taken.
    """

    def __init__(self, paths: Callable[[], Sequence[Path]]) -> None:
        self._paths = paths
        self.conf = novaconf.load(paths())
        self._settings = novaconf.compute_settings(self.conf)
        self._trouble = ""

    def current(self) -> ComputeSettings:
        """Return the last valid settings, since nova-compute would not start with others."""
        before, self._trouble = self._trouble, ""
        try:
            conf = novaconf.load(self._paths())
            self._settings, self.conf = novaconf.compute_settings(conf), conf
        except ConfigError as error:
            self._trouble = str(error)
            if self._trouble != before:
                LOG.warning("Keeping Nova's earlier settings: %s", error)
        return self._settings
