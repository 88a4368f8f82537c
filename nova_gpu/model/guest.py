"""Who has a host's devices."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Domain:
    """A guest as libvirt defines it. Nova gives it the UUID of its server.

    `address_bits` is the width that its definition sets. With `host_address_bits` it has the
    host's own.
    """

    name: str
    uuid: str
    running: bool
    from_nova: bool = False
    addresses: tuple[str, ...] = ()
    mdevs: tuple[str, ...] = ()
    ram_mb: int = 0
    address_bits: int | None = None
    host_address_bits: bool = False

    @property
    def label(self) -> str:
        return f"server {self.uuid}" if self.from_nova else f"domain {self.name}"


@dataclass(frozen=True)
class Claim:
    """A hold on a PCI function, or on one mdev of it. A stopped server keeps its claims.

    `holder` is in words. Only an allocation has a `resource_class`, and only a claim that is
    `open` has the device open now: a guest, or a program `on_host` through the card's own driver.
    """

    holder: str
    address: str
    mdev: str | None = None
    resource_class: str | None = None
    open: bool = False
    from_nova: bool = False
    on_host: bool = False
