"""The host states that the filter passes on, each standing for a host and a card."""

from __future__ import annotations

import logging
from typing import Any, Callable, Sequence, Tuple

from nova.scheduler import host_manager

LOG = logging.getLogger(__name__)

# Lower is better. The first item is true for a last resort.
Rank = Tuple[Any, ...]
NEUTRAL: Rank = (False,)


class Choice(host_manager.HostState):
    """A view of Nova's host state with candidates of its own; all else is shared with it.

    Nova claims a host's first candidate, and goes on to the next host if it loses the claim.
    Listing a host several times is the only way to have it try that host's other cards.
    """

    __slots__ = ("allocation_candidates", "claimed", "on_claim", "origin", "rank")

    def __init__(
        self,
        origin: Any,
        candidates: Sequence[Any],
        rank: Rank,
        on_claim: Callable[[Choice], None] | None = None,
    ) -> None:
        self.__dict__ = origin.__dict__  # type: ignore[misc]
        self.origin = origin
        self.allocation_candidates = list(candidates)
        self.rank = rank
        self.on_claim = on_claim
        self.claimed = False

    def consume_from_request(self, spec_obj: Any) -> Any:
        self.claimed = True
        try:
            if self.on_claim is not None:
                self.on_claim(self)
        except Exception:
            LOG.exception("Could not count the claim on %s", self.nodename)
        return super().consume_from_request(spec_obj)

    def __eq__(self, other: object) -> bool:
        """Return whether it is this choice or, once either is claimed, any on the same host.

        Nova looks for alternates among the hosts that do not equal a claimed one.
        """
        if isinstance(other, Choice) and (self.claimed or other.claimed):
            return self.origin is other.origin
        return self is other

    def __hash__(self) -> int:
        return id(self.origin)


def origins(host_states: Sequence[Any]) -> list[Any]:
    """Return Nova's own states, once each. A multi-create hands back what we passed on before."""
    found = (state.origin if isinstance(state, Choice) else state for state in host_states)
    return list({id(state): state for state in found}.values())
