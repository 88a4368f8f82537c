"""/v1/rights"""

from __future__ import annotations

from typing import Any

from sqlalchemy import select

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.tables import Pool


def show(call: Call) -> Any:
    """Say which parts of the portal are open to you."""
    with call.broker.db.reading() as session:
        specs = [pool.spec for pool in session.scalars(select(Pool))]

    def anywhere(rule: str) -> bool:
        return call.may(rule) or any(call.may_in(spec, rule) for spec in specs)

    return {
        "rights": {
            "operator": call.may("service:read"),
            "help_desk": call.may("desktop:help"),
            "classes": anywhere("pool:book"),
        }
    }
