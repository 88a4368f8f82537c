"""How facts about hosts and cards are written as traits and inventories.

Words are traits. Numbers are totals of inventories that nobody consumes; a total cannot be
zero, so zero is an absent inventory. doc/reference/placement.md describes the format.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Collection, Iterable, Mapping

from nova_gpu.model.card import Hypervisor, Mode, RemoteFx
from nova_gpu.model.cloud import CardFacts, Offer, Shape, State
from nova_gpu.model.health import Standing
from nova_gpu.model.numa import NumaNode
from nova_gpu.model.resource_names import (
    CARD_TRAIT,
    MODEL_TRAIT,
    PREFIX,
    card_trait,
    placement_word,
)
from nova_gpu.placement.change_schema import (
    CHANGE,
    CORDONS,
    decode_change,
    decode_text,
    encode_text,
    is_under_way,
)
from nova_gpu.placement.numa_schema import encode_nodes

VERSION = 1

ANCHOR = PREFIX + "HOST"
SCHEMA = PREFIX + "SCHEMA"
HEARTBEAT = PREFIX + "HEARTBEAT_MINUTES"
CHANGER_HEARTBEAT = PREFIX + "CHANGER_HEARTBEAT_MINUTES"
NOVA_RELEASE = PREFIX + "NOVA_RELEASE"
NO_CPU_CONTROLLER = PREFIX + "NO_CPU_CONTROLLER"
IS_CARD = PREFIX + "IS_CARD"
CORDONED = PREFIX + "CORDONED"
SICK = PREFIX + "SICK"
MISSING = PREFIX + "MISSING"
UNUSABLE = PREFIX + "UNUSABLE"
SICK_BY_AGENT = PREFIX + "SICK_BY_AGENT"
# Without our prefix, since an agent removes the traits with it that it does not know.
REASON = "CUSTOM_GPU_CORDON_REASON_"
MAX_REASON_BYTES = 400

_STATES = {
    MISSING: State.MISSING,
    UNUSABLE: State.UNUSABLE,
    SICK: State.SICK,
    CORDONED: State.CORDONED,
}
_FAULT = PREFIX + "FAULT_"
_LEFT_OVER = PREFIX + "LEFT_OVER_"
_SHAPE = PREFIX + "SHAPE"
_REMOTEFX = PREFIX + "REMOTEFX_"
_MONITORS = _REMOTEFX + "MONITORS_"
_NAME_SUFFIX = "_nova-gpu"
_MAX_TRAIT = 255
_IN_SERVICE = Standing()


@dataclass(frozen=True)
class Record:
    """The contents of one provider."""

    traits: frozenset[str] = frozenset()
    numbers: Mapping[str, int] = field(default_factory=dict)

    def word(self, prefix: str) -> str | None:
        return min((t[len(prefix) :] for t in self.traits if t.startswith(prefix)), default=None)


def host_provider_name(node_name: str) -> str:
    return node_name + _NAME_SUFFIX


def card_provider_name(node_name: str, address: str) -> str:
    return f"{node_name}{_NAME_SUFFIX}_{address}"


def node_of(host_provider: str) -> str:
    return host_provider.rpartition(_NAME_SUFFIX)[0]


def is_agents(trait: str) -> bool:
    """Whether this trait follows from discovery. The others are of health, or an operator's."""
    kept = trait in (CORDONED, SICK, SICK_BY_AGENT) or trait.startswith(_FAULT)
    return trait.startswith(PREFIX) and not kept


def with_faults(traits: frozenset[str], codes: Collection[str]) -> frozenset[str]:
    """A SICK that the agent did not set is an operator's, and outlasts the faults."""
    rest = frozenset(trait for trait in traits if not trait.startswith(_FAULT))
    if not codes:
        return rest - {SICK, SICK_BY_AGENT} if SICK_BY_AGENT in traits else rest
    marks = () if SICK in traits else (SICK, SICK_BY_AGENT)
    return rest.union(marks, (_FAULT + placement_word(code) for code in codes))


def with_cordon(traits: frozenset[str], reason: str | None) -> frozenset[str]:
    """Without a reason, the cordon is lifted. A card that is changing stays out until that ends."""
    rest = frozenset(t for t in traits if t not in (CORDONED, CORDONS) and not t.startswith(REASON))
    if reason is not None:
        return rest.union([CORDONED], encode_text(REASON, reason))
    return rest | {CORDONED, CORDONS} if is_under_way(decode_change(traits)) else rest


def with_change(traits: frozenset[str], marks: Iterable[str]) -> frozenset[str]:
    """Replace the marks of a change. An operator's cordon stays as it is.

    A card that is changing has CORDONED too, which every release keeps and obeys.
    """
    new = frozenset(t for t in traits if not t.startswith(CHANGE)).union(marks)
    return new if _is_cordoned(traits) else with_cordon(new, None)


