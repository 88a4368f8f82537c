"""The cloud and the stored reservations, in the planner's terms."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from typing import Callable, Iterable, Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.research_tables import LimitedServer, Reservation
from nova_gpu.broker.limits import records
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.planning.inputs import PlannerInputs
from nova_gpu.broker.pools import sizing
from nova_gpu.broker.pools.state import PoolState
from nova_gpu.broker.service import Broker
from nova_gpu.model import floors
from nova_gpu.model.cloud import State
from nova_gpu.model.request import is_harvest
from nova_gpu.planner.claims import Rank
from nova_gpu.planner.inventory import Footprint
from nova_gpu.planner.reservations import Booking, ReservationSettings, Stock, Timetables

Members = Mapping[str, Sequence[str]]


def settings_of(broker: Broker) -> ReservationSettings:
    own = broker.conf.gpu_reservations
    return ReservationSettings(60 * own.turnaround_minutes, 60 * own.lend_after_minutes)


def locked(session: Session) -> list[Reservation]:
    """Take the lock, and return those that still hold anything."""
    records.lock(session)
    return unsettled(session)


def unsettled(session: Session) -> list[Reservation]:
    query = select(Reservation).where(~Reservation.is_settled)
    return list(session.scalars(query.order_by(Reservation.created_at, Reservation.id)))


def members(session: Session) -> dict[str, list[str]]:
    """Return the IDs of each reservation's servers."""
    found: dict[str, list[str]] = {}
    query = select(LimitedServer.reservation_id, LimitedServer.id).order_by(LimitedServer.id)
    for reservation_id, server_id in session.execute(query):
        if reservation_id is not None:
            found.setdefault(reservation_id, []).append(server_id)
    return found


class Reading:
    """It may call the cloud when it is made, and never after.

    `sick` says which servers are on a card that is out of service, of those on the `ailing` hosts.
    """

    def __init__(self, broker: Broker, inputs: PlannerInputs) -> None:
        self.inputs, self.servers, cloud = inputs, inputs.servers or {}, inputs.cloud
        self.ailing = {
            host
            for host, cards in cloud.cards.items()
            if not all(c.in_service for c in cards.values())
        }
        hosted = [(inputs.host_of(each), each) for each in self.servers.values()]
        with_sick_cards = {
            uuid
            for uuid in self.ailing
            if any(card.is_ailing for card in cloud.hosts[uuid].cards.values())
        }
        doubted = [server for host, server in hosted if host in with_sick_cards]
        self.sick = broker.supply.card_troubles(doubted) if doubted else {}
        lent: dict[str, Counter[str]] = {}
        for host, server in hosted:
            is_lent = is_harvest(server.extra_specs) and server.can_be_shelved
            if host and is_lent and self._is_sound(server) and (needs := inputs.needs_of(server)):
                footprint = cloud.footprint(needs)
                if footprint.cards.get(host):
                    lent.setdefault(host, Counter()).update(footprint.amounts(host))
        self._lent = lent
        self._jobs_take: Counter[tuple[str | None, str]] = Counter()
        for claim in (each for each in inputs.claims if each.rank is Rank.HARVEST):
            self._jobs_take.update({(claim.host, key): n for key, n in claim.takes.items()})
        self.stock = self.stock_without("", "")

    def stock_without(self, host: str, address: str) -> Stock:
        """Return the stock but for this card.

        The slots of a card that is changing count as lent, since they are soon to be had: in the
        new shape once its host has started, and until then in the old.
        """
        cloud, changeable = self.inputs.cloud, []
        free = {each: cloud.free_by_class(each) for each in cloud.hosts}
        lent = defaultdict(Counter, {each: Counter(own) for each, own in self._lent.items()})
        for card in self.inputs.inventory.changeable:
            is_out = cloud.hosts[card.host].cards[card.address].state is State.CHANGING
            unused = card.by_class({key: cloud.free[card.host][key] for key in card.slots})
            is_lent = self.is_lent(card.host, card.address)
            if (card.host, card.address) == (host, address) or card.pinned not in (
                None,
                card.shape,
            ):
                lent[card.host].update(unused if is_out else {})
                lent[card.host].subtract(card.by_class(card.slots) if is_lent else unused)
            elif is_out and card.is_started:
                lent[card.host].update(card.by_class(card.shapes[str(card.asked)]))
            else:
                lent[card.host].update(unused if is_out else {})
                changeable += [card] if is_lent and not (card.pinned or card.is_started) else []
        return Stock(free, dict(lent), changeable)

    def is_lent(self, host: str, address: str) -> bool:
        """Return whether the card is sure to have none but harvest servers."""
        cards, lent = self.inputs.cloud.cards[host], self._lent.get(host, Counter())
        used = Counter(self.inputs.cloud.by_class(host, {k: s.used for k, s in cards.items()}))
        return all(
            own.used <= self._jobs_take[host, key]
            or used[own.resource_class] <= lent[own.resource_class]
            for key, own in cards.items()
            if own.address == address
        )

    def booking(self, row: Reservation, server_ids: Iterable[str]) -> Booking:
        own = (self.servers[each] for each in server_ids if each in self.servers)
        hosts = (self.inputs.host_of(each) for each in own if self.fills_a_place(row, each))
        return Booking(
            row.id,
            floors.key_of(row.project_id, row.flavor_id),
            self.inputs.footprint(row.flavor_id),
            0 if row.given_up_at else row.count,
            row.starts_at,
            row.ends_at,
            row.places,
            Counter(filter(None, hosts)),
            row.unused_since,
        )

    def bookings(self, rows: Iterable[Reservation], of: Members) -> list[Booking]:
        return [self.booking(row, of.get(row.id, ())) for row in rows]

    def fills_a_place(self, row: Reservation, server: NovaServer) -> bool:
        """One that has been resized, or is on a sick card, leaves its place to another."""
        is_hosted = server.hosted_since(self.inputs.now) is not None
        is_like = server.flavor.get("original_name") == row.flavor
        return is_hosted and is_like and self._is_sound(server)

    def timetables(self, pools: Sequence[PoolState]) -> Timetables:
        inputs = self.inputs

        def more(state: PoolState, until: float) -> int:
            wanted = sizing.timetable_of(state.spec)(inputs.now, max(until - inputs.now, 0))
            most = max(wanted.seats, wanted.spares + state.counts().in_use)
            return min(most, state.spec.maximum) - state.holding()

        def wanted(until: float) -> list[tuple[Footprint, int]]:
            return [
                (inputs.footprint(state.spec.flavor, bool(state.spec.boot_volume_gb)), count)
                for state in pools
                if sizing.wants_spares(state) and (count := more(state, until)) > 0
            ]

        remembered: Callable[[float], list[tuple[Footprint, int]]] = functools.cache(wanted)
        return remembered

    def _is_sound(self, server: NovaServer) -> bool:
        return server.id not in self.sick and server.status not in ("ERROR", "DELETED", "UNKNOWN")
