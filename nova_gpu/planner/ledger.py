"""What is left on each host while one plan is being made."""

from __future__ import annotations

from collections import Counter, deque
from typing import Mapping, Sequence

from nova_gpu.planner import victims
from nova_gpu.planner.claims import Claim
from nova_gpu.planner.inventory import Amounts, Footprint, count_within


class Ledger:
    """`soon` is what is free and not spoken for, with what is being given up."""

    def __init__(self, free: Mapping[str, Amounts], firm: Mapping[str, Amounts]) -> None:
        self._firm = {host: dict(amounts) for host, amounts in firm.items()}
        self.holds: dict[str, Counter[str]] = {}
        self.kinds_in_doubt: set[str] = set()
        self.soon = {host: dict(amounts) for host, amounts in free.items()}
        self._now = {host: dict(amounts) for host, amounts in free.items()}
        self._taken: Counter[tuple[Footprint, str]] = Counter()
        self._not_full: dict[tuple[Footprint, bool], deque[str]] = {}
        self._aside: dict[tuple[str, str], int] = {}

    def host_now(self, footprint: Footprint, lasting: bool = False) -> str | None:
        """Return a host on which such a server could start at once."""
        while (host := self._first_with_room(footprint, lasting)) is None:
            usable = (each for each in self._aside if each[1] in footprint.cards.get(each[0], ()))
            if (found := next(usable, None)) is None:
                return None
            host, card = found
            self._now[host][card] = self.soon[host][card] = self._aside.pop(found)
            self._not_full.clear()
        return host

    def set_aside(self, host: str, slots: Amounts) -> None:
        """Use an empty card only when nothing else will do, so that it stays free to change."""
        self.close(host, slots)
        self._aside.update({(host, card): count for card, count in slots.items()})

    def unspoken(self, host: str, card: str) -> int:
        return self._aside.get((host, card)) or self.soon[host].get(card, 0)

    def close(self, host: str, slots: Amounts) -> None:
        """Take a card's slots out, with those that its servers are going to leave."""
        for card in slots:
            self._aside.pop((host, card), None)
            self._now[host].pop(card, None)
            self.soon[host].pop(card, None)

    def expect(self, host: str, slots: Amounts) -> None:
        self.soon[host].update(slots)

    def is_reserved(self, host: str, classes: Amounts) -> bool:
        """Return whether the host's reservations would be short without these."""
        firm = self._firm.get(host)
        return firm is not None and any(firm.get(name, 0) < n for name, n in classes.items())

    def add_firm(self, host: str, classes: Amounts, sign: int = 1) -> None:
        if firm := self._firm.get(host):
            firm.update({name: firm.get(name, 0) + sign * n for name, n in classes.items()})

    def _first_with_room(self, footprint: Footprint, lasting: bool) -> str | None:
        if (footprint, lasting) not in self._not_full:
            self._not_full[footprint, lasting] = deque(footprint.cards)
        hosts = self._not_full[footprint, lasting]
        while hosts:
            has_room = footprint.room(hosts[0], self._now[hosts[0]])
            if lasting and not self.may_stay(footprint, hosts[0]):
                has_room = 0
            if has_room and self._taken[footprint, hosts[0]] < footprint.most(hosts[0]):
                return hosts[0]
            hosts.popleft()
        return None

    def host_soon(self, footprint: Footprint, lasting: bool = False) -> str | None:
        """Return a host that will have room once the servers that are leaving have left."""
        roomy = (host for host in footprint.cards if footprint.room(host, self.soon[host]))
        return next((host for host in roomy if not lasting or self.may_stay(footprint, host)), None)

    def may_stay(self, footprint: Footprint, host: str, instead_of: Sequence[Claim] = ()) -> bool:
        """Return whether one more server without an end would leave the reservations their room."""
        if host not in self._firm:
            return True
        firm = Counter(self._firm[host])
        for other in (each for each in instead_of if each.is_lasting):
            firm.update({k: n for k, n in other.footprint.amounts(host).items() if k in firm})
        return count_within(firm, footprint.amounts(host)) > 0

    def allows(self, claim: Claim, chosen: Sequence[Claim]) -> bool:
        """Return whether the claim could have the room that these would leave."""
        return not claim.is_lasting or self.may_stay(claim.footprint, str(chosen[0].host), chosen)

    def stay(self, footprint: Footprint, host: str, count: int = 1) -> None:
        """Count so many more servers without an end."""
        firm = self._firm.get(host, {})
        for name, amount in footprint.amounts(host, count).items() if firm else ():
            if name in firm:
                firm[name] -= amount

    def take(
        self, footprint: Footprint, host: str, hold: bool = False, in_doubt: bool = False
    ) -> None:
        """Speak for one server's room. One `in_doubt` may be counted already, so none is parked."""
        now, soon = self._now[host], self.soon[host]
        taken = Counter({name: n for name, n in footprint.own.items() if name in now})
        cards, step = [card for card in footprint.cards[host] if card in soon], footprint.together

        def merit(card: str) -> tuple[bool, int]:
            return now.get(card, 0) - taken[card] >= step, soon[card] - taken[card]

        for _ in range(footprint.slots // step):
            taken[max(cards, key=merit)] += step
        for name, amount in taken.items():
            now[name] = now.get(name, 0) - amount
            soon[name] -= 0 if in_doubt else amount
        self._taken[footprint, host] += 1
        if in_doubt:
            self.kinds_in_doubt.add(footprint.kind)
        if hold:
            self.holds.setdefault(host, Counter()).update(taken)

    def release(self, claim: Claim) -> None:
        if claim.host is not None and claim.host in self.soon:
            self.soon[claim.host] = victims.without(self.soon[claim.host], [claim])
            if claim.is_lasting:
                self.stay(claim.footprint, claim.host, -1)
