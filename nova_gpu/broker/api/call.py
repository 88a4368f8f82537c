"""One authenticated request, as a handler sees it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Mapping

from oslo_utils import strutils
from sqlalchemy import select

from nova_gpu.broker.db.tables import Pool
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.pools.summaries import Shared
from nova_gpu.broker.reservations.survey import Surveyor
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError, UsageError
from nova_gpu.planner.pool_spec import PoolSpec


@dataclass(frozen=True)
class Call:
    """A request with its caller. `may` says whether the caller passes a policy rule."""

    broker: Broker
    caller: Caller
    may: Callable[..., bool]
    pool_summaries: Shared
    surveyor: Surveyor
    path: Mapping[str, str]
    query: Mapping[str, str]
    body: Any = None

    def may_in(self, spec: PoolSpec | None, rule: str) -> bool:
        """Return whether the caller passes the rule with this pool as its target."""
        if spec is None:
            return self.may(rule)
        return self.may(rule, self.broker.rules.target(self.caller, spec))

    def pool_named(self, name_or_id: str) -> Pool | None:
        with self.broker.db.reading() as session:
            is_it = (Pool.id == name_or_id) | (Pool.name == name_or_id)
            return session.scalar(select(Pool).where(is_it))

    def require(self, rule: str) -> None:
        """The rule's target is the pool in the request's path, if there is one."""
        pool = self.pool_named(self.path["pool"]) if "pool" in self.path else None
        if not self.may_in(pool.spec if pool else None, rule):
            hint = "" if self.caller.project_id else "; use a token that is scoped to a project"
            raise ApiError(403, "forbidden", f"the policy gpu:{rule} does not allow you this{hint}")

    def flag(self, name: str) -> bool:
        text = self.query.get(name, "false").lower()
        if text not in ("true", "false"):
            raise UsageError(f"{name} must be true or false")
        return text == "true"

    def number(self, name: str, default: int, most: int) -> int:
        text: Any = self.query.get(name, default)
        try:
            return strutils.validate_integer(text, name, 0, most)
        except ValueError:
            raise UsageError(f"{name} must be a whole number up to {most}") from None
