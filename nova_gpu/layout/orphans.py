"""Find the servers whose device new settings would no longer offer.

Nova can then neither account for such a server nor, with PCI in Placement, delete it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection, Iterable, Sequence

from nova_gpu.model.card import Card, Mode
from nova_gpu.model.guest import Claim
from nova_gpu.model.layout import Present


@dataclass(frozen=True)
class OfferedDevice:
    """A function as Nova offers it.

    `provider` is the address after which Nova names its provider in Placement. A PCI device has no
    `type_id`, and outside Placement no `resource_class` either.
    """

    address: str
    provider: str
    type_id: str | None
    resource_class: str | None


def devices(present: Present) -> set[OfferedDevice]:
    """Return all that the settings offer but RemoteFX, which a server keeps whatever they say."""
    found = {
        OfferedDevice(address, address, each.profile.id, each.resource_class)
        for each in present.typed
        if each.profile is not None
        for address in each.functions
    }
    found |= {
        OfferedDevice(
            address, each.card.address, None, each.resource_class if present.reported else None
        )
        for each in (*present.written, *present.by_hand)
        if each.mode is not Mode.REMOTEFX
        for address in each.functions
    }
    for each in present.unmatched:
        if each.address is not None:
            provider = each.address if each.type_id else each.card or each.address
            tracked = each.resource_class if each.type_id or present.reported else None
            found.add(OfferedDevice(each.address, provider, each.type_id, tracked))
    return found


def withdrawn(
    before: Collection[OfferedDevice], after: Collection[OfferedDevice]
) -> list[OfferedDevice]:
    """Return the devices that go or change. Entering Placement does not count as a change."""
    staying = {
        (each.address, each.type_id, c) for each in after for c in (each.resource_class, None)
    }
    return [d for d in before if (d.address, d.type_id, d.resource_class) not in staying]


def orphaned(
    claims: Iterable[Claim],
    gone: Collection[OfferedDevice],
    after: Collection[OfferedDevice],
    changed: Sequence[Card],
    guests_known: bool,
) -> list[Claim]:
    """Return the claims on what is `gone`, or on `changed` cards where nothing `after` covers them.

    The latter count where the settings that the servers were made under could not be seen.
    """
    touched = {address for c in changed for address in (c.address, *(vf.address for vf in c.vfs))}
    types = {vgpu.uuid: vgpu.profile_id for card in changed for vgpu in card.vgpus if vgpu.uuid}

    def is_lost(claim: Claim) -> bool:
        if claim.resource_class is None:
            type_id = types.get(claim.mdev or "")
            hit = any(each.address == claim.address for each in gone)
            covered = any((d.address, d.type_id) == (claim.address, type_id) for d in after)
            return hit or (claim.address in touched and not covered)
        key = claim.address, claim.resource_class
        hits = [each for each in gone if (each.provider, each.resource_class) == key]
        if not any((each.provider, each.resource_class) == key for each in after):
            return bool(hits) or claim.address in touched
        # An allocation does not say which of a card's VFs it is for, but its guest does.
        return any(each.address == each.provider or not guests_known for each in hits)

    return [claim for claim in claims if claim.from_nova and is_lost(claim)]
