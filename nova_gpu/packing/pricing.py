"""What each kind of free capacity is worth, given the requests that a cloud has been getting."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Callable, Iterable, Mapping, NamedTuple, Sequence

from nova_gpu.packing.sizes import CardCapacity, HostCapacity, RequestSize

Mix = Mapping[RequestSize, float]

# Every weight is in GPUs, and none depends on the cloud.
# doc/reference/benchmarks.md says how they were set.
OPENED_CARD_WORTH = 0.95
RIVAL_WEIGHT = 0.3
RARITY = 0.005
SET_WEIGHT = 0.06
SCARCITY_WEIGHT = 0.15
MOST_PRESSURE = 3.0
BANDS = 4

_MOST_SETS = 16
_MOST_SLOTS_TABULATED = 1024
_REMEMBERED = 8192
_FORGOTTEN_BELOW = 0.01
_CARDS_PER_REPRICING = 12


class CardSet(NamedTuple):
    """The worth of having room for one more request for several whole cards."""

    cards: int
    cpus: int
    ram_mb: int
    worth: float


@dataclass(frozen=True, eq=False)
class PackingWeights:
    """What free capacity is worth. The default is for a cloud that has had no request yet.

    `leftovers` gives, by a card's slots and then by its free slots, the part of a GPU that is
    likely to be used. The rest are by kind of card.
    """

    leftovers: Mapping[int, Sequence[float]] = field(default_factory=dict)
    cpu_ram_per_gpu: Mapping[str, Sequence[tuple[float, float]]] = field(default_factory=dict)
    sets: Mapping[str, Sequence[CardSet]] = field(default_factory=dict)
    scarcity: Mapping[str, float] = field(default_factory=dict)

    def usable(self, slots: int, free: int) -> float:
        """Return the part of a GPU that a card's free slots are likely to be used for."""
        if free <= 0:
            return 0.0
        if free == slots:
            return 1.0
        table = self.leftovers.get(slots)
        return table[free] if table else OPENED_CARD_WORTH * free / slots


