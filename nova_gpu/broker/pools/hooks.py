"""Have a desktop run its pool's hand-over hook, and let its user in only once that has ended.

The guest keeps the state, so every step here can be repeated. A server's `hook_state` is our
last reading of it.
"""

from __future__ import annotations

from nova_gpu.broker.db.tables import Lease, Server, Stage
from nova_gpu.broker.networks import Network
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools.state import PoolState, lock_pool
from nova_gpu.broker.service import Broker
from nova_gpu.display import hook
from nova_gpu.display.hook import Answer, Hook
from nova_gpu.errors import ApiError, DisplayError, UsageError
from nova_gpu.planner.pool_spec import PoolSpec

WAITING = "waiting"
_LETS_IN = (hook.DONE, hook.SKIPPED)


def of(broker: Broker, spec: PoolSpec) -> Hook | None:
    """Return the hook that the pool's servers are booted with."""
    if not spec.handover_hook:
        return None
    network = broker.networks.get(spec.network)
    if network is not None and not network.broker_cidrs:
        raise UsageError(
            "the brokers must reach a desktop to run its handover_hook; give them a route, and "
            f"set broker_cidrs in [gpu_network_{network.name}]"
        )
    return Hook(spec.handover_hook, broker.conf.gpu_broker.hook_timeout)


def groups(broker: Broker, spec: PoolSpec, network: Network) -> list[str]:
    """Return the security groups that the pool's hook needs."""
    return [broker.neutron.hook_group(spec.project, network)] if spec.handover_hook else []


def metadata(spec: PoolSpec) -> dict[str, str]:
    return {hook.PORT_KEY: str(hook.PORT)} if spec.handover_hook else {}


def note(server: Server, nova_server: NovaServer) -> None:
    """Record that it was booted with a hook. Its pool's setting may have changed since."""
    if server.hook_state is None and hook.PORT_KEY in nova_server.metadata:
        server.hook_state = WAITING


def shown(server: Server | None) -> str | None:
    """Return the state that its user is shown. An outcome holds for one boot only."""
    if server is None or server.hook_state is None:
        return None
    stages = {hook.FAILED: Stage.BROKEN, hook.RUNNING: Stage.STARTING}
    is_current = server.stage == stages.get(server.hook_state, Stage.READY)
    return server.hook_state if is_current else WAITING


def bind(broker: Broker, server: Server, lease: Lease) -> str | None:
    """Bind a spare to the lease's user, which starts its hook. Return why that cannot be done."""
    try:
        answer = _ask(broker, server, lease.user_id)
    except DisplayError as error:
        return f"it cannot run its hook: {error}"
    return "its guest is bound to another user" if answer.state == hook.TAKEN else None


def complete_hand_over(state: PoolState, lease: Lease) -> None:
    """Record that the server is the user's. With a hook, they are let in after `follow`."""
    server = lease.server
    assert server is not None
    if server.hook_state is None:
        state.complete_hand_over(lease)
        return
    server.user_id, server.hook_state = lease.user_id, hook.RUNNING
    server.move_to(Stage.STARTING, state.now)
    state.record("assign", state.label(server), f"{lease.user_name} was next")


def spare_failure(broker: Broker, server: Server) -> DisplayError | None:
    """Return why a spare could not run its hook for a new user."""
    try:
        answer = _ask(broker, server, None)
    except DisplayError as error:
        return error
    return None if answer.state == hook.UNBOUND else DisplayError("guest", "it has had a user")


def follow(broker: Broker, server: Server) -> bool:
    """Record how the hook of a user's desktop stands. Return whether they may be let in."""
    try:
        answer = _ask(broker, server, server.user_id)
    except DisplayError:
        answer = Answer(WAITING)  # It may still be booting, which has its own time limit.
    _record(broker, server, answer)
    return answer.state in _LETS_IN


def confirm(broker: Broker, server: Server) -> None:
    """Refuse a connection unless the hook has run in this boot.

    Nova shows no sign of a reboot from inside, and an evacuated guest has forgotten its user.
    """
    if server.hook_state is None:
        return
    answer = _ask(broker, server, server.user_id)
    if answer.state not in _LETS_IN:
        _record(broker, server, answer)
        broker.nudge.set()
        raise ApiError(409, "not-ready", "the desktop has restarted, and lacks your files so far")


def choose(broker: Broker, server: Server | None, choice: str, user_name: str) -> None:
    """Run a failed hook again, or open the desktop without it until its next boot."""
    if server is None or shown(server) != hook.FAILED:
        raise ApiError(409, "no-choice", "this desktop's hook has not failed; open the desktop")
    answer = _ask(broker, server, server.user_id, choice)
    with lock_pool(broker.db, str(server.pool_id)) as state:
        current = state.server(server.id)
        if current is not None and current.stage == Stage.BROKEN:
            current.hook_state, current.probed_at = hook.RUNNING, 0
            current.move_to(Stage.STARTING, state.now)
            state.record(f"{choice}-hook", state.label(current), answer.state, user_name)


def _ask(broker: Broker, server: Server, user_id: str | None, choice: str | None = None) -> Answer:
    target = broker.route(server)[1]
    if user_id is None:
        return hook.ask(target.address, target.password)
    answer = hook.ask(target.address, target.password, {"id": user_id}, choice)
    if answer.state == hook.UNBOUND:
        answer = hook.ask(target.address, target.password, broker.keystone.account(user_id))
    return answer


def _record(broker: Broker, server: Server, answer: Answer) -> None:
    if answer.state in (hook.TAKEN, hook.UNBOUND):
        answer = Answer(hook.FAILED, "its guest is not bound to this user")
    with lock_pool(broker.db, str(server.pool_id)) as state:
        current = state.server(server.id)
        lease = state.lease_of(current) if current else None
        if current is None or lease is None or current.changed_at != server.changed_at:
            return
        if current.stage != server.stage or (current.stage == Stage.BROKEN and lease.queued_at):
            return  # Its user has asked for a restart meanwhile.
        if answer.state == hook.FAILED and shown(current) != hook.FAILED:
            why = f"{lease.user_name} is not let in, as {answer.cause}"
            state.record("hook-failed", state.label(current), why)
            if current.stage != Stage.BROKEN:
                current.move_to(Stage.BROKEN, state.now)
                lease.queued_at, lease.last_seen_at = None, state.now
        elif answer.state == hook.RUNNING and current.stage == Stage.READY:
            current.move_to(Stage.STARTING, state.now)
        current.hook_state, current.probed_at = answer.state, state.now
