"""The names that Nova's settings, the flavors and the agent must agree on.

They end up in allocations and in servers' embedded flavors, so they can never change.
"""

from __future__ import annotations

import re

from nova_gpu.model.card import Card, Hypervisor, Mode, Profile
from nova_gpu.model.model_names import slug, vendor_name

PREFIX = "CUSTOM_NOVA_GPU_"
CARD_TRAIT = PREFIX + "CARD_"
MODEL_TRAIT = PREFIX + "MODEL_"
VENDOR_TRAIT = PREFIX + "VENDOR_"
MDEV_CLASS = "CUSTOM_VGPU_"
VF_CLASS = "CUSTOM_VF_"
# The beginnings of the classes that only GPUs have.
GPU_CLASSES = ("VGPU", "PGPU", MDEV_CLASS, VF_CLASS)

# Nova tracks nothing for RemoteFX, so this class exists only in the agent's offers.
REMOTEFX_CLASS = "REMOTEFX"
# The vGPU type with which xapi gives a VM a whole card.
XENSERVER_PASSTHROUGH = "passthrough"
# The kernel's sample mdev driver is on no bus. Nova knows it by name, and we by an unused address.
MTTY_NAME = "mtty_mtty"
MTTY_ADDRESS = "ffff:ff:00.0"

# Nova ends an mdev provider's name with `_pci_0000_84_00_0` and a PCI one's with `_0000:84:00.0`.
_NAMED_ADDRESS = re.compile(r"_([0-9a-f]{4,8})[_:]([0-9a-f]{2})[_:]([0-9a-f]{2})[_.]([0-7])$")


def placement_word(text: str) -> str:
    return slug(text).replace("-", "_")


def card_trait(address: str) -> str:
    return CARD_TRAIT + placement_word(address)


def descriptive_traits(card: Card) -> list[str]:
    """Return the traits of Nova's providers for this card, for flavors and to link them to it."""
    return [
        card_trait(card.address),
        MODEL_TRAIT + placement_word(card.model),
        VENDOR_TRAIT + vendor_name(card.vendor_id).upper(),
    ]


def default_pci_class(vendor_id: str, product_id: str) -> str:
    """Return Nova's own class for a device, which aliases by vendor and product ID ask for."""
    return f"CUSTOM_PCI_{vendor_id}_{product_id}".upper()


def resource_class(card: Card, profile: Profile | None) -> str:
    if profile is None:
        return default_pci_class(card.vendor_id, card.product_id)
    # A `resources:` flavor that landed on a PCI provider would boot without a device, so the
    # same profile gets one class as an mdev and another as a VF.
    return (VF_CLASS if card.mode.is_pci else MDEV_CLASS) + placement_word(profile.name)


def device_name(address: str) -> str:
    """Return libvirt's name for a function, with which Nova ends that of its mdev provider."""
    if address == MTTY_ADDRESS:
        return MTTY_NAME
    return "pci_" + address.replace(":", "_").replace(".", "_")


def named_address(provider_name: str) -> str | None:
    """Return the function after which Nova named a provider."""
    if provider_name.endswith(f"_{MTTY_NAME}"):
        return MTTY_ADDRESS
    match = _NAMED_ADDRESS.search(provider_name.lower())
    return "{}:{}:{}.{}".format(*match.groups()) if match else None


def mdev_parent(provider_name: str) -> str | None:
    """Return the function whose mdevs a provider of Nova's holds, or None for other providers."""
    address = named_address(provider_name)
    return address if address and provider_name.endswith(f"_{device_name(address)}") else None


def nova_address(address: str, hypervisor: Hypervisor) -> str:
    """Return the address as Nova writes it. On Hyper-V the function stands for the slot too."""
    if hypervisor is not Hypervisor.HYPERV:
        return address
    return f"{address[:-4]}0{address[-1]}.{address[-1]}"


def device_type(card: Card, mode: Mode) -> str:
    if mode is not Mode.PASSTHROUGH:
        return "type-VF"
    return "type-PF" if card.sriov_capable else "type-PCI"


def alias_name(card: Card, profile: Profile | None) -> str:
    if profile is not None:
        return f"vgpu-{slug(profile.name).lower()}"
    return f"gpu-{card.vendor_id}-{card.product_id}{'-pf' if card.sriov_capable else ''}"
