"""When each pool's users came and went, from the event log."""

from __future__ import annotations

from collections import defaultdict
from typing import Dict, List, Tuple

from sqlalchemy import select

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Event

_HOUR_S = 3600
_LOGIN, _LOGOUTS = "request", ("release", "shelve")

# Each time with its user, by pool and by whether it is a login.
_Hour = Dict[Tuple[str, bool], List[Tuple[float, str]]]


class Traffic:
    """It serves one plan, and takes over from the `previous` one the hours that were over."""

    def __init__(self, db: Database, now: float, previous: Traffic | None) -> None:
        self._db, self._now = db, now
        self._hours: dict[int, _Hour] = {}
        self._over: dict[int, _Hour] = {}
        self._known: dict[int, _Hour] = previous._over if previous else {}

    def logins(self, pool: str, since: float, until: float) -> list[float]:
        return self._times(pool, True, since, until)

    def logouts(self, pool: str, since: float, until: float) -> list[float]:
        return self._times(pool, False, since, until)

    def _times(self, pool: str, is_login: bool, since: float, until: float) -> list[float]:
        """Each user counts once, or one who asks again and again would empty the cloud."""
        latest: dict[str, float] = {}
        for hour in range(int(since // _HOUR_S), int(until // _HOUR_S) + 1):
            events = self._hour(hour).get((pool, is_login), ())
            latest.update((user, at) for at, user in events if since <= at <= until)
        return sorted(latest.values())

    def _hour(self, hour: int) -> _Hour:
        if hour not in self._hours:
            self._hours[hour] = self._known[hour] if hour in self._known else self._read(hour)
            if (hour + 1) * _HOUR_S < self._now - 60:
                self._over[hour] = self._hours[hour]
        return self._hours[hour]

    def _read(self, hour: int) -> _Hour:
        query = select(Event.pool, Event.action, Event.at, Event.actor, Event.subject).where(
            Event.action.in_((_LOGIN, *_LOGOUTS)),
            Event.at.between(hour * _HOUR_S, (hour + 1) * _HOUR_S),
        )
        found: _Hour = defaultdict(list)
        with self._db.reading() as session:
            for pool, action, at, actor, subject in session.execute(query.order_by(Event.at)):
                found[str(pool), action == _LOGIN].append((at, actor or subject))
        return found
