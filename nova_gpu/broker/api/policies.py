"""The access rules, whose defaults /etc/nova-gpu/policy.yaml can override."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from oslo_config import cfg
from oslo_policy import policy

from nova_gpu.broker.identity import Caller
from nova_gpu.planner.pool_spec import PoolSpec

_ADMIN = "role:admin"
_OWNER = "user_id:%(pool_owner_id)s or rule:gpu:pool:manage"
_RULES = (
    ("rights:read", "@", "Ask which parts of the portal are open to one."),
    ("pool:list", "@", "See the pools that one is entitled to."),
    ("pool:manage", _ADMIN, "See every pool with its settings; create, change and delete pools."),
    ("pool:book", _OWNER, "See and change a pool's bookings; see who has a desktop and who waits."),
    ("desktop:use", "@", "Ask for desktops of those pools, and use one's own."),
    ("desktop:member", "role:member", "Count as a member of a project that a pool entitles."),
    (
        "desktop:manage",
        _ADMIN,
        "See, restart, extend, release and destroy anyone's desktop, but not open it.",
    ),
    ("harvest:read", "@", "See the harvest servers and the GPU-hours of one's project."),
    ("harvest:submit", "role:member", "Queue harvest servers in one's project, and cancel them."),
    ("harvest:manage", _ADMIN, "See and cancel those of any project."),
    ("capacity:read", "@", "See what can start, what can be reserved, and why a server failed."),
    ("reservation:read", "@", "See the reservations of one's project."),
    ("reservation:write", "role:member", "Make, change and delete them, within the limits."),
    ("reservation:manage", _ADMIN, "Do so for any project, and beyond the limits."),
    ("queue:read", "@", "See the servers of one's project in the waiting line."),
    ("queue:submit", "role:member", "Put servers in the waiting line, and take them out."),
    ("queue:manage", _ADMIN, "See and cancel those of any project."),
    ("limit:read", "@", "See the limits on one's project, and when its servers end."),
    ("limit:keep", "role:member", "Say that a server of one's project is still needed."),
    ("limit:manage", _ADMIN, "Set limits, and see and keep any project's servers."),
    (
        "host:manage",
        "rule:gpu:service:manage",
        "Drain hosts, gather room, and cordon and change cards.",
    ),
    (
        "desktop:help",
        "role:helpdesk or rule:gpu:desktop:manage",
        "Find anyone's desktop and help its user.",
    ),
    ("service:read", _ADMIN, "See hosts, cards, the record of actions and everyone's GPU-hours."),
    ("service:manage", _ADMIN, "Pause and resume the automatic actions."),
    ("vendordata", "user_id:%(vendordata_user_id)s", "Fetch a server's set-up, with its password."),
)


class PoolTarget(NamedTuple):
    """What a rule can ask of a pool. `pool_owner_id` is the caller's ID if they are an owner."""

    pool_name: str
    pool_owner_id: str


def list_rules() -> list[policy.RuleDefault]:
    return [
        # Nova's own user may sign in to the system; it acts in no project.
        policy.RuleDefault(
            f"gpu:{name}",
            check,
            text,
            scope_types=["project", "system"] if name == "vendordata" else ["project"],
        )
        for name, check, text in _RULES
    ]


class AccessRules:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._enforcer = policy.Enforcer(conf)
        self._enforcer.register_defaults(list_rules())
        self._enforcer.load_rules()

    def allow(self, caller: Caller, rule: str, pool: PoolTarget | None = None) -> bool:
        # oslo.policy would take a token with no scope for a project's.
        if not (caller.project_id or caller.system_scope):
            return False
        target = {"vendordata_user_id": self._conf.gpu_broker.vendordata_user_id}
        target.update(pool._asdict() if pool else {})
        facts = {"user_id": caller.user_id, "project_id": caller.project_id, "roles": caller.roles}
        scope = {"system_scope": "all"} if caller.system_scope else {}
        return bool(self._enforcer.authorize(f"gpu:{rule}", target, {**facts, **scope}))

    def target(self, caller: Caller, spec: PoolSpec) -> PoolTarget:
        """Pools that no rule tells apart get equal targets, so one decision serves them all."""
        owner_id = caller.user_id if caller.user_id in spec.owners else ""
        return PoolTarget(spec.name if self.may_depend_on("pool_name") else "", owner_id)

    def may_depend_on(self, word: str) -> bool:
        """Return whether one of the operator's own rules has this word, or asks a server."""
        checks = (str(rule.check) for rule in list(self._enforcer.file_rules.values()))
        return any(word in check or "http" in check for check in checks)

    def with_membership(self, caller: Caller) -> Caller:
        return dataclasses.replace(caller, member=self.allow(caller, "desktop:member"))
