"""One authenticated request, as a handler sees it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Mapping

from oslo_utils import strutils

from nova_gpu.broker.identity import Caller
from nova_gpu.broker.pools.summaries import Shared
from nova_gpu.broker.reservations.survey import Surveyor
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError, UsageError


@dataclass(frozen=True)
class Call:
    """A request with its caller. `may` says whether the caller passes a policy rule."""

    broker: Broker
    caller: Caller
    may: Callable[[str], bool]
    pool_summaries: Shared
    surveyor: Surveyor
    path: Mapping[str, str]
    query: Mapping[str, str]
    body: Any = None

    def require(self, rule: str) -> None:
        if not self.may(rule):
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
