"""Errors that are shown to a person, each with a stable code."""

from __future__ import annotations


class NovaGpuError(Exception):
    """An error that says what is wrong and what to do. Commands print it without a traceback."""

    code = "error"


class UsageError(NovaGpuError):
    code = "bad-option"


class DiscoveryError(NovaGpuError):
    code = "discovery-failed"


class LayoutError(NovaGpuError):
    code = "bad-layout"


class ChangeError(NovaGpuError):
    code = "change-failed"


class ConfigError(NovaGpuError):
    code = "bad-config"


class ExtraSpecError(NovaGpuError):
    code = "bad-extra-spec"


class UserDataError(NovaGpuError):
    code = "bad-user-data"


class TraceError(NovaGpuError):
    code = "bad-trace"


class CloudError(NovaGpuError):
    code = "cloud-error"


class NeedsAdmin(CloudError):
    """Placement has refused a user who is no administrator."""


class NoGpuHosts(CloudError):
    """Placement answers, but has no host that an agent has reported."""


class GenerationConflict(CloudError):
    code = "generation-conflict"


class NodeNotRegistered(CloudError):
    code = "node-not-registered"


class TokenRefused(NovaGpuError):
    """The cloud will not let the broker act as a user. If it `is_final`, no sign-in can mend it."""

    code = "token-refused"

    def __init__(self, message: str, is_final: bool = False) -> None:
        super().__init__(message)
        self.is_final = is_final


class LaunchError(NovaGpuError):
    code = "launch-failed"


class DemoError(NovaGpuError):
    code = "demo-failed"


class DisplayError(NovaGpuError):
    """A failure to reach a desktop, at the `hop` gateway, guacd, network or guest."""

    code = "display-failed"

    def __init__(self, hop: str, message: str) -> None:
        super().__init__(f"{hop}: {message}")
        self.hop = hop


class ApiError(NovaGpuError):
    """The broker's answer to a request that it will not carry out."""

    def __init__(self, status: int, code: str, message: str, **facts: object) -> None:
        super().__init__(message)
        self.facts = facts
        self.status = status
        self.code = code
