"""The values of Nova's own extra specs, read as Nova reads them at a boot."""

from __future__ import annotations

from typing import Callable, Mapping, TypeVar

from oslo_utils import strutils

from nova_gpu.errors import ExtraSpecError

_T = TypeVar("_T")

_CHOICES = {
    "hw:cpu_policy": ("shared", "dedicated", "mixed"),
    "hw:cpu_thread_policy": ("prefer", "isolate", "require"),
    "hw:emulator_threads_policy": ("share", "isolate"),
    "hw:ephemeral_encryption_format": ("plain", "luks", "luksv2"),
    "hw:maxphysaddr_mode": ("passthrough", "emulate"),
    "hw:mem_encryption_model": ("amd-sev", "amd-sev-es", "amd-sev-snp", "intel-tdx"),
    "hw:pci_numa_affinity_policy": ("required", "legacy", "preferred", "socket"),
    "hw:sound_model": ("sb16", "es1370", "pcspk", "ac97", "ich6", "ich9", "usb", "virtio"),
    "hw:tpm_model": ("tpm-tis", "tpm-crb"),
    "hw:tpm_secret_security": ("user", "host", "deployment"),
    "hw:tpm_version": ("1.2", "2.0"),
    "hw:usb_model": ("none", "nec-xhci", "qemu-xhci"),
    "os:secure_boot": ("required", "optional", "disabled"),
}


def choice(specs: Mapping[str, str], key: str) -> str | None:
    """Return the value of a spec that has a fixed set of them. An empty one is not set."""
    value = specs.get(key) or None
    if value and value not in _CHOICES[key]:
        raise _invalid(key, value, f"one of {', '.join(_CHOICES[key])}")
    return value


def is_true(specs: Mapping[str, str], key: str) -> bool:
    return bool(strutils.bool_from_string(specs.get(key)))


def parsed(
    specs: Mapping[str, str], key: str, parse: Callable[[str], _T], expected: str
) -> _T | None:
    """Return what `parse` makes of the spec, or None if the flavor lacks it."""
    try:
        return parse(str(specs[key])) if key in specs else None
    except (ValueError, OverflowError):
        raise _invalid(key, specs[key], expected) from None


def _invalid(key: str, value: str, expected: str) -> ExtraSpecError:
    return ExtraSpecError(f"{key}={value!r} is not valid; expected {expected}")
