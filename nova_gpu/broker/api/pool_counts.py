"""/v1/pool-counts: more of each pool than a home page may cost."""

from __future__ import annotations

from typing import Any

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.tables import Stage
from nova_gpu.broker.pools import sizing
from nova_gpu.broker.pools.state import PoolState, read_all

_OF_SPEC = ("name", "description", "kind", "maximum", "time_zone")
_OF_ROW = ("id", "closing", "recovered", "waiting_for")


def index(call: Call) -> Any:
    """Count each pool's desktops: those that it wants, that sleep and that are broken too."""
    return {"pools": list(map(_view, read_all(call.broker.db).pools))}


def _view(state: PoolState) -> dict[str, Any]:
    counts = state.counts()
    return {
        **{name: getattr(state.pool, name) for name in _OF_ROW},
        **{name: getattr(state.spec, name) for name in _OF_SPEC},
        "in_use": counts.in_use,
        "ready": len(state.ready_spares()),
        "starting": len(state.coming_spares()),
        "queued": counts.queued + counts.waking,
        "wanted": counts.in_use + counts.waking + sizing.spares_wanted(state),
        "asleep": sum(each.stage in (Stage.SHELVING, Stage.SHELVED) for each in state.present()),
        "broken": [
            {"desktop_id": lease.id, "user_name": lease.user_name}
            for lease in state.leases
            if lease.server and lease.server.stage == Stage.BROKEN
        ],
    }
