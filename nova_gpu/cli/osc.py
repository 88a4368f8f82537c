"""What python-openstackclient asks of a plugin, so that it offers `openstack gpu ...`."""

from __future__ import annotations

import argparse

API_NAME = "gpu"
API_VERSION_OPTION = "os_gpu_api_version"
API_VERSIONS = {"1": "nova_gpu.clients.cloud.Cloud"}
DEFAULT_API_VERSION = "1"


def make_client(instance: object) -> object:
    """Return the client manager itself, whose session is all that our commands need."""
    return instance


def build_option_parser(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    return parser
