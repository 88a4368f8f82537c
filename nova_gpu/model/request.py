"""The `gpu:` extra specs: what a flavor asks of a card beyond what Nova can say."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, replace
from typing import Callable, Mapping

from nova_gpu.errors import ExtraSpecError
from nova_gpu.model import protocols
from nova_gpu.model.card import Hypervisor
from nova_gpu.model.model_names import VENDORS

PREFIX = "gpu:"
PRIORITY_SPEC = "gpu:priority"
DISCARD_EPHEMERAL_SPEC = "gpu:discard_ephemeral"
HARVEST = "harvest"
SHARES_SPEC = "quota:cpu_shares"
# Nova's libvirt driver fails a boot with any of these on a host without a CPU cgroup controller.
CPU_CONTROL_SPECS = (SHARES_SPEC, "quota:cpu_period", "quota:cpu_quota")


class Policy(str, enum.Enum):
    PACK = "pack"
    SPREAD = "spread"


@dataclass(frozen=True)
class Spec:
    description: str
    pattern: str
    expected: str


def _list_of(item: str) -> str:
    return rf"(?:{item})(?: *, *(?:{item}))*"


_NAME = r"[a-z0-9](?:[a-z0-9 ._+/-]*[a-z0-9+])?"
_HYPERVISORS = [hypervisor.value for hypervisor in Hypervisor]

SPECS = {
    "gpu:vendor": Spec(
        "The card's vendor.",
        _list_of("|".join([*VENDORS.values(), "[0-9a-f]{4}"])),
        f"{', '.join(VENDORS.values())} or a PCI vendor id; several may be joined by commas",
    ),
    "gpu:model": Spec(
        "The card's model, or whole words of it.",
        _list_of(_NAME),
        "a model such as A100; several may be joined by commas",
    ),
    "gpu:profile": Spec(
        "The vGPU profile.",
        _list_of(_NAME),
        "a profile such as A2-4Q; several may be joined by commas",
    ),
    "gpu:min_memory_mb": Spec(
        "The least video memory of each GPU or vGPU, in MiB.",
        "[1-9][0-9]{0,7}",
        "a whole number of MiB, such as 8192",
    ),
    "gpu:hypervisor": Spec(
        "The host's hypervisor.",
        _list_of("|".join(_HYPERVISORS)),
        f"{', '.join(_HYPERVISORS)}; several may be joined by commas",
    ),
    "gpu:display": Spec(
        "Set the server up as a desktop, through the broker's vendordata.",
        "|".join(protocols.NAMES),
        " or ".join(protocols.NAMES),
    ),
    PRIORITY_SPEC: Spec(
        "With harvest, the broker may shelve the server whenever a desktop needs its slot.",
        f"{HARVEST}|ordinary",
        f"{HARVEST} or ordinary",
    ),
    DISCARD_EPHEMERAL_SPEC: Spec(
        "With true, the broker may shelve the server although that wipes its ephemeral disk.",
        "true|false",
        "true or false",
    ),
    "gpu:policy": Spec(
        "Whether to fill busy cards first or to use idle ones first.",
        "|".join(policy.value for policy in Policy),
        "pack or spread",
    ),
}
_RULING_NOTHING_OUT = ("gpu:display", PRIORITY_SPEC, DISCARD_EPHEMERAL_SPEC, "gpu:policy")


@dataclass(frozen=True)
class Constraints:
    """What a flavor asks of a card. Empty accepts any, and no card meets an `invalid` spec."""

    vendors: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    profiles: tuple[str, ...] = ()
    min_memory_mb: int = 0
    hypervisors: tuple[Hypervisor, ...] = ()
    policy: Policy | None = None
    invalid: tuple[str, ...] = ()

    @property
    def limits_cards(self) -> bool:
        """Whether they can rule a card out, so that only a known card will do."""
        return any((self.vendors, self.models, self.profiles, self.min_memory_mb, self.invalid))


@dataclass(frozen=True)
class RemoteFxRequest:
    """What Nova's own `os:` specs ask for. The default memory is the least that Hyper-V gives."""

    resolution: str
    monitors: int = 1
    vram_mb: int = 64


def parse_remotefx(extra_specs: Mapping[str, str]) -> RemoteFxRequest | None:
    """Return what a flavor asks of RemoteFX, or None without the resolution that Nova needs."""
    if not extra_specs.get("os:resolution"):
        return None
    numbers = {}
    for key, name in (("os:monitors", "monitors"), ("os:vram", "vram_mb")):
        value = str(extra_specs.get(key) or "").strip()
        if value and not re.fullmatch("[1-9][0-9]{0,7}", value):
            raise ExtraSpecError(f"{key}={value!r} is not valid; expected a whole number")
        if value:
            numbers[name] = int(value)
    return RemoteFxRequest(extra_specs["os:resolution"], **numbers)


def is_harvest(extra_specs: Mapping[str, str]) -> bool:
    return str(extra_specs.get(PRIORITY_SPEC, "")).strip().lower() == HARVEST


def discards_ephemeral(extra_specs: Mapping[str, str]) -> bool:
    """Return whether the flavor gives up its ephemeral disk, which shelving does not keep."""
    return str(extra_specs.get(DISCARD_EPHEMERAL_SPEC, "")).strip().lower() == "true"


def check_spec(key: str, value: str) -> None:
    spec = SPECS.get(key)
    if spec is None:
        raise ExtraSpecError(f"{key} is not an extra spec; use one of {', '.join(SPECS)}")
    if not re.fullmatch(spec.pattern, value.strip().lower()):
        raise ExtraSpecError(f"{key}={value!r} is not valid; expected {spec.expected}")


def valid_constraints(
    extra_specs: Mapping[str, str], report: Callable[[ExtraSpecError], None]
) -> Constraints:
    """Return the constraints of a flavor that may hold bad specs, which no validator saw.

    A bad spec is `invalid`, unless it is one that could not have ruled a place out.
    """
    valid, invalid = {}, []
    for key, value in extra_specs.items():
        if key.startswith(PREFIX):
            try:
                check_spec(key, str(value))
            except ExtraSpecError as error:
                report(error)
                invalid += [] if key in _RULING_NOTHING_OUT else [key]
            else:
                valid[key] = value
    return replace(parse_constraints(valid), invalid=tuple(sorted(invalid)))


def parse_constraints(extra_specs: Mapping[str, str]) -> Constraints:
    ours = {key: str(value) for key, value in extra_specs.items() if key.startswith(PREFIX)}
    for key, value in ours.items():
        check_spec(key, value)

    def items(name: str) -> tuple[str, ...]:
        value = ours.get(PREFIX + name)
        return tuple(item.strip().lower() for item in value.split(",")) if value else ()

    return Constraints(
        vendors=items("vendor"),
        models=items("model"),
        profiles=items("profile"),
        min_memory_mb=int(ours.get("gpu:min_memory_mb", 0)),
        hypervisors=tuple(map(Hypervisor, items("hypervisor"))),
        policy=next(map(Policy, items("policy")), None),
    )
