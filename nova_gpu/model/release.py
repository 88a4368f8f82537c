"""What a release of Nova can do for a hypervisor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from nova_gpu.model.card import Hypervisor

OLDEST = 21
NEWEST = 34

_LAST_WITH_DRIVER = {
    Hypervisor.XENSERVER: ("XenServer", 21, "Ussuri"),
    Hypervisor.XEN: ("libvirt Xen", 22, "Victoria"),
    Hypervisor.HYPERV: ("Hyper-V", 28, "2023.2"),
}


@dataclass(frozen=True)
class NovaTarget:
    """The Nova that will read a host's settings, by its major version."""

    hypervisor: Hypervisor = Hypervisor.KVM
    release: int = NEWEST

    @classmethod
    def newest_for(cls, hypervisor: Hypervisor) -> NovaTarget:
        last = _LAST_WITH_DRIVER.get(hypervisor)
        return cls(hypervisor, last[1] if last else NEWEST)

    @property
    def why_unsupported(self) -> str | None:
        last = _LAST_WITH_DRIVER.get(self.hypervisor)
        if last is None or self.release <= last[1]:
            return None
        return (
            f"Nova {self.release} has no {last[0]} driver; "
            f"the last release with one is {last[1]} ({last[2]})"
        )

    @property
    def has_provider_config(self) -> bool:
        return self.release >= 22

    @property
    def has_mdev_classes(self) -> bool:
        """Whether a type can have its own class, and the options say `mdev` for `vgpu`."""
        return self.release >= 24

    @property
    def device_spec_option(self) -> str:
        return "device_spec" if self.release >= 26 else "passthrough_whitelist"

    @property
    def has_pci_in_placement(self) -> bool:
        return self.release >= 27

    @property
    def reads_mdev_sections(self) -> bool:
        """Whether it reads the types' sections. 21 gives every card the first type."""
        return self.release >= 22

    @property
    def reads_a_lone_mdev_type(self) -> bool:
        """Whether it reads the section of a host's only type. Older ones give it to every card."""
        return self.release >= 29

    def gives_every_card_the_first(self, have_addresses: Sequence[bool]) -> bool:
        """Return whether it passes over the sections of these types, and all but the first type."""
        if self.reads_a_lone_mdev_type:
            return False
        return not (self.reads_mdev_sections and len(have_addresses) > 1 and all(have_addresses))

    @property
    def has_unmanaged_pci(self) -> bool:
        return self.release >= 31
