"""A guest's display, as those who connect to it need to know it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping

from nova_gpu.display.metadata import Display
from nova_gpu.errors import DisplayError
from nova_gpu.model.protocols import Protocol
from nova_gpu.model.transfer_rules import UNRESTRICTED, TransferRules


@dataclass(frozen=True)
class DisplayTarget:
    """`drive` is the folder on guacd's machine that an RDP desktop gets as a drive, if any.

    `ports` has those that are not their protocol's own.
    """

    display: Display
    address: str
    password: str = field(repr=False)
    rules: TransferRules = UNRESTRICTED
    drive: str | None = None
    ports: Mapping[Protocol, int] = field(default_factory=dict)

    def port(self, protocol: Protocol) -> int:
        return self.ports.get(protocol, protocol.port)

    def silence(self, caller: str, protocol: Protocol) -> DisplayError:
        return DisplayError(
            "network",
            f"{caller} gets no answer from port {self.port(protocol)} of the desktop; "
            "check the route and the security group",
        )


@dataclass(frozen=True)
class Screen:
    width: int = 1024
    height: int = 768


def not_running(protocol: Protocol) -> DisplayError:
    return DisplayError(
        "guest", f"its {protocol.name} server is not running, or refused the connection"
    )


def wrong_password(protocol: Protocol) -> DisplayError:
    return DisplayError("guest", f"its {protocol.name} server refused the password")


def hung_up() -> DisplayError:
    return DisplayError("guest", "it closed the connection")
