"""Load clouds.yaml and its companions, and say why a file was of no use."""

from __future__ import annotations

import json
import os
from typing import Any, Sequence

import yaml
from openstack import config

from nova_gpu.errors import ConfigError
from nova_gpu.model.files import not_yaml


class Loader(config.OpenStackConfig):
    """openstacksdk's loader, which by itself passes over a damaged file for the next that it finds.

    That could sign in to another cloud of the same name, or without secure.yaml's password.
    """

    def __init__(self, **options: Any) -> None:
        self.passed_over: list[str] = []
        super().__init__(**options)

    def what_was_read(self) -> str:
        """Return which file gave which clouds, for a message about one that cannot be used."""
        names = [str(n) for n in self.get_cloud_names() if n not in ("defaults", self.envvar_key)]
        read = f"{self.config_filename} has {', '.join(names) or 'no entry under `clouds:`'}"
        return "; ".join([*self.passed_over, read if self.config_filename else "no file was read"])

    def _load_yaml_json_file(self, filelist: Sequence[str]) -> Any:
        named = [os.environ.get(f"OS_CLIENT_{kind}_FILE") for kind in ("CONFIG", "SECURE")]
        for path in filelist:
            try:
                with open(path, encoding="utf-8") as stream:
                    data = (json.load if path.endswith(".json") else yaml.safe_load)(stream)
                return path, _checked(path, data)
            except OSError as error:
                # It is usual for the file in /etc to be root's alone.
                if path in named or os.path.exists(path):
                    self.passed_over.append(f"cannot read {path}: {error.strerror}")
            except (UnicodeError, yaml.reader.ReaderError):
                raise ConfigError(f"{path} is not UTF-8 text; save it as such") from None
            except json.JSONDecodeError as error:
                raise ConfigError(f"{path} line {error.lineno}: not JSON: {error.msg}") from None
            except yaml.MarkedYAMLError as error:
                raise ConfigError(not_yaml(path, error)) from None
        return None, None


def _checked(path: str, data: Any) -> Any:
    clouds = data.get("clouds", {}) if isinstance(data, dict) else data or {}
    if not isinstance(clouds, dict):
        raise ConfigError(
            f"{path} must have each cloud's name indented under `clouds:`, and its settings "
            "indented under that name"
        )
    return data
