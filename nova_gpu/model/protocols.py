"""The display protocols by which a guest can serve its desktop.

To add one, give it a record in `Protocol`, and write the two scripts that the record names.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, Mapping


@dataclass(frozen=True)
class ProtocolRecord:
    """Everything that differs between display protocols.

    `guacd_parameters` add to those that all protocols share, and may hold `{user}`. They are None
    where guacd lacks the protocol, and the guest then serves the `fallback` protocol too. The
    gateway itself speaks one that `is_relayed`. `client_command` may hold `{host}`, `{port}` and
    `{user}`.

    The scripts are in display/scripts. `install_script` defines `install_NAME` and `close_NAME`,
    and also goes into golden images. `configure_script` defines `configure_NAME`.
    """

    name: str
    port: int
    password_length: int
    guacd_parameters: Mapping[str, str] | None
    client_command: str
    install_script: str
    configure_script: str
    on_windows: bool = False
    is_relayed: bool = False
    fallback: str | None = None


class Protocol(str, enum.Enum):
    """A display protocol, whose value is its name. A guest defaults to the first it can serve."""

    _value_: str
    record: ProtocolRecord

    VNC = ProtocolRecord(
        name="vnc",
        port=5901,
        # VNC's authentication ignores all but the first eight characters.
        password_length=8,
        guacd_parameters={},
        client_command="vncviewer {host}::{port}",
        install_script="vnc-install.sh",
        configure_script="vnc-configure.sh",
        is_relayed=True,
    )
    RDP = ProtocolRecord(
        name="rdp",
        port=3389,
        password_length=20,
        guacd_parameters={
            "username": "{user}",
            "security": "any",
            # Each guest makes up its own certificate, which nothing could vouch for.
            "ignore-cert": "true",
            "resize-method": "display-update",
            "enable-font-smoothing": "true",
        },
        client_command="xfreerdp /v:{host}:{port} /u:{user}",
        install_script="rdp-install.sh",
        configure_script="rdp-configure.sh",
        on_windows=True,
    )
    H264 = ProtocolRecord(
        name="h264",
        port=5980,
        password_length=20,
        guacd_parameters=None,
        client_command="xdg-open https://{host}:{port}/",
        install_script="h264-install.sh",
        configure_script="h264-configure.sh",
        is_relayed=True,
        fallback="vnc",
    )

    def __new__(cls, record: Any) -> Protocol:
        member = str.__new__(cls, record.name)
        member._value_ = record.name
        member.record = record
        return member

    @property
    def port(self) -> int:
        return self.record.port

    @property
    def with_fallback(self) -> tuple[Protocol, ...]:
        """All that a guest of this protocol serves, the best first. guacd speaks the last."""
        fallback = self.record.fallback
        return (self, Protocol(fallback)) if fallback else (self,)


NAMES = tuple(protocol.value for protocol in Protocol)
# The gateway reaches a desktop by a path: a protocol that it relays, or guacd.
GUACD = "guacd"
PATHS = (*(protocol.value for protocol in Protocol if protocol.record.is_relayed), GUACD)


def served_by(windows: bool) -> list[Protocol]:
    """Return the protocols that a Windows or a Linux guest can serve, with its default first."""
    return [protocol for protocol in Protocol if protocol.record.on_windows or not windows]