class Learner:
    """Counts the requests that were placed, and prices capacity anew when enough have come."""

    def __init__(self) -> None:
        self.prices = PackingWeights()
        self._mix: dict[RequestSize, float] = {}
        self._seen = 0
        self._due_at = 1

    def observe(self, shape: RequestSize) -> None:
        if not shape.gpus:
            return
        self._mix[shape] = self._mix.get(shape, 0) + 1
        self._seen += 1
        if self._seen % _REMEMBERED == 0:
            self._mix = {s: n / 2 for s, n in self._mix.items() if n > _FORGOTTEN_BELOW}

    def current(self, rooms: Callable[[], Sequence[HostCapacity]]) -> PackingWeights:
        if self._seen >= self._due_at:
            now = rooms()
            self.prices = learn(self._mix, now)
            cards = sum(len(room.cards) for room in now)
            self._due_at = self._seen + min(self._seen, cards // _CARDS_PER_REPRICING + 1)
        return self.prices


def learn(mix: Mix, rooms: Sequence[HostCapacity]) -> PackingWeights:
    """Return the weights for this mix of requests on these hosts."""
    loads = Counter(load for room in rooms for load in room.cards)
    leftovers = _leftovers(mix, loads)
    usable = PackingWeights(leftovers).usable
    supply: dict[str, float] = defaultdict(float)
    for load, count in loads.items():
        supply[load.kind] += count * usable(load.slots, load.free)
    demand = {shape: count * shape.gpus for shape, count in mix.items()}
    # Pressure is a request's part of all demand, over the part of all supply that can serve it.
    scale = sum(supply.values()) / (sum(demand.values()) or 1)
    by_kind = {kind: {s: d for s, d in demand.items() if kind in s.kinds} for kind in supply}
    sets = _sets(demand, rooms, scale)
    serving = {s.kinds: sum(supply.get(kind, 0) for kind in sorted(s.kinds)) for s in demand}
    scarcity = {}
    for kind, wanted in by_kind.items():
        pressure = sum(gpus * scale / (serving[s.kinds] or 1) for s, gpus in wanted.items())
        scarcity[kind] = SCARCITY_WEIGHT * min(pressure, MOST_PRESSURE)
    return PackingWeights(
        leftovers,
        {kind: _cpu_ram_per_gpu(wanted) for kind, wanted in by_kind.items() if wanted},
        {kind: _best_sets(sets, kind) for kind in supply},
        scarcity,
    )


def _leftovers(mix: Mix, loads: Mapping[CardCapacity, int]) -> dict[int, list[float]]:
    """Return a table for each size of card of which some requests take several slots."""
    sizes: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for shape, count in mix.items():
        if shape.slots < shape.card_slots <= _MOST_SLOTS_TABULATED:
            sizes[shape.card_slots][shape.slots] += count
    tables = {}
    for slots, counts in sizes.items():
        if max(counts) > 1:
            holes = [(x.free, n) for x, n in loads.items() if x.slots == slots and x.free < slots]
            tables[slots] = _leftover_table(slots, counts, holes)
    return tables


def _leftover_table(
    slots: int, counts: Mapping[int, float], holes: Sequence[tuple[int, int]]
) -> list[float]:
    """Return the part of a GPU that is likely to be used, for each number of free slots.

    A leftover gets the request that fills it best, unless that is rare or has many rivals.
    """
    total = sum(counts.values())
    chances = {}
    for size, count in counts.items():
        rivals = sum(cards for free, cards in holes if size <= free < 2 * size)
        chances[size] = count / (count + RIVAL_WEIGHT * rivals + RARITY * total)
    table: list[float] = []
    for free in range(slots):
        fills = [(s / slots + table[free - s], p) for s, p in chances.items() if s <= free]
        worth, unfilled = 0.0, 1.0
        for fill, chance in sorted(fills, reverse=True):
            worth += unfilled * chance * fill
            unfilled *= 1 - chance
        table.append(worth)
    return table


def _cpu_ram_per_gpu(demand: Mapping[RequestSize, float]) -> list[tuple[float, float]]:
    cpus = _band_means((shape.cpus / shape.gpus, gpus) for shape, gpus in demand.items())
    ram_mb = _band_means((shape.ram_mb / shape.gpus, gpus) for shape, gpus in demand.items())
    return list(zip(cpus, ram_mb))


def _band_means(weighted: Iterable[tuple[float, float]]) -> list[float]:
    """Return the mean of the lowest quarter by weight, of the next quarter, and so on."""
    pairs = sorted(weighted)
    width = sum(weight for _, weight in pairs) / BANDS
    means, start = [0.0] * BANDS, 0.0
    for value, weight in pairs:
        for band in range(BANDS):
            overlap = min(start + weight, (band + 1) * width) - max(start, band * width)
            means[band] += value * max(overlap, 0) / width
        start += weight
    return means


def _sets(demand: Mix, rooms: Sequence[HostCapacity], scale: float) -> dict[RequestSize, float]:
    """Return the worth of room for each shape that takes several whole cards."""
    idle: Counter[tuple[str, int, int, int]] = Counter()
    for room in rooms:
        kinds = Counter(load.kind for load in room.cards if 0 < load.free == load.slots)
        idle.update((kind, n, room.cpus, room.ram_mb) for kind, n in kinds.items() if n > 1)
    worths = {}
    for shape, gpus in demand.items():
        if shape.cards > 1 and shape.slots == shape.card_slots:
            supply = shape.cards * sum(
                hosts * min(n // shape.cards, cpus // (shape.cpus or 1), ram // (shape.ram_mb or 1))
                for (kind, n, cpus, ram), hosts in idle.items()
                if kind in shape.kinds
            )
            # With none left, the next host to come free is worth the most.
            pressure = min(gpus * scale / supply, 1) if supply > 0 else 1
            worths[shape] = SET_WEIGHT * shape.cards * pressure**0.5
    return worths


def _best_sets(worths: Mapping[RequestSize, float], kind: str) -> list[CardSet]:
    """Return the sets of most worth for this kind of card, with the fewest cards first."""
    sets = [
        CardSet(shape.cards, shape.cpus or 1, shape.ram_mb or 1, worth)
        for shape, worth in worths.items()
        if kind in shape.kinds
    ]
    return sorted(sorted(sets, key=lambda each: -each.worth)[:_MOST_SETS])
