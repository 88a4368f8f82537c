"""Try a server's display, which is the only proof that a desktop is ready."""

from __future__ import annotations

import asyncio
import dataclasses
import logging

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Server, Stage
from nova_gpu.broker.networks import Network
from nova_gpu.broker.pools import hooks
from nova_gpu.broker.pools.state import lock_pool
from nova_gpu.broker.service import Broker
from nova_gpu.display import guacd, renderer, rfb, selkies
from nova_gpu.display.target import DisplayTarget, Screen
from nova_gpu.errors import DisplayError, NovaGpuError
from nova_gpu.model.protocols import GUACD, Protocol

LOG = logging.getLogger(__name__)

TIMEOUT_S = 15
SPARE_EVERY_S = 300
REPEAT_S = 30


def display_failure(broker: Broker, server: Server) -> DisplayError | None:
    """Return why no path leads to the server's display, or None if one does."""
    try:
        asyncio.run(_try_display(server, *broker.route(server)))
    except DisplayError as error:
        return error
    return None


async def _try_display(server: Server, network: Network, target: DisplayTarget) -> None:
    paths = network.paths(target.display.protocol)
    if not paths:
        raise DisplayError("guacd", "this desktop needs one, and its network has no guacd_cidrs")
    if Protocol.VNC.value not in paths:
        await _try_guacd(network, target)
        return
    try:
        (await rfb.connect(target, TIMEOUT_S)).close()
    except DisplayError as failure:
        # A wrong `broker_cidrs` must not have working desktops taken for broken.
        if failure.hop != "network" or GUACD not in paths:
            raise
        try:
            await _try_guacd(network, target)
        except DisplayError:
            raise failure from None
        LOG.warning("Only guacd reached %s: %s", server.nova_id, failure)
        return
    # VNC is enough for a user to get at their files. A spare must have all that its pool offers.
    if Protocol.H264.value in paths and not server.used:
        await selkies.check(target, TIMEOUT_S)


async def _try_guacd(network: Network, target: DisplayTarget) -> None:
    # A drive would leave a folder behind for every spare.
    bare = dataclasses.replace(target, drive=None)
    connection, _ = await guacd.connect(network.guacd, bare, Screen(), TIMEOUT_S)
    connection.close()


def renderer_of(broker: Broker, server: Server) -> str | None:
    """Return what the guest says that it draws with. A desktop is ready even if that is unknown."""
    try:
        log = broker.nova.console_log(str(server.nova_id), renderer.CONSOLE_LINES)
    except NovaGpuError as error:
        LOG.info("Cannot read the console of %s: %s", server.nova_id, error)
        return server.renderer
    return renderer.last_reported(log)


def is_due(server: Server, now: float) -> bool:
    """Return whether to try one that is starting: often at first, as a guest can take minutes."""
    return abs(now - server.probed_at) >= min((now - server.changed_at) / 10, REPEAT_S)


def run(broker: Broker, server: Server) -> None:
    """Try the display of a pool's server, and record what that shows."""
    has_hook = server.hook_state is not None
    if has_hook and server.used and not hooks.follow(broker, server):
        return
    failure = display_failure(broker, server)
    if has_hook and not server.used:
        failure = failure or hooks.spare_failure(broker, server)
    if failure is None and server.stage == Stage.READY:
        return
    draws_with = renderer_of(broker, server) if failure is None else None
    with lock_pool(broker.db, str(server.pool_id)) as state:
        current = state.server(server.id)
        if current is None or (current.stage, current.used) != (server.stage, server.used):
            return
        current.probed_at = state.now
        if failure is None and current.stage != Stage.READY:
            lease = state.lease_of(current)
            if lease is not None and current.stage == Stage.BROKEN and lease.queued_at:
                return  # Its user has asked for a restart meanwhile.
            current.move_to(Stage.READY, state.now)
            current.renderer = draws_with
            if lease is None:
                state.pool.failures, state.pool.retry_at = 0, 0
                took_s = state.now - current.created_at
                figures.measure(state.session, figures.BOOT_S, state.spec.name, took_s)
            else:
                state.start_loan(lease)
            if state.counts().queued:
                state.serve_queue()
                broker.nudge.set()
        elif failure is not None and failure.hop == "guacd":
            # That says nothing of the guest, which must not be thrown away for it.
            current.changed_at = state.now - 10 * REPEAT_S
            LOG.warning("Cannot try the display of %s: %s", current.nova_id, failure)
        elif failure is not None and current.stage == Stage.READY:
            state.record("notice", state.label(current), f"its display is silent: {failure}")
            current.move_to(Stage.BROKEN, state.now)
