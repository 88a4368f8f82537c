"""What is left on each host while one plan is being made."""

from __future__ import annotations

from collections import Counter, deque
from typing import Mapping

from nova_gpu.planner import victims
from nova_gpu.planner.claims import Claim
from nova_gpu.planner.inventory import Amounts, Footprint


class Ledger:
    """`soon` is what is free and not spoken for, with what is being given up."""

    def __init__(self, free: Mapping[str, Amounts]) -> None:
        self.holds: dict[str, Counter[str]] = {}
        self.kinds_in_doubt: set[str] = set()
        self.soon = {host: dict(amounts) for host, amounts in free.items()}
        self._now = {host: dict(amounts) for host, amounts in free.items()}
        self._taken: Counter[tuple[Footprint, str]] = Counter()
        self._not_full: dict[Footprint, deque[str]] = {}

    def host_now(self, footprint: Footprint) -> str | None:
        """Return a host on which such a server could start at once."""
        if footprint not in self._not_full:
            self._not_full[footprint] = deque(footprint.cards)
        hosts = self._not_full[footprint]
        while hosts:
            has_room = footprint.room(hosts[0], self._now[hosts[0]])
            if has_room and self._taken[footprint, hosts[0]] < footprint.most(hosts[0]):
                return hosts[0]
            hosts.popleft()
        return None

    def host_soon(self, footprint: Footprint) -> str | None:
        """Return a host that will have room once the servers that are leaving have left."""
        return next((h for h in footprint.cards if footprint.room(h, self.soon[h])), None)

    def take(
        self, footprint: Footprint, host: str, hold: bool = False, in_doubt: bool = False
    ) -> None:
        """Speak for one server's room. One `in_doubt` may be counted already, so none is parked."""
        now, soon = self._now[host], self.soon[host]
        taken = Counter({name: n for name, n in footprint.own.items() if name in now})
        cards, step = footprint.cards[host], footprint.together
        for _ in range(footprint.slots // step):
            taken[max(cards, key=lambda c: (now[c] - taken[c] >= step, soon[c] - taken[c]))] += step
        for name, amount in taken.items():
            now[name] -= amount
            soon[name] -= 0 if in_doubt else amount
        self._taken[footprint, host] += 1
        if in_doubt:
            self.kinds_in_doubt.add(footprint.kind)
        if hold:
            self.holds.setdefault(host, Counter()).update(taken)

    def release(self, claim: Claim) -> None:
        if claim.host is not None and claim.host in self.soon:
            self.soon[claim.host] = victims.without(self.soon[claim.host], [claim])
