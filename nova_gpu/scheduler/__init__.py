"""What runs inside nova-scheduler and nova-api. nova.conf names the two functions here."""

from __future__ import annotations

from stevedore import ExtensionManager

__all__ = ["all_filters", "all_weighers"]


def all_filters() -> list[type]:
    return _registered("nova_gpu.scheduler.filters")


def all_weighers() -> list[type]:
    return _registered("nova_gpu.scheduler.weighers")


def _registered(namespace: str) -> list[type]:
    """Return the classes at these entry points, which Nova cannot load by itself."""
    extensions: ExtensionManager[object] = ExtensionManager(namespace)
    return [extension.plugin for extension in extensions]
