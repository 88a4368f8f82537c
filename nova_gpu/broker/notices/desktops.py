"""The desktops' warnings as mail."""

from __future__ import annotations

import time
from typing import Any, Mapping

from nova_gpu.broker.db.research_tables import Notice
from nova_gpu.broker.pools.state import PoolState

_CAUSES = {
    "idle": "nobody has been using it",
    "loan-ended": "its loan is over",
    "pool-closed": "its pool is closing",
}


def store(state: PoolState, warning: Mapping[str, Any]) -> None:
    """Store a warning for mail alone, since the webhook gets it in a form of its own."""
    action, reason = warning["action"], warning["reason"]
    if (action, reason) == ("shelve", "idle"):
        return  # It happens every evening, and nothing is lost.
    lease = next(each for each in state.leases if each.id == warning["desktop"])
    when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(warning["at"]))
    if action == "destroy":
        fate, loss = "destroyed", ", with all its files,"
        advice = "keep it" if reason == "idle" else "fetch your files"
        advice = f"Open it before then to {advice}."
    else:
        fate, loss, advice = "put to sleep", "", "Save your work. Its files are kept."
    state.session.add(
        Notice(
            at=state.now,
            user_id=lease.user_id,
            project_id=lease.project_id,
            kind=f"desktop-{action}",
            title=f"Your desktop {lease.title} will be {fate} at {when}"[:255],
            text=f"Your desktop {lease.title} will be {fate}{loss} at {when}, because "
            f"{_CAUSES[reason]}. {advice}",
            facts={},
            is_posted=True,
        )
    )
