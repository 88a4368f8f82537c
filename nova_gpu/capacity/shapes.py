"""What a host would offer if its cards changed their shapes, and when each could."""

from __future__ import annotations

import dataclasses
from typing import Iterator, NamedTuple

from nova_gpu.capacity import fitting
from nova_gpu.capacity.fitting import FlavorNeeds, Node
from nova_gpu.capacity.shaped_hosts import with_shapes
from nova_gpu.model.cloud import CardFacts, ChangeStage, GpuHost, State
from nova_gpu.model.times import timestamp

# A host's changer reports to the minute.
CHANGER_TIMEOUT_S = 300


class Prospect(NamedTuple):
    """A card that would serve a flavor if it took the shape that it `could_become`."""

    host: str
    address: str
    shape: str | None
    could_become: str
    when: str


def names_on(host: GpuHost) -> list[str]:
    return list(dict.fromkeys(shape.name for card in host.cards.values() for shape in card.shapes))


def reshaped(node: Node, name: str) -> Node:
    """Return the empty host, with each sound card that has a shape of this name in that shape."""
    node = fitting.emptied(node)
    cards = node.host.cards
    sound = [card for card in cards.values() if not card.is_ailing]
    chosen = {card.address: each for card in sound for each in card.shapes if each.name == name}
    serving = {address: dataclasses.replace(cards[address], state=State.OK) for address in chosen}
    host = dataclasses.replace(node.host, cards={**cards, **serving})
    return dataclasses.replace(node, host=with_shapes(host, chosen))


def prospects(
    node: Node, demand: FlavorNeeds, handles: frozenset[str], now: float
) -> Iterator[Prospect]:
    host = node.host
    if not names_on(host):
        return
    seen = set(fitting.count_fitting(fitting.emptied(node), demand, handles).usable)
    for name in names_on(host):
        fit = fitting.count_fitting(reshaped(node, name), demand, handles)
        for address in sorted(fit.usable - seen) if fit.count else ():
            seen.add(address)
            card = host.cards[address]
            yield Prospect(host.name, address, card.shape, name, when(node, card, now))


def has_changer(host: GpuHost, now: float) -> bool:
    return now - host.changer_heartbeat < CHANGER_TIMEOUT_S


def when(node: Node, card: CardFacts, now: float) -> str:
    """Say how far its change has come, or else what a change would have to wait for."""
    change, room = card.change, fitting.card_room(node).items()
    used = sum(slots - free for (address, _), (free, slots) in room if address == card.address)
    in_use = f"{used} slots are" if used > 1 else "one slot is"
    if card.is_ailing:
        return f"not while it is {card.state.value}"
    if not has_changer(node.host, now):
        return "not until nova-gpu-changer runs on its host"
    if change and change.stage is ChangeStage.STARTED:
        return f"it has been changing to {change.shape} since {timestamp(change.since)}"
    if change and change.stage is ChangeStage.ASKED:
        wait = f"once it is empty; {in_use} in use" if used else "in a moment"
        return f"it changes to {change.shape} {wait}"
    if change:
        return f"a change to {change.shape} failed at {timestamp(change.since)}: {change.reason}"
    if used:
        return f"once it has none but harvest servers; {in_use} in use"
    return "in a few minutes, since it is empty"
