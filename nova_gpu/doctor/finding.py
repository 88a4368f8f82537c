"""What the doctor reports."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Iterable


class Severity(str, enum.Enum):
    """Whether something fails now, fails under load or may fail, or is only worth knowing."""

    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


class Code(str, enum.Enum):
    """The kind of a finding. Scripts depend on the values, so they never change."""

    CONFIG_UNREADABLE = "config-unreadable"
    OPTION_INVALID = "option-invalid"
    OPTION_IGNORED = "option-ignored"
    OPTION_RENAMED = "option-renamed"
    DROPIN_OVERRIDDEN = "dropin-overridden"

    DEVICE_UNREADABLE = "device-unreadable"
    IOMMU_OFF = "iommu-off"
    GROUP_DRIVER = "group-member-wrong-driver"
    GROUP_SHARED = "group-shared"
    CARD_DRIVER = "card-wrong-driver"
    CARD_NOT_RESET = "card-not-reset"
    CARD_NOT_OFFERED = "card-not-offered"
    WHOLE_AND_SLICED = "whole-and-sliced"
    SLOTS_OVERSTATED = "slots-overstated"
    ADDRESS_MISSING = "address-missing"
    PROFILE_MISSING = "profile-missing"
    PROFILE_NO_ROOM = "profile-no-room"
    MDEV_CANNOT_START = "mdev-cannot-start"
    MDEV_BUILD_RACE = "mdev-build-race"
    PROFILE_DIFFERS = "profile-differs"
    SPEC_MATCHES_NOTHING = "spec-matches-nothing"
    VF_MANAGED = "vf-managed"
    BARS_TOO_LARGE = "bars-too-large"

    ALIAS_MATCHES_NOTHING = "alias-matches-nothing"
    ALIAS_DEVICE_TYPE = "alias-wrong-device-type"
    ALIAS_DIFFERS = "alias-differs"
    ALIAS_MISSING = "alias-missing"

    FILTER_MISSING = "filter-missing"
    FILTER_ORDER = "filter-order"
    FILTER_UNAVAILABLE = "filter-unavailable"
    WEIGHER_MISSING = "weigher-missing"
    PCI_NOT_REPORTED = "pci-not-reported"
    MAX_RESULTS = "max-placement-results"
    PLACEMENT_LIMITS = "placement-limits"
    PLACEMENT_RETRIES = "placement-retries"

    CLOUD_UNREADABLE = "cloud-unreadable"
    AGENT_SILENT = "agent-silent"
    AGENT_ABSENT = "agent-absent"
    AGENT_UNREADABLE = "agent-unreadable"
    CARD_OUT_OF_SERVICE = "card-out-of-service"
    CHANGER_SILENT = "changer-silent"
    CHANGE_FAILED = "change-failed"
    SHAPE_WITHOUT_FLAVOR = "shape-without-flavor"
    SHAPE_WITHOUT_ALIAS = "shape-without-alias"
    PROVIDER_LEFT_OVER = "provider-left-over"
    FLAVOR_NEVER_STARTS = "flavor-never-starts"
    FLAVOR_FAILS_ON_HOST = "flavor-fails-on-host"
    FLAVOR_INVALID = "flavor-invalid"
    ALLOCATION_WITHOUT_DEVICE = "allocation-without-device"
    ALLOCATION_WITHOUT_SERVER = "allocation-without-server"
    DEVICE_WITHOUT_ALLOCATION = "device-without-allocation"
    GUEST_DEVICE_MISSING = "guest-device-missing"
    GUEST_DEVICE_NOT_OFFERED = "guest-device-not-offered"

    BROKER_UNREADABLE = "broker-unreadable"
    PATH_NOT_RELAYED = "path-not-relayed"
    RDP_WITHOUT_DRIVE = "rdp-without-drive"


@dataclass(frozen=True)
class Finding:
    code: Code
    severity: Severity
    message: str
    remedy: str


def error(code: Code, message: str, remedy: str) -> Finding:
    return Finding(code, Severity.ERROR, message, remedy)


def warning(code: Code, message: str, remedy: str) -> Finding:
    return Finding(code, Severity.WARNING, message, remedy)


def info(code: Code, message: str, remedy: str) -> Finding:
    return Finding(code, Severity.INFO, message, remedy)


def some(names: Iterable[str], most: int = 4) -> str:
    listed = list(dict.fromkeys(names))
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
