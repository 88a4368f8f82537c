"""The default access rules, which /etc/nova-gpu/policy.yaml can override."""

from __future__ import annotations

from oslo_policy import policy

_ADMIN = "role:admin"
_RULES = (
    ("pool:list", "@", "See the pools that one is entitled to."),
    ("pool:manage", _ADMIN, "See every pool with its settings; create, change and delete pools."),
    ("desktop:use", "@", "Ask for desktops of those pools, and use one's own."),
    ("desktop:manage", _ADMIN, "See and release anyone's desktop. Nobody can open another's."),
    ("harvest:read", "@", "See the harvest servers and the GPU-hours of one's project."),
    ("harvest:submit", "role:member", "Queue harvest servers in one's project, and cancel them."),
    ("harvest:manage", _ADMIN, "See and cancel those of any project."),
    ("service:read", _ADMIN, "See hosts, cards, the record of actions and everyone's GPU-hours."),
    ("service:manage", _ADMIN, "Pause and resume the automatic actions."),
    ("vendordata", "user_id:%(vendordata_user_id)s", "Fetch a server's set-up, with its password."),
)


def list_rules() -> list[policy.RuleDefault]:
    return [policy.RuleDefault(f"gpu:{name}", check, text) for name, check, text in _RULES]