def _is_cordoned(traits: frozenset[str]) -> bool:
    """Whether the card is cordoned for more than a change that is under way."""
    return CORDONED in traits and (
        CORDONS not in traits or any(trait.startswith(REASON) for trait in traits)
    )


def decode_standing(traits: frozenset[str]) -> Standing:
    faults = (t[len(_FAULT) :].lower().replace("_", "-") for t in traits if t.startswith(_FAULT))
    cordoned = _is_cordoned(traits)
    return Standing(
        faults=tuple(sorted(faults)),
        sick_by_hand=SICK in traits and SICK_BY_AGENT not in traits,
        cordoned=cordoned,
        reason=decode_text(REASON, traits) if cordoned else None,
        changing=is_under_way(decode_change(traits)) or (CORDONED in traits and not cordoned),
    )


def encode_host(
    hypervisor: Hypervisor,
    heartbeat: float,
    lacks_cpu_controller: bool = False,
    left_over: Iterable[str] = (),
    numa_nodes: Iterable[NumaNode] = (),
    nova_release: int | None = None,
) -> Record:
    numbers = {ANCHOR: 1, SCHEMA: VERSION, HEARTBEAT: int(heartbeat // 60)}
    numbers.update({**encode_nodes(numa_nodes), NOVA_RELEASE: nova_release or 0})
    lacks = [NO_CPU_CONTROLLER] if lacks_cpu_controller else []
    marks = map(left_over_trait, left_over)
    return _record([f"{PREFIX}HYPERVISOR_{hypervisor.name}", *lacks, *marks], numbers)


def left_over_trait(parent: str) -> str:
    """The host's mark for the provider of an mdev parent that Nova's settings do not name."""
    return _LEFT_OVER + placement_word(parent)


def has_left_over(traits: Iterable[str]) -> bool:
    return any(trait.startswith(_LEFT_OVER) for trait in traits)


def decode_host(record: Record) -> tuple[Hypervisor, float]:
    """Raises ValueError for what only a newer release can read."""
    version = record.numbers.get(SCHEMA)
    if version != VERSION:
        raise ValueError(f"its agent writes schema {version} and this release reads {VERSION}")
    hypervisor = Hypervisor((record.word(PREFIX + "HYPERVISOR_") or "kvm").lower())
    return hypervisor, record.numbers.get(HEARTBEAT, 0) * 60.0


def encode_card(card: CardFacts) -> Record:
    traits = [IS_CARD, card_trait(card.address)]
    traits += [trait for trait, state in _STATES.items() if state is card.state]
    if card.state is State.MISSING:
        return _record(traits, {})
    traits += [
        MODEL_TRAIT + placement_word(card.model),
        f"{PREFIX}ID_{card.vendor_id}_{card.product_id}".upper(),
        f"{PREFIX}MODE_{card.mode.name}",
    ]
    if card.numa_node is not None:
        traits.append(f"{PREFIX}NUMA_{card.numa_node}")
    numbers = {PREFIX + "MEMORY_MB": card.memory_mb or 0, PREFIX + "VF_SPAN": card.vf_span}
    _encode_offers(PREFIX, card.offers, traits, numbers)
    for index, shape in enumerate(card.shapes):
        prefix = f"{_SHAPE}{index}_"
        traits += [*encode_text(prefix + "NAME_", shape.name), f"{prefix}MODE_{shape.mode.name}"]
        if shape.name == card.shape:
            traits.append(prefix + "NOW")
        _encode_offers(prefix, shape.offers, traits, numbers)
    if card.remotefx is not None:
        numbers[_REMOTEFX + "TOTAL_MB"] = card.remotefx.total_mb
        numbers[_REMOTEFX + "FREE_MB"] = card.remotefx.available_mb
        numbers.update(
            (_MONITORS + size.upper(), most) for size, most in card.remotefx.max_monitors
        )
    return _record(traits, numbers)


def decode_card(record: Record) -> CardFacts | None:
    address = linked_address(record.traits)
    if IS_CARD not in record.traits or address is None:
        return None
    vendor_id, _, product_id = (record.word(PREFIX + "ID_") or "").lower().partition("_")
    numa_node = record.word(PREFIX + "NUMA_")
    out = SICK in record.traits or CORDONED in record.traits
    change = decode_change(record.traits)
    standing = decode_standing(record.traits) if out or change else _IN_SERVICE
    state = next((s for trait, s in _STATES.items() if trait in record.traits), State.OK)
    if standing.changing and not standing.cordoned and state in (State.OK, State.CORDONED):
        state = State.CHANGING
    shapes = _decode_shapes(record)
    now = (each.name for at, each in enumerate(shapes) if f"{_SHAPE}{at}_NOW" in record.traits)
    return CardFacts(
        address=address,
        model=_dashed(record.word(MODEL_TRAIT)) or "",
        vendor_id=vendor_id,
        product_id=product_id,
        mode=Mode((_dashed(record.word(PREFIX + "MODE_")) or "passthrough").lower()),
        memory_mb=record.numbers.get(PREFIX + "MEMORY_MB"),
        numa_node=int(numa_node) if numa_node else None,
        vf_span=record.numbers.get(PREFIX + "VF_SPAN", 0),
        offers=_decode_offers(PREFIX, record),
        state=state,
        remotefx=_decode_remotefx(record.numbers),
        faults=standing.faults,
        cordon_reason=standing.reason,
        shapes=shapes,
        shape=next(now, None),
        change=change,
    )


def linked_address(traits: Iterable[str]) -> str | None:
    for trait in traits:
        if trait.startswith(CARD_TRAIT):
            parts = trait[len(CARD_TRAIT) :].lower().split("_")
            if len(parts) == 4:
                return "{}:{}:{}.{}".format(*parts)
    return None


def _decode_shapes(record: Record) -> tuple[Shape, ...]:
    shapes: list[Shape] = []
    while True:
        prefix = f"{_SHAPE}{len(shapes)}_"
        if prefix + "OFFER0_SLOTS" not in record.numbers:
            return tuple(shapes)
        # An agent writes the numbers first, and the traits a moment later.
        name = decode_text(prefix + "NAME_", (t for t in record.traits if t.startswith(prefix)))
        mode = Mode.__members__.get(record.word(prefix + "MODE_") or "")
        if name is None or mode is None:
            return tuple(shapes)
        shapes.append(Shape(name, mode, _decode_offers(prefix, record)))


def _encode_offers(
    start: str, offers: Iterable[Offer], traits: list[str], numbers: dict[str, int]
) -> None:
    for index, offer in enumerate(offers):
        prefix = f"{start}OFFER{index}_"
        traits.append(f"{prefix}CLASS_{offer.resource_class}")
        if offer.profile:
            traits.append(f"{prefix}PROFILE_{placement_word(offer.profile)}")
        if offer.alias:
            traits.append(prefix + _encode_alias(offer.alias))
        if offer.numa_policy:
            traits.append(f"{prefix}NUMA_POLICY_{placement_word(offer.numa_policy)}")
        numbers[prefix + "SLOTS"] = offer.slots
        numbers[prefix + "MEMORY_MB"] = offer.memory_mb or 0


def _decode_offers(start: str, record: Record) -> tuple[Offer, ...]:
    offers: list[Offer] = []
    while True:
        prefix = f"{start}OFFER{len(offers)}_"
        resource_class = record.word(prefix + "CLASS_")
        if resource_class is None:
            return tuple(offers)
        plain, encoded = record.word(prefix + "ALIAS_"), record.word(prefix + "ALIASHEX_")
        alias = bytes.fromhex(encoded).decode() if encoded else (_dashed(plain) or "").lower()
        offers.append(
            Offer(
                resource_class=resource_class,
                slots=record.numbers.get(prefix + "SLOTS", 0),
                memory_mb=record.numbers.get(prefix + "MEMORY_MB"),
                profile=_dashed(record.word(prefix + "PROFILE_")),
                alias=alias or None,
                numa_policy=(record.word(prefix + "NUMA_POLICY_") or "").lower() or None,
            )
        )


def _decode_remotefx(numbers: Mapping[str, int]) -> RemoteFx | None:
    if _REMOTEFX + "TOTAL_MB" not in numbers:
        return None
    limits = sorted(
        (name[len(_MONITORS) :].lower(), most)
        for name, most in numbers.items()
        if name.startswith(_MONITORS)
    )
    free_mb = numbers.get(_REMOTEFX + "FREE_MB", 0)
    return RemoteFx(numbers[_REMOTEFX + "TOTAL_MB"], free_mb, tuple(limits))


def _encode_alias(alias: str) -> str:
    """A flavor must spell an alias exactly, and a trait has only capitals, digits and `_`."""
    if re.fullmatch("[a-z0-9-]+", alias):
        return "ALIAS_" + alias.upper().replace("-", "_")
    return "ALIASHEX_" + alias.encode().hex().upper()


def _dashed(word: str | None) -> str | None:
    return word.replace("_", "-") if word else None


def _record(traits: Iterable[str], numbers: Mapping[str, int]) -> Record:
    return Record(
        frozenset(trait for trait in traits if len(trait) <= _MAX_TRAIT),
        {name: total for name, total in numbers.items() if total > 0},
    )
